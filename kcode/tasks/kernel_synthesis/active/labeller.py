"""What says which device is faster for a kernel."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from kcode.tasks.kernel_synthesis.active.task import Example, Kernel


class Labels(NamedTuple):
    """An example for each size that ran. `error` says why the next size, or the first, did not."""

    examples: Sequence[Example]
    error: str = ""


class Labeller(abc.ABC):
    description: str
    """Where its labels come from, to follow "Labels: " wherever they are shown."""
    identity: dict[str, Any]
    """Goes into the results, and must be the same when a run resumes."""

    @abc.abstractmethod
    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        """The kernel's examples, which have its actual features."""

    def starting_kernels(self, corpus: Sequence[Sequence[Kernel]]) -> Sequence[Sequence[Kernel]]:
        """The groups from which the initial and the held-out kernels are drawn."""
        return corpus
