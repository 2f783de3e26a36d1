"""Runs a function in a forked, jailed process, and sees that process to its end."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import stat
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

from . import scratch
from .jail import Jail
from .limits import OPEN_FILES, OUTPUT_BYTES, SECONDS_AFTER_FAILURE
from .watch import INTERVAL, OVERFULL, Watch, out_of_time

REPORT = 3
"""The descriptor on which the function says how it ended."""

JAILED = b"+"
_FIRST_PAUSE = 0.00005
_PARENT = os.getppid()


class Ending(NamedTuple):
    """`status` is negative for a signal. `breach` is the verdict and reason for a broken limit.

    `needed` is the most time that one of its processes ran for, or that it slept.
    """

    status: int
    seconds: float
    output: bytes
    errors: bytes
    report: bytes
    breach: tuple[str, str] | None
    needed: float


class Process(Protocol):
    """A jailed process. One of its `wakers`, if it has any, can be read once it has ended."""

    pid: int
    wakers: list[int]
    spent: float
    """CPU seconds that it used before this run."""

    @property
    def stays(self) -> bool:
        """Whether it has done this run's work, and is to be left for the next."""

    def ended(self, waits: bool) -> tuple[int, float] | None:
        """Its status and CPU seconds, once."""


class Listener(Protocol):
    """Hears from the tests on a pipe of their own."""

    is_decided: bool
    is_over: bool

    def hear(self, data: bytes) -> None:
        """Takes the next bytes."""


class _Child:
    stays, spent = False, 0.0

    def __init__(self, jail: Jail, function: Callable[[], object], streams: list[int]) -> None:
        self.wakers: list[int] = []
        self.pid = os.fork()
        if self.pid == 0:
            become(jail, function, streams)

    def ended(self, waits: bool) -> tuple[int, float] | None:
        return reap(self.pid, 0 if waits else os.WNOHANG)


def run(
    jail: Jail,
    function: Callable[[], object],
    stdin: bytes = b"",
    most_output: int = OUTPUT_BYTES,
    output_file: str = "",
) -> Ending:
    """As `supervise`, for a fork of the worker. It has whatever the worker has read in memory."""
    return supervise(
        jail, lambda streams: [_Child(jail, function, streams)], stdin, most_output, output_file
    )


def supervise(
    jail: Jail,
    start: Callable[[list[int]], list[Process]],
    stdin: bytes = b"",
    most_output: int = OUTPUT_BYTES,
    output_file: str = "",
    listener: Listener | None = None,
    hurries: bool = False,
) -> Ending:
    """Leaves no process and an empty scratch folder, even when it raises.

    `start` is given the input, output, errors, report and any listener's pipe. It returns the
    program's process, and then any of the tests', which has the same limits. If the program leaves
    a file named `output_file`, that is its output. A run that `hurries` has only a short while left
    once the listener has its verdict.
    """
    readers, writers = [], []
    for _ in range(4 if listener else 3):
        reader, writer = os.pipe()
        readers.append(reader)
        writers.append(writer)
    writers.insert(0, input_file(stdin, jail.folder))
    try:
        try:
            processes = start(writers)
        finally:
            for descriptor in writers:
                os.close(descriptor)
        ending = _follow(processes, jail, readers, most_output, listener, hurries)
        if output_file and not ending.breach:
            ending = _with_output_from(os.path.join(jail.scratch, output_file), ending, most_output)
    finally:
        for descriptor in readers:
            os.close(descriptor)
        os.makedirs(jail.scratch, exist_ok=True)  # An unconfined program can remove it.
        scratch.empty(jail.scratch)
    if not ending.report.startswith(JAILED) and not ending.breach:
        raise RuntimeError(f"a program could not be confined: {ending.report.decode()}")
    return ending._replace(report=ending.report[len(JAILED) :])


def reap(pid: int, options: int) -> tuple[int, float] | None:
    """A child's status and CPU seconds, if it has ended."""
    ended, status, usage = os.wait4(pid, options)
    return (os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime) if ended else None


def end_if_orphaned() -> None:
    """A fork of kcode can outlive it and hold the worker's input open, so that is not enough."""
    if os.getppid() != _PARENT:
        raise SystemExit


def input_file(data: bytes, folder: str) -> int:
    """A file rather than a pipe, because fast readers ask for its size."""
    if not data:
        return os.open(os.devnull, os.O_RDONLY)
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("input")
    else:
        descriptor = os.open(path := os.path.join(folder, "input"), os.O_RDWR | os.O_CREAT, 0o600)
        os.unlink(path)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
        file.seek(0)
    return descriptor


def _with_output_from(path: str, ending: Ending, most_output: int) -> Ending:
    """The worker is not confined, so it follows no link. The program has ended and adds none."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                output = file.read(most_output + 1)
            breach = _printed_too_much(most_output) if len(output) > most_output else None
            return ending._replace(output=output, breach=breach)
    return ending


def _printed_too_much(most_output: int) -> tuple[str, str]:
    return "error", f"printed more than {most_output >> 20} MB"


def become(jail: Jail, function: Callable[[], object], streams: list[int]) -> NoReturn:
    """Makes a process just forked a jailed one, whose only descriptors are `streams`."""
    leave = os._exit
    try:
        try:
            jail.enter()
        except OSError as error:
            os.write(streams[REPORT], str(error).encode())
            raise
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        os.closerange(len(streams), OPEN_FILES)
        os.write(REPORT, JAILED)
        function()
        leave(0)
    finally:
        leave(1)


def _follow(
    processes: list[Process],
    jail: Jail,
    readers: list[int],
    most_output: int,
    listener: Listener | None,
    hurries: bool,
) -> Ending:
    received = {reader: bytearray() for reader in readers[:3]}
    unclosed, watch = list(readers), Watch({each.pid: each.spent for each in processes}, jail)
    running, pause = list(processes), _FIRST_PAUSE
    endings: dict[int, tuple[int, float]] = {}
    ready: list[int] = []
    breach = None

    def has_woken(process: Process) -> bool:
        return not process.wakers or process.wakers[0] in ready

    def read(timeout: float, wakers: list[int]) -> bool:
        nonlocal breach
        ready[:], _, _ = select.select([0, *unclosed, *wakers], [], [], timeout)
        if 0 in ready:  # kcode sends nothing while it waits, so it has closed the worker's input.
            raise SystemExit
        for reader in set(ready).difference(wakers):
            if not (data := os.read(reader, 1 << 16)):
                unclosed.remove(reader)
            elif reader in received:
                received[reader] += data
            elif listener:
                listener.hear(data)
        if sum(map(len, received.values())) > most_output:
            breach = _printed_too_much(most_output)
        return bool(ready)

    try:
        while running and not breach and not (listener and listener.is_over):
            wakers = [waker for process in running for waker in process.wakers]
            # The pipes close just before a process can be reaped, unless it closed them itself.
            is_due = not unclosed and not wakers
            pause = min(2 * pause, INTERVAL) if is_due else pause
            read(pause if is_due else INTERVAL, wakers)
            end_if_orphaned()
            breach = breach or watch.breach()
            if hurries and listener and listener.is_decided:
                watch.allow_only(SECONDS_AFTER_FAILURE)
                hurries = False
            for process in [each for each in running if has_woken(each)]:
                if ending := process.ended(waits=False):
                    endings[process.pid] = ending
                    running.remove(process)
    finally:
        for process in [each for each in processes if not each.stays]:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(
                    process.pid, signal.SIGKILL
                )  # Without seccomp it may have started others.
            with contextlib.suppress(ProcessLookupError):
                if process in running:
                    os.kill(process.pid, signal.SIGKILL)
        for process in running:
            endings[process.pid] = process.ended(waits=True) or (0, 0.0)
    while unclosed and not breach and read(0, []):
        pass
    seconds = [seconds for _, seconds in endings.values()]
    if not breach and max(seconds) > jail.seconds:
        breach = out_of_time(jail.seconds)
    if not breach and scratch.is_overfull(jail.scratch):
        breach = OVERFULL
    # The program ends quietly when the tests' process has crashed.
    status = next((status for status, _ in (endings[p.pid] for p in processes) if status), 0)
    output, errors, report = map(bytes, received.values())
    return Ending(status, sum(seconds), output, errors, report, breach, max(*seconds, watch.asleep))
