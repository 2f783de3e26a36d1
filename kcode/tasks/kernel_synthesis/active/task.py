"""Grewe's task: does a kernel run faster on the CPU or on the GPU?"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kcode.metrics.features import GREWE_COUNTS, Features, with_ratios

CPU, GPU = 0, 1
LABELS = ("CPU", "GPU")

_LOWEST, _HIGHEST = (1, 0, 1, 0, 0, 0), (299, 49, 49, 49, 9, 9)  # In the order of GREWE_COUNTS.


class Kernel(NamedTuple):
    text: str
    features: Features


@dataclasses.dataclass(frozen=True)
class Point:
    """A kernel's Grewe features, with the bytes transferred and the work-group size of a launch."""

    features: Features
    bytes: int
    local_size: int

    @property
    def inputs(self) -> tuple[float, float, float, float]:
        """F1 to F4, each 0 where its denominator is.

        >>> Point({"comp": 20, "mem": 5, "localmem": 2, "coalesced": 4}, 1000, 64).inputs
        (40.0, 0.8, 25.6, 4.0)
        """
        comp, mem = self.features["comp"], self.features["mem"]
        shares = (
            (self.bytes, comp + mem),
            (self.features["coalesced"], mem),
            (self.features["localmem"] * self.local_size, mem),
            (comp, mem),
        )
        f1, f2, f3, f4 = (above / below if below else 0.0 for above, below in shares)
        return f1, f2, f3, f4


@dataclasses.dataclass(frozen=True)
class Example(Point):
    """A labelled point. It has times only if someone measured them, each with its transfer."""

    label: int
    global_size: int | None = None
    cpu_ns: float | None = None
    gpu_ns: float | None = None
    cpu_transfer_ns: float | None = None
    gpu_transfer_ns: float | None = None


def faster(cpu_ns: float, gpu_ns: float) -> int:
    return CPU if cpu_ns < gpu_ns else GPU


def inputs_of(points: Sequence[Point]) -> np.ndarray:
    """`[points, 4]`."""
    return np.array([point.inputs for point in points])


def draw_queries(count: int, random: np.random.Generator) -> list[Point]:
    """Uniform over the integer points that a kernel which writes its result could have."""
    points: list[Point] = []
    while len(points) < count:
        drawn = random.integers(_LOWEST, _HIGHEST, endpoint=True).tolist()
        counts = dict(zip(GREWE_COUNTS, drawn, strict=True))
        size, local_size = 2 ** int(random.integers(1, 31)), draw_local_size(random)
        # Each subscript and each atomic mentions an array, and the result goes to a global one.
        mentions = counts["localmem"] + max(1, counts["coalesced"])
        # One work group sends and fetches at least a byte for each of its items.
        if max(mentions, counts["atomic"]) <= counts["mem"] and size >= 2 * local_size:
            points.append(Point(with_ratios(counts), size, local_size))
    return points


def draw_local_size(random: np.random.Generator) -> int:
    return 2 ** int(random.integers(1, 10))
