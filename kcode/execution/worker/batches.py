"""Many calls of one function in a message, for tests that have only inputs and a reference.

Arguments and answers cross as pickles of built-in data. The tests' side reads them with an
unpickler that can name no class or function, and so can build nothing else.
"""

from __future__ import annotations

import functools
import io
import itertools
import signal
from _blake2 import blake2b
from collections.abc import Callable, Sequence
from importlib import import_module
from time import process_time
from typing import Any, NoReturn

_MOST_CALLS = 256
_MOST_SECONDS, _MOST_BYTES = 0.02, 1 << 20  # Little work is wasted after a wrong answer.
_GRACE = 0.5  # After which a call that never comes back to Python is ended by the kernel.
_ABSENT = object()


class Batch:
    """In the program's process. `reply` answers the request that is being served."""

    def __init__(self, link: Any, reply: Callable[[Any], None]) -> None:
        self._link, self._reply = link, reply
        self._parts: list[bytes] = []
        self._seconds: list[float] = []
        self._odd: tuple[Any, BaseException | None] | None = None

    def run(self, function: Any, limits: Sequence[float]) -> Any:
        """Stops early once it has used some time or room, or after a result that is not plain."""
        calls = import_module("_pickle").loads(self._link.arrived)
        self._odd, size = None, 0
        signal.signal(signal.SIGPROF, self._end_late)
        began = before = process_time()
        for arguments, limit in zip(calls, limits):  # noqa: B905
            if limit:
                _set_timers(limit)
            try:
                self._odd = function(*arguments), None
            except BaseException as error:
                self._odd = None, error
            part = b"" if self._odd[1] else _pickled(self._odd[0])
            self._seconds.append((now := process_time()) - before)
            self._parts.append(part)
            size, before = size + len(part), now
            if part:
                self._odd = None
            if not part or size > _MOST_BYTES or now - began > _MOST_SECONDS:
                break
        _set_timers(0)
        return self._answers()

    def odd(self) -> Any:
        """Returns or raises as the last call did, whose result had no pickle."""
        assert self._odd
        (answer, error), self._odd = self._odd, None
        if error is not None:
            raise error
        return answer

    def _answers(self) -> Any:
        parts, seconds, self._parts, self._seconds = self._parts, self._seconds, [], []
        self._link.attached = b"".join(parts)
        return tuple(map(len, parts)), tuple(seconds)

    def _end_late(self, *_: object) -> None:
        """The calls before the one that is late are still judged."""
        if self._parts:
            self._reply(self._answers())
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPROF)


class Answers:
    """In the tests' process: the answer of a program's function to each of `calls`, in turn.

    `known` has for each call a digest of the reference's answer and a limit in seconds, or 0. If
    the program is the reference, `tell` is given each call's digest and seconds at the end.
    """

    def __init__(
        self,
        function: Any,
        calls: Sequence[Any],
        known: Sequence[Sequence[Any]],
        tell: Callable[[list[Any]], None] | None,
    ) -> None:
        self.own: Any = _ABSENT
        """The latest answer, if it is the very one that the reference gives."""
        self._guard, self._function, self._calls = type(function)._kcode_link, function, calls
        self._known, self._tell = known or [("", 0)] * len(calls), tell
        self._made: list[tuple[str, float]] = []
        self._waiting: list[tuple[memoryview, float]] = []
        self._count = 8

    def __iter__(self) -> Answers:
        return self

    def __next__(self) -> Any:
        self.own, index = _ABSENT, len(self._made)
        if index == len(self._calls):
            raise StopIteration
        if not self._waiting:
            self._waiting = self._asked(index)
        part, seconds = self._waiting.pop()
        digest = blake2b(part, digest_size=8).hexdigest() if part else ""
        self._made.append((digest, round(seconds, 2)))
        if self._tell and len(self._made) == len(self._calls):
            self._tell(self._made)
        if not part:
            return self._guard.ask("odd", None, lends=False)
        try:
            answer = _tools()[1](io.BytesIO(part)).load()
        except BaseException as error:
            self._guard.lost(error)
        if self._tell or digest == self._known[index][0]:
            self.own = answer
        return self._guard.answered(answer)

    def _asked(self, start: int) -> list[tuple[memoryview, float]]:
        """The next answers, last first."""
        guard, end = self._guard, start + self._count
        limits = tuple(limit for _, limit in self._known[start:end])
        guard.attached = import_module("_pickle").dumps(self._calls[start:end])
        try:
            sizes, seconds = guard.ask("batch", self._function, limits, lends=False)
            data, ends = memoryview(guard.arrived), [*itertools.accumulate(sizes, initial=0)]
            if not 0 < len(sizes) <= len(limits):
                raise ValueError("not as many answers as calls")
            found = [(data[ends[i] : ends[i + 1]], float(seconds[i])) for i in range(len(sizes))]
        except BaseException as error:
            guard.lost(error)
        self._count = min(2 * len(found), _MOST_CALLS)
        return found[::-1]


def _set_timers(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds and seconds + _GRACE)


def _pickled(value: Any) -> bytes:
    """Equal for equal values of equal types, or empty if it is not built-in data."""
    pickler = _tools()[0](file := io.BytesIO(), 4)
    pickler.fast = True  # No memo, which would tell equal strings apart.
    try:
        pickler.dump(value)
    except Exception:
        return b""
    return file.getvalue()


def _refuse(*_: object) -> NoReturn:
    raise ValueError("not built-in data")


@functools.cache
def _tools() -> tuple[Any, Any]:
    """Few tasks need `_pickle`, and whatever the worker imports makes every fork dearer."""
    pickle = import_module("_pickle")
    return (
        type("Pickler", (pickle.Pickler,), {"reducer_override": _refuse}),
        type("Unpickler", (pickle.Unpickler,), {"find_class": _refuse}),
    )
