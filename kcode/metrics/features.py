"""The three spaces of compiler features, and how near two points in one of them are."""

import math
from collections.abc import Iterator, Mapping

Features = Mapping[str, float]

GREWE_COUNTS = ("comp", "rational", "mem", "localmem", "coalesced", "atomic")
OPCODES = """
    Ret Br Switch IndirectBr Invoke Resume Unreachable CleanupRet CatchRet CatchSwitch CallBr FNeg
    Add FAdd Sub FSub Mul FMul UDiv SDiv FDiv URem SRem FRem Shl LShr AShr And Or Xor Alloca Load
    Store GetElementPtr Fence AtomicCmpXchg AtomicRMW Trunc ZExt SExt FPToUI FPToSI UIToFP SIToFP
    FPTrunc FPExt PtrToInt IntToPtr BitCast AddrSpaceCast CleanupPad CatchPad ICmp FCmp PHI Call
    Select UserOp1 UserOp2 VAArg ExtractElement InsertElement ShuffleVector ExtractValue InsertValue
    LandingPad Freeze
"""
_AUTOPHASE = """
    onePred twoPred morePreds oneSuccessor twoSuccessor onePredOneSuc onePredTwoSuc twoPredOneSuc
    twoEach BBNoPhi BB03Phi BBHiPhi BeginPhi ArgsPhi BBNumArgsLo BBNumArgsHi BlockLow BlockMid
    NumEdges CriticalCount BranchCount UncondBranches const32Bit const64Bit numConstZeroes
    numConstOnes binaryConstArg returnInt testUnary AShr Add Alloca And BitCast Br Call
    GetElementPtr ICmp LShr Load Mul Or PHI Ret SExt Select Shl Store Sub Trunc Xor ZExt
    TotalBlocks TotalInsts TotalFuncs TotalMemInst
"""
SPACES = {
    "grewe": (*GREWE_COUNTS, "F2", "F4"),
    "instcount": ("TotalInsts", "TotalBlocks", "TotalFuncs", *OPCODES.split()),
    "autophase": tuple(_AUTOPHASE.split()),
}
_GREWE_MAXIMA = (254, 61, 107, 104, 100, 20)


def with_ratios(counts: Features) -> dict[str, float]:
    """Grewe's six counts, and the two ratios that follow from them.

    >>> list(with_ratios(dict(zip(GREWE_COUNTS, [20, 2, 7, 2, 4, 1]))).values())[-2:]
    [0.571, 2.86]
    """
    features = {name: counts.get(name, 0) for name in GREWE_COUNTS}
    for ratio, name in ("F2", "coalesced"), ("F4", "comp"):
        features[ratio] = float(f"{features[name] / max(1, features['mem']):.3g}")
    return features


def distance(features: Features, target: Features) -> float:
    """Euclidean, on the raw values.

    >>> distance({"comp": 99, "mem": 1}, {"comp": 100, "mem": 1})
    1.0
    """
    return math.dist([features[name] for name in target], target.values())


def proximity(gap: float, target: Features) -> float:
    """1 at the target, 0 as far from it as the origin is, and negative beyond.

    >>> proximity(1, {"comp": 3, "mem": 4})
    0.8
    """
    return 1 - gap / (math.hypot(*target.values()) or 1)


def grid_walk() -> Iterator[dict[str, float]]:
    """100 Grewe vectors, in even steps up to the maxima that BenchPress gives."""
    for step in range(1, 101):
        counts = (step * most // 100 for most in _GREWE_MAXIMA)
        yield with_ratios(dict(zip(GREWE_COUNTS, counts, strict=True)))
