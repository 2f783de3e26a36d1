"""The programs that rejection sampling has found, and the tasks that it should try next."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple

from kcode.environments.episode import Failure, T

# An unsolved task is tried this many times as often as one with a program, and so on.
_PREFERENCE = 4


class Attempt(NamedTuple):
    """A judged sample, tidied. These names are part of the stored format.

    A repair has the program that it was shown, and that one's error, as `repairs`. A task that
    was not sampled, since nothing could be verified on it, has one attempt without a `completion`.
    """

    task_id: str
    completion: str | None
    passed: bool
    repairs: Sequence[str] | None = None


class Pool(Generic[T]):
    """For each task, its first `keep` distinct passing programs and its last `keep` failing ones.

    The first are kept, and not the shortest, since a program that cheats is short.

    Args:
        tasks: in the order in which to try them.
        references: the solutions that came with some. They count towards `keep`.
    """

    def __init__(self, tasks: Sequence[T], references: Mapping[T, str], keep: int) -> None:
        self._tasks, self._keep = {task.id: task for task in tasks}, keep
        self._references = {task.id: [code] for task, code in references.items()}
        self._passing: dict[str, list[str]] = {id: [] for id in self._tasks}
        self._failing: dict[str, list[str]] = {id: [] for id in self._tasks}
        self._repairs: dict[str, dict[Failure, str]] = {id: {} for id in self._tasks}
        self._samples = collections.Counter[str]()
        self._given, self._dropped = dict(references), set[str]()

    def wanted(self, count: int, size: int) -> list[T]:
        """Up to `count` tasks to draw `size` more samples of. None has all that it may keep."""

        def cost(id: str) -> int:
            return (self._samples[id] + size) * _PREFERENCE ** len(self._known(id))

        going = (id for id in self._tasks if id not in self._dropped)
        unfilled = (id for id in going if len(self._known(id)) < self._keep)
        return [self._tasks[id] for id in sorted(unfilled, key=cost)[:count]]

    def drop(self, ids: Iterable[str]) -> None:
        """These tasks are wanted no more."""
        self._dropped.update(ids)

    def add(self, attempts: Iterable[Attempt]) -> int:
        """Returns how many passing programs are new."""
        new = 0
        for id, code, passed, repairs in attempts:
            assert code is not None
            self._samples[id] += 1
            if passed and repairs and len(self._repairs[id]) < self._keep:
                self._repairs[id].setdefault(Failure(*repairs), code)
            if not passed:
                others = [one for one in self._failing[id] if one != code]
                self._failing[id] = [*others, code][-self._keep :]
            elif code not in (known := self._known(id)) and len(known) < self._keep:
                self._passing[id].append(code)
                new += 1
        return new

    def verified(self) -> list[tuple[T, str]]:
        """The samples that passed."""
        return [(self._tasks[id], code) for id, own in self._passing.items() for code in own]

    def solutions(self, with_mastered: bool = True) -> list[tuple[T, str]]:
        """Those, after the references. A task is mastered if it has samples, and all pass."""
        return [
            (task, code)
            for task, code in (*self._given.items(), *self.verified())
            if with_mastered or not self._samples[task.id] or self._failing[task.id]
        ]

    def repairs(self) -> list[tuple[T, str, Failure]]:
        """The repairs that passed, each with what it was shown."""
        return [
            (self._tasks[id], code, failure)
            for id, own in self._repairs.items()
            for failure, code in own.items()
        ]

    def pairs(self) -> list[tuple[T, str, str]]:
        """Each failing sample, after a solution of its task. A task's solutions take turns."""
        return [
            (self._tasks[id], good, bad)
            for id, own in self._failing.items()
            for good, bad in zip(itertools.cycle(self._known(id)), own, strict=False)
            if good != bad
        ]

    def _known(self, id: str) -> list[str]:
        return self._references.get(id, []) + self._passing[id]
