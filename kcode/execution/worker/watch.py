"""Looks at a running program now and then, for the limits that the kernel does not enforce."""

from __future__ import annotations

import contextlib
import os
import time

from . import cores, limits
from .jail import Jail

INTERVAL = 0.05


class Watch:
    """Time asleep is counted apart from CPU time, and time queued for a core is not counted.

    So a loaded machine changes no verdict, and a program that sleeps still ends.
    """

    def __init__(self, spent: dict[int, float], jail: Jail) -> None:
        """`spent` has by pid the CPU seconds that each process used before this run."""
        self._spent, self._jail = spent, jail
        self._used = dict.fromkeys(spent, 0.0)
        self._looked = time.monotonic()
        self._age = self.asleep = 0.0
        self._seconds, self._most_asleep = jail.seconds, max(jail.seconds, 1)
        self._most_together = float("inf")
        self._most_unwatched = 3 * jail.seconds + 2

    def allow_only(self, more: float) -> None:
        """Leaves `more` seconds of each kind."""
        self._look()
        self._most_together = sum(self._used.values()) + more
        self._most_asleep = self.asleep + more
        self._most_unwatched = self._age + 3 * more

    def breach(self) -> tuple[str, str] | None:
        """A verdict and its reason, if the program must be stopped."""
        now, seconds = time.monotonic(), self._seconds
        if (elapsed := now - self._looked) < INTERVAL:
            return None
        self._looked = now
        self._age += min(elapsed, 1)  # In a longer gap, the whole job was suspended.
        before = sum(self._used.values())
        if threads := self._look():
            cores.release(int(os.path.basename(each)) for some in threads for each in some)
            used = sum(self._used.values())
            if max(self._used.values()) > seconds or used > self._most_together:
                return out_of_time(seconds)
            if max(map(len, threads)) > self._jail.threads:
                return "error", f"ran more than {self._jail.threads} threads"
            # Two processes that take turns can each be seen waiting for the other.
            is_working = len(threads) > 1 and used > before
            if not is_working and not any(_is_working(each) for some in threads for each in some):
                self.asleep += min(elapsed, 2 * INTERVAL)  # A longer gap is the worker's own.
        elif self._age > self._most_unwatched:  # No /proc, as on macOS: only the wall clock.
            return "timeout", f"still running after {self._most_unwatched:g} s"
        if self.asleep > self._most_asleep:
            return "timeout", f"slept or waited for more than {self._most_asleep:g} s"
        if self._age > limits.longest_wait(seconds):
            return "timeout", f"still running after {limits.longest_wait(seconds):g} s"
        if self._jail.is_overfull():
            return OVERFULL
        return None

    def _look(self) -> list[list[str]]:
        """Notes the CPU time of each process that is there, and gives its threads' folders."""
        threads = []
        for pid, spent in self._spent.items():
            with contextlib.suppress(OSError):
                status, folder = _status(f"/proc/{pid}"), f"/proc/{pid}/task"
                ticks = int(status[11]) + int(status[12])
                self._used[pid] = ticks / os.sysconf("SC_CLK_TCK") - spent
                threads.append([f"{folder}/{thread}" for thread in os.listdir(folder)])
        return threads


OVERFULL = (
    "error",
    f"wrote more than {limits.SCRATCH_BYTES >> 20} MB or {limits.SCRATCH_ENTRIES} files, "
    "or a folder that cannot be measured",
)


def out_of_time(seconds: float) -> tuple[str, str]:
    """The breach of the CPU limit."""
    return "timeout", f"used more than {seconds:g} s of CPU time"


def _is_working(thread: str) -> bool:
    """Running, queued for a core, or waiting for the disk."""
    try:
        return _status(thread)[0] in (b"R", b"D")
    except OSError:
        return False


def _status(folder: str) -> list[bytes]:
    """The fields of `stat` from the third, the state, on."""
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
