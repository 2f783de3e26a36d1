"""InstCount's and Autophase's features of LLVM IR, which llvmlite reads."""

import collections
import re

from llvmlite import binding
from llvmlite.binding import TypeKind, ValueKind, ValueRef

from kcode.execution.opencl.tree import Rejected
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
_CASE = re.compile(r"\bi(\d+) (-?\d+), label")
_BODY = "__clang_ocl_kern_imp_"  # From Clang 21 on, a kernel is a stub that calls this.


def kernel_features(text: str, symbols: list[str]) -> dict[str, dict[str, dict[str, float]]]:
    """Both spaces for each of `symbols` that the IR defines, counted over that function alone."""
    # Under its own name, a call of an intrinsic would be rewritten to suit llvmlite's LLVM.
    text = re.sub(r'("[^"]*")|@llvm\.', lambda found: found[1] or "@kcode.llvm.", text)
    with binding.create_context() as context, _parsed(text, context) as module:
        functions = {
            function.name: function for function in module.functions if not function.is_declaration
        }
        counted = {
            name: _counts(functions.get(_BODY + name) or functions[name])
            for name in symbols
            if name in functions
        }
    return {
        symbol: {
            space: {name: counts[name] for name in SPACES[space]}
            for space in SPACES
            if space != "grewe"
        }
        for symbol, counts in counted.items()
    }


def _parsed(text: str, context: binding.ContextRef) -> binding.ModuleRef:
    try:
        return binding.parse_assembly(text, context)
    except RuntimeError as error:
        reason = str(error).split("error: ")[-1].partition("\n")[0]
        raise Rejected(f"llvmlite cannot read this clang's IR ({reason})") from None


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
    if name == "Switch":  # From LLVM 22 on, its cases are not among its operands.
        constants = [(width, int(value)) for width, value in _CASE.findall(str(instruction))]
    else:
        integers = (one for one in operands if one.value_kind == ValueKind.constant_int)
        constants = [(one.type.type_width, one.get_constant_value()) for one in integers]
    for width, value in constants:
        counts.update([f"const{width}Bit", {0: "numConstZeroes", 1: "numConstOnes"}.get(value, "")])
    if name in _BINARY.split():
        counts["binaryConstArg"] += any(operand.is_constant for operand in operands)
    if name == "Call" and operands[-1].value_kind == ValueKind.function:
        counts["returnInt"] += instruction.type.type_kind == TypeKind.integer
