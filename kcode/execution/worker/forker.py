"""Processes that fork programs and tests for the worker, and never learn what any of them is.

The worker reads every task and every output, so a fork of it would hold them in its memory. A
forker leaves it before the first request. It is sent only descriptors, and its child reads a job
from one of them once it is in the jail.
"""

from __future__ import annotations

import _socket  # `socket` is slow to import.
import contextlib
import gc
import marshal
import os
import random
import signal
import struct
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from . import child, cores, libc
from .jail import Jail

JOB = 4
"""The descriptor. Those before it are a child's streams."""

_MOST_DESCRIPTORS = 8
NUMBERS = struct.Struct("qd")  # A pid, or a status and CPU seconds.
_MISSING = -1
_FRAMES_TO_COME = 8  # Before the code runs, and those of C functions.


class Missing(Exception):
    """A forker could not import what it is there for."""


class Forker:
    """`tasks` has by name the functions that a child can run on its job.

    `within(serve)` is called in the forker when it is first needed, and calls `serve` unless
    it lacks a package.
    """

    def __init__(
        self,
        jail: Jail,
        tasks: dict[str, Callable[[Any], object]],
        within: Callable[[Callable[[], object]], object] = lambda serve: serve(),
    ) -> None:
        self._jail, self._tasks, self._is_warm = jail, tasks, False
        self._socket, theirs = _socket.socketpair()
        if (pid := os.fork()) == 0:
            self._socket = theirs
            self._live(within)
        self._pid = pid
        theirs.close()

    @property
    def limits(self) -> tuple[float, int]:
        """The seconds and megabytes that its next child gets."""
        return self._jail.seconds, self._jail.memory_mb

    def start(self, task: str, job: Any, streams: list[int], preload: str = "") -> Forked:
        """The child has `streams` as its first descriptors, but with the job put in at `JOB`."""
        if self._is_warm:  # Or it has imports to do first.
            cores.follow(self._pid)
        self._is_warm = True
        self.send(self._socket, task, job, streams[:JOB], streams[JOB:], preload)
        return Forked(self._socket)

    def send(
        self, to: Any, task: str, job: Any, before: list[int], after: list[int], preload: str = ""
    ) -> None:
        """Sends a file with the job in it, between those descriptors."""
        source = child.input_file(marshal.dumps((task, job)), self._jail.folder)
        try:
            rights = struct.pack(f"{len(before) + 1 + len(after)}i", *before, source, *after)
            words = f"{self._jail.seconds} {self._jail.memory_mb} {preload}".encode()
            to.sendmsg([words], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
        finally:
            os.close(source)

    def close(self) -> None:
        """Ends it, and with it any child."""
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _live(self, within: Callable[[Callable[[], object]], object]) -> NoReturn:
        try:
            if sys.platform == "linux":
                libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
            self._jail.parent = os.getpid()
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, 0)  # The worker's requests and replies.
            os.dup2(nothing, 1)
            while os.dup(nothing) < _MOST_DESCRIPTORS:  # So that none arrives where it must go.
                pass
            if self._socket.recv(1, _socket.MSG_PEEK):
                within(self._serve)
                self._serve(can_fork=False)
        except BaseException as error:
            print(f"a forker failed: {error!r}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)

    def _serve(self, can_fork: bool = True) -> NoReturn:
        random.seed(0)
        gc.freeze()  # A collection in a child would otherwise copy all of these pages.
        self._jail.count_memory_from_now()
        while True:
            (seconds, memory_mb, preload), descriptors = receive(self._socket)
            self._jail.allow(float(seconds), int(memory_mb))
            if preload and preload not in sys.modules:
                with contextlib.suppress(Exception):  # The tests meet the same error.
                    import_module(preload)
                random.seed(0)
                gc.freeze()
                self._jail.count_memory_from_now()
            if (pid := libc.fork() if can_fork else _MISSING) == 0:
                child.become(self._jail, self._do_job, descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            self._socket.send(NUMBERS.pack(pid, 0))
            if can_fork:
                self._socket.send(NUMBERS.pack(*child.reap(pid, 0) or ()))

    def _do_job(self) -> None:
        task, job = read_job()
        sys.setrecursionlimit(sys.getrecursionlimit() + _depth())  # All of it is the program's.
        self._tasks[task](job)


def _depth() -> int:
    frame, depth = sys._getframe(), _FRAMES_TO_COME
    while frame.f_back:
        frame, depth = frame.f_back, depth + 1
    return depth


def receive(socket: Any) -> tuple[list[str], list[int]]:
    """The limits and a module to preload, and descriptors. Exits if the worker has gone."""
    words, rights, _, _ = socket.recvmsg(100, _socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS))
    if not words:
        os._exit(0)
    return words.decode().split(" "), list(memoryview(rights[0][2]).cast("i"))


def read_job() -> tuple[str, Any]:
    """The task and its job."""
    task, job = marshal.loads(os.read(JOB, os.fstat(JOB).st_size))
    os.close(JOB)
    return task, job


class Forked:
    """A forker's child, as a `child.Process`."""

    stays, spent = False, 0.0

    def __init__(self, socket: Any) -> None:
        self._socket = socket
        self.wakers = [socket.fileno()]
        if (pid := self._receive(0)[0]) == _MISSING:
            raise Missing
        self.pid = pid

    def ended(self, waits: bool) -> tuple[int, float] | None:
        """The status and CPU seconds, once."""
        try:
            return self._receive(0 if waits else _socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None

    def _receive(self, flags: int) -> tuple[int, float]:
        if not (data := self._socket.recv(NUMBERS.size, flags)):
            raise SystemExit("a forker has ended")
        number, seconds = NUMBERS.unpack(data)
        return number, seconds
