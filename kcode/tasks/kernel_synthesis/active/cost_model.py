"""Labels from a formula, for trying `explore` on a machine with one device.

Its constants are made up, and fitted to no hardware. So it gives a label and keeps its times to
itself, where nothing can report them as a speed-up.
"""

from collections.abc import Sequence

from kcode.metrics.features import Features
from kcode.tasks.kernel_synthesis.active.labeller import Labeller, Labels
from kcode.tasks.kernel_synthesis.active.task import Example, Kernel, faster

_BYTES_PER_POINTER = 8  # For each work item: a float there, and a float back.
_LAUNCH_NS, _BYTES_PER_NS = 10_000, 12
_CPU_OPERATIONS_PER_NS, _GPU_OPERATIONS_PER_NS, _WARP = 8, 1000, 32


class CostModel(Labeller):
    def __init__(self) -> None:
        self.description = "a cost model, not measurements"
        self.identity = {"kind": "cost-model", "measured": False}

    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        if not (pointers := kernel.text.partition("{")[0].count("*")):
            return Labels((), "writes nothing: no parameter is a pointer")
        examples = []
        for items in global_sizes:
            moved = items * pointers * _BYTES_PER_POINTER
            label = faster(*_times(kernel.features, moved, local_size, items))
            examples.append(Example(kernel.features, moved, local_size, label, items))
        return Labels(examples)


def _times(counts: Features, moved: int, local_size: int, items: int) -> tuple[float, float]:
    """The GPU pays for its launch, the transfer, scattered accesses, atomics and idle lanes."""
    operations = counts["comp"] + counts["rational"] + 2 * counts["mem"]
    scattered = max(0, counts["mem"] - counts["coalesced"] - counts["localmem"])
    on_gpu = (operations + 16 * scattered + 64 * counts["atomic"]) * max(1, _WARP / local_size)
    return (
        items * operations / _CPU_OPERATIONS_PER_NS,
        _LAUNCH_NS + moved / _BYTES_PER_NS + items * on_gpu / _GPU_OPERATIONS_PER_NS,
    )
