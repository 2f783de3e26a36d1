"""InstCount's and Autophase's features of LLVM IR, which llvmlite reads."""

import collections

from llvmlite import binding
from llvmlite.binding import TypeKind, ValueKind, ValueRef

from kcode.metrics.features import OPCODES, SPACES

_NAMES = {name.lower(): name for name in OPCODES.split()}
_NAMES |= {"cmpxchg": "AtomicCmpXchg", "va_arg": "VAArg"}
_BINARY = "Add FAdd Sub FSub Mul FMul UDiv SDiv FDiv URem SRem FRem Shl LShr AShr And Or Xor"
_UNARY = """
    Alloca Load VAArg ExtractValue FNeg Trunc ZExt SExt FPToUI FPToSI UIToFP SIToFP FPTrunc FPExt
    PtrToInt IntToPtr BitCast AddrSpaceCast
"""
_MEMORY = "GetElementPtr Load Store Call Invoke Alloca"
_EDGES = {
    (1, 1): "onePredOneSuc",
    (1, 2): "onePredTwoSuc",
    (2, 1): "twoPredOneSuc",
    (2, 2): "twoEach",
}
_BODY = "__clang_ocl_kern_imp_"  # From Clang 21 on, a kernel is a stub that calls this.


def kernel_features(text: str, kernels: list[str]) -> list[dict[str, dict[str, float]]]:
    """Each kernel's features in both spaces, counted over that function alone."""
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        functions = {function.name: function for function in module.functions}
        counted = [_counts(functions.get(_BODY + name) or functions[name]) for name in kernels]
    return [
        {
            space: {name: counts[name] for name in SPACES[space]}
            for space in SPACES
            if space != "grewe"
        }
        for counts in counted
    ]


def _counts(function: ValueRef) -> collections.Counter[str]:
    counts = collections.Counter(TotalFuncs=1)
    blocks = {block: list(block.instructions) for block in function.blocks}
    exits = {
        block: [o for o in body[-1].operands if o.value_kind == ValueKind.basic_block]
        for block, body in blocks.items()
    }
    entries = collections.Counter(target for targets in exits.values() for target in targets)
    for block, body in blocks.items():
        into, out = entries[block], len(exits[block])
        phis = [len(list(one.operands)) for one in body if one.opcode == "phi"]
        counts.update(
            [
                "TotalBlocks",
                {0: "", 1: "onePred", 2: "twoPred"}.get(into, "morePreds"),
                {1: "oneSuccessor", 2: "twoSuccessor"}.get(out, ""),
                _EDGES.get((into, out), ""),
                "BBHiPhi" if len(phis) > 3 else "BB03Phi" if phis else "BBNoPhi",
                "BeginPhi" if phis else "",
                "BBNumArgsHi" if sum(phis) > 5 else "BBNumArgsLo" if phis else "",
                "BlockLow" if len(body) < 15 else "BlockMid" if len(body) <= 500 else "",
                "UncondBranches" if body[-1].opcode == "br" and out == 1 else "",
            ]
        )
        counts.update(ArgsPhi=sum(phis), NumEdges=out, TotalInsts=len(body))
        counts["CriticalCount"] += sum(out > 1 and entries[to] > 1 for to in exits[block])
        for instruction in body:
            _count_instruction(instruction, counts)
    counts["BranchCount"] = counts["Br"]
    counts["testUnary"] = sum(counts[name] for name in _UNARY.split())
    counts["TotalMemInst"] = sum(counts[name] for name in _MEMORY.split())
    return counts


def _count_instruction(instruction: ValueRef, counts: collections.Counter[str]) -> None:
    name, operands = _NAMES.get(instruction.opcode, ""), list(instruction.operands)
    counts[name] += 1
    for operand in operands:
        if operand.value_kind == ValueKind.constant_int:
            counts[f"const{operand.type.type_width}Bit"] += 1
            counts[
                {0: "numConstZeroes", 1: "numConstOnes"}.get(operand.get_constant_value(), "")
            ] += 1
    if name in _BINARY.split():
        counts["binaryConstArg"] += any(operand.is_constant for operand in operands)
    if name == "Call" and operands[-1].value_kind == ValueKind.function:
        counts["returnInt"] += instruction.type.type_kind == TypeKind.integer
