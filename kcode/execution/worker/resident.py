"""A tests' process that stays for the next run, when the tests can have left nothing behind in it.

That saves a fork for each program. Programs never see this process's memory, and always have a new
one of their own.
"""

from __future__ import annotations

import _socket
import os
import random
import resource
import time
from typing import Any

from . import cores, forker, tester
from .checks import EVENTS
from .events import Events
from .forker import JOB, Forked, Forker
from .link import LINK

_CONTROL = LINK + 1
_MOST_SECONDS = 1  # The kernel's limit on CPU time counts every run.
_MOST_GROWTH = 16 << 10  # In kilobytes.


def reside(job: dict[str, Any]) -> None:
    """Runs this job, and then each that the worker sends."""
    control, most_memory = _socket.socket(fileno=_CONTROL), _memory() + _MOST_GROWTH

    def can_stay() -> bool:
        return time.process_time() < _MOST_SECONDS and _memory() < most_memory

    while True:
        tester.run(job, can_stay)
        os.dup2(0, EVENTS)
        os.dup2(0, LINK)
        os.dup2(0, JOB)
        _, descriptors = forker.receive(control)
        for target, descriptor in zip((JOB, EVENTS, LINK), descriptors):  # noqa: B905
            os.dup2(descriptor, target)
            os.close(descriptor)
        _, job = forker.read_job()
        random.seed(0)


class Resident:
    """In the worker, as a `child.Process`."""

    pid: int
    _events: Events
    _control: Any

    def __init__(self, tests: Forker) -> None:
        self._forker = tests
        self._process: Forked | None = None
        self.spent, self._limits = 0.0, tests.limits

    def start(self, job: dict[str, Any], streams: list[int], events: Events) -> Resident:
        """As `Forker.start`. Only the events' pipe and the link are new for each run."""
        seconds, memory_mb = self._forker.limits
        if seconds > self._limits[0] or memory_mb != self._limits[1]:  # The kernel's are fixed.
            self.dismiss()
        if self._process and self.stays and not self._process.ended(waits=False):
            self.spent = self._events.seconds
            cores.follow(self.pid)
            self._forker.send(self._control, "", job, [], streams[JOB:])
        else:
            self._control, theirs = _socket.socketpair()
            self._process = self._forker.start("reside", job, [*streams, theirs.fileno()])
            self.pid, self.wakers, self.spent = self._process.pid, self._process.wakers, 0.0
            self._limits = seconds, memory_mb
            theirs.close()
        self._events = events
        return self

    @property
    def stays(self) -> bool:
        """Whether it has ended its run, and waits for another."""
        return self._process is not None and self._events.stays

    def ended(self, waits: bool) -> tuple[int, float] | None:
        """The status and CPU seconds of this run."""
        assert self._process
        if self.stays:
            return 0, self._events.seconds - self.spent
        if ending := self._process.ended(waits):
            self._process = None
        return ending and (ending[0], ending[1] - self.spent)

    def dismiss(self) -> None:
        """Frees the forker for another child."""
        if self._process:
            self._control.close()
            self._process.ended(waits=True)
            self._process = None


def _memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
