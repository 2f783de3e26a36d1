"""Runs a function in a forked, jailed process, and sees that process to its end."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import stat
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from . import scratch
from .jail import Jail
from .limits import OPEN_FILES, OUTPUT_BYTES, SECONDS_AFTER_FAILURE
from .watch import INTERVAL, OVERFULL, Watch, out_of_time

REPORT = 3
"""The descriptor on which the function says how it ended."""

_JAILED = b"+"
_FIRST_PAUSE = 0.00005
_PARENT = os.getppid()


class Ending(NamedTuple):
    """`status` is negative for a signal. `breach` is the verdict and reason for a broken limit."""

    status: int
    seconds: float
    output: bytes
    errors: bytes
    report: bytes
    breach: tuple[str, str] | None


def run(
    jail: Jail,
    function: Callable[[], object],
    stdin: bytes = b"",
    most_output: int = OUTPUT_BYTES,
    output_file: str = "",
    is_decided: Callable[[], bool] = lambda: False,
) -> Ending:
    """Leaves no process and an empty scratch folder, even when it raises.

    If the function leaves a file named `output_file`, that is its output. If it stops its process
    once `is_decided()`, it ends as if it had exited there with 1, but runs on for a short while.
    """
    readers, writers = [], []
    for _ in ("output", "errors", "report"):
        reader, writer = os.pipe()
        readers.append(reader)
        writers.append(writer)
    source = _input_file(stdin, jail.folder)
    if (pid := os.fork()) == 0:
        _become_child(jail, function, [source, *writers])
    for descriptor in (source, *writers):
        os.close(descriptor)
    try:
        ending = _follow(pid, jail, readers, most_output, is_decided)
        if output_file and not ending.breach:
            ending = _with_output_from(os.path.join(jail.scratch, output_file), ending, most_output)
    finally:
        for descriptor in readers:
            os.close(descriptor)
        os.makedirs(jail.scratch, exist_ok=True)  # An unconfined program can remove it.
        scratch.empty(jail.scratch)
    if not ending.report.startswith(_JAILED) and not ending.breach:
        raise RuntimeError(f"a program could not be confined: {ending.report.decode()}")
    return ending._replace(report=ending.report[len(_JAILED) :])


def end_if_orphaned() -> None:
    """A fork of kcode can outlive it and hold the worker's input open, so that is not enough."""
    if os.getppid() != _PARENT:
        raise SystemExit


def _input_file(data: bytes, folder: str) -> int:
    """A file rather than a pipe, because fast readers ask for its size."""
    if not data:
        return os.open(os.devnull, os.O_RDONLY)
    path = os.path.join(folder, "input")
    with open(path, "x+b") as file:
        os.unlink(path)
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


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


def _become_child(jail: Jail, function: Callable[[], object], streams: list[int]) -> NoReturn:
    leave = os._exit
    try:
        try:
            jail.enter()
        except OSError as error:
            os.write(streams[REPORT], str(error).encode())
            raise
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        os.closerange(REPORT + 1, OPEN_FILES)
        os.write(REPORT, _JAILED)
        function()
        leave(0)
    finally:
        leave(1)


def _follow(
    pid: int, jail: Jail, readers: list[int], most_output: int, is_decided: Callable[[], bool]
) -> Ending:
    received = {reader: bytearray() for reader in readers}
    unclosed, watch, pause = list(readers), Watch(pid, jail), _FIRST_PAUSE
    breach, ended, decided = None, 0, None

    def read(timeout: float) -> bool:
        nonlocal breach
        ready, _, _ = select.select([0, *unclosed], [], [], timeout)
        if 0 in ready:  # kcode sends nothing while it waits, so it has closed the worker's input.
            raise SystemExit
        for reader in ready:
            if data := os.read(reader, 1 << 16):
                received[reader] += data
            else:
                unclosed.remove(reader)
        if sum(map(len, received.values())) > most_output:
            breach = _printed_too_much(most_output)
        return bool(ready)

    def ending(status: int, seconds: float) -> Ending:
        nonlocal breach
        while unclosed and not breach and read(0):
            pass
        if not breach and seconds > jail.seconds:
            breach = out_of_time(jail.seconds)
        if not breach and scratch.is_overfull(jail.scratch):
            breach = OVERFULL
        output, errors, report = map(bytes, received.values())
        return Ending(status, seconds, output, errors, report, breach)

    try:
        while not ended and not breach:
            # The pipes close just before a process can be reaped, unless it closed them itself.
            is_due = not unclosed or (not decided and is_decided())
            pause = min(2 * pause, INTERVAL) if is_due else pause
            read(pause if is_due else INTERVAL)
            end_if_orphaned()
            breach = breach or watch.breach()
            changed, status, usage = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
            ended = changed and not os.WIFSTOPPED(status)
            if changed and not ended and not decided and is_decided():
                decided, pause = ending(1, usage.ru_utime + usage.ru_stime), _FIRST_PAUSE
                watch.allow_only(SECONDS_AFTER_FAILURE, decided.seconds)
                if not breach:
                    os.kill(pid, signal.SIGCONT)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # Without seccomp it may have started others.
        if not ended:
            os.kill(pid, signal.SIGKILL)
            _, status, usage = os.wait4(pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    if decided:
        return decided._replace(seconds=seconds)
    return ending(os.waitstatus_to_exitcode(status), seconds)
