"""Notes how each assert and each test ends, and tells the worker as it goes.

An event is a line of JSON, signed with a key made for the one run. So a program that shares this
process gains nothing by exiting early, or by writing to or listening on descriptors.
"""

from __future__ import annotations

import builtins
import operator
import re
import reprlib
from _blake2 import blake2b
from collections.abc import Callable, Iterable
from os import _exit, write
from sys import exc_info
from types import CodeType, TracebackType
from typing import Any, NamedTuple, NoReturn

from . import broadcasting, judge, tracebacks
from .handles import Mirror
from .limits import DETAIL_BYTES
from .link import DATA_FRAMES, with_room
from .wire import ATOMS, dumps, fingerprint

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

EVENTS = 5
"""The descriptor."""

CHECKS = "<the checks>"
"""A constant in compiled tests, which `Checks.bound` replaces. No program can rebind it."""

_ABSENT = object()
_OPERATORS = dict(vars(operator))


class Assert(NamedTuple):
    """An assert statement, a call such as `self.assertEqual`, or a `with pytest.raises`."""

    step: str
    line: int
    text: str
    may_fail: bool  # The tests catch its failure in order to try something else.
    may_raise: bool  # They may be waiting for another exception from it.
    is_optional: bool  # A right program need not reach it.
    scope: str  # The name of the function that it is in, or `<module>`.
    span: tuple[int, int]  # The first line of that, and its own last.


def signature(key: bytes, count: int, data: bytes) -> bytes:
    """That of the event which follows `count` others."""
    return blake2b(b"%d %b" % (count, data), key=key, digest_size=12).hexdigest().encode()


class Checks:
    """`name` is the running test's, and `failure` the verdict and detail of its first."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.name = ""
        self.failure: tuple[str, str] | None = None
        self.has_failed, self.contacts = False, 0
        self.keep_going: bool = job["keep_going"]
        self.is_deaf = False
        """What the program answers meanwhile is no answer to a check."""
        self.reached: set[int] = set()
        self.escaped: BaseException | None = None
        self.story: Callable[[], Iterable[str]] = tuple
        """The exceptions that led to the program's latest, which only its process has."""
        self.asserts, self.count = job["asserts"], 0
        self._key, self._told, self._files = job["key"], 0, job["files"]
        self._unsent = b""
        self._is_shared: bool = job["is_shared"]
        self._got: Any = _ABSENT
        self._wanted: Any = _ABSENT
        self._answers: dict[bytes, None] = {}
        self._effects: dict[bytes, None] = {}

    def tell(self, *event: Any, waits: bool = False) -> None:
        """Sends an event to the worker, or if it `waits`, does so with the next one."""
        data = dumps(event).encode(errors="backslashreplace")
        self._unsent += b"\n%b %b\n" % (signature(self._key, self._told, data), data)
        self._told += 1
        while self._unsent and not waits:
            self._unsent = self._unsent[write(EVENTS, self._unsent) :]

    def bound(self, code: CodeType) -> CodeType:
        """Compiled tests, with this object in place of `CHECKS`."""
        constants: list[Any] = []
        for constant in code.co_consts:
            if type(constant) is CodeType:
                constant = self.bound(constant)
            elif type(constant) is str and constant == CHECKS:
                constant = self
            constants.append(constant)
        return code.replace(co_consts=tuple(constants))

    def check(self, index: int) -> _Check:
        """The context in which an assert runs."""
        self.reached.add(index)
        self._got = self._wanted = _ABSENT
        return _Check(self, index)

    def got(self, value: Any) -> Any:
        """Sees the left side of an assert."""
        self._got = value
        if self._is_shared:
            self.note_answer(value)
        return value

    def wanted(self, value: Any) -> Any:
        """Sees a right side that is not written out."""
        self._wanted = value
        return value

    def operate(self, name: str, left: Any, right: Any) -> Any:
        """The operator of that name."""
        return _OPERATORS[name](left, right)

    def broadcast(self, name: str, left: Any, right: Any) -> Any:
        """An equality or a difference, whose elements an assert goes on to sum up."""
        return broadcasting.unless_emptied(self.operate(name, left, right), left, right)

    def swallowed(self, end: int, error: BaseException | None = None) -> None:
        """A block that ends on that line has caught an exception, by default the one in hand.

        That fails the test if it kept an assert from running, or is the tests' own complaint.
        """
        if error is None:
            error = exc_info()[1]
            assert error is not None
            file, line, *_ = tracebacks.places(error)[-1]
            is_raised = re.search(r"\braise\b", tracebacks.source_line(file, line, self._files))
            if is_raised and not is_from_program(error):
                self.fail(error)
        asserts = [Assert(*each) for each in self.asserts]
        needed = [each for each in asserts if not (each.is_optional or each.may_fail)]
        for depth, (file, line, scope, _) in enumerate(tracebacks.places(error)):
            for each in needed:
                is_ahead = each.span[0] <= line <= each.span[1] and (depth or each.line <= end)
                if is_ahead and (each.step, each.scope) == (file, scope):
                    self.fail(error)

    def escaping(self) -> _Escaping:
        """The innermost context of a `with`, which notes what the others are handed."""
        return _Escaping(self)

    def went_on(self, end: int) -> None:
        """Follows such a `with`."""
        if (error := self.escaped) is not None:
            self.escaped = None
            self.swallowed(end, error)

    def note_answer(self, value: Any) -> None:
        """The program returned this."""
        if not self.keep_going or self.is_deaf or callable(value):
            return
        if value is None or isinstance(type(value), Mirror):
            self.note_effect(None)
        else:
            is_whole = type(value) is bool or (type(value) is float and value.is_integer())
            self._answers[_digest(int(value) if is_whole else value)] = None

    def note_effect(self, value: Any) -> None:
        """The program raised, printed or changed this."""
        if self.keep_going and not self.is_deaf:
            self._effects[_digest(value)] = None

    def tell_check(self, index: int, has_held: bool) -> None:
        """With a digest of the program's answers since the check before."""
        parts = b"".join(self._answers or self._effects)
        self.tell("check", index, has_held, blake2b(parts, digest_size=6).hexdigest() * bool(parts))
        self.count, self._answers, self._effects = self.count + 1, {}, {}

    def object(self, reason: str) -> NoReturn:
        """Fails the test, even if it catches the exception."""
        error = AssertionError(reason)
        self.settle("wrong_answer", f"{self.name}: {reason}", error)
        raise error

    def fail(self, error: BaseException, index: int | None = None) -> None:
        """The running test has failed by this exception, in that assert if it is known."""
        if self.failure:
            return
        if judge.is_out_of_memory(error):
            self.settle("out_of_memory", "")
        elif is_failed_check(error) or isinstance(error, AssertionError):
            self.settle("wrong_answer", f"{self.name}: {self._explained(error, index)}", error)
        else:
            self.settle("error", f"{self.name}: {judge.described(error)}", error)

    def settle(self, verdict: str, detail: str, error: BaseException | None = None) -> None:
        """Tells the run's first failure, and only then words its error, which may never end."""
        self.failure = self.failure or (verdict, detail[:DETAIL_BYTES])
        if not self.has_failed:
            self.has_failed = True
            self.tell("failure", *self.failure)
            try:  # Not `contextlib.suppress`, which a program may have patched.
                for part in tracebacks.parts(error, self._files):
                    self.tell("error", part)
                if "_kcode_frames" in vars(error):
                    for part in self.story():
                        self.tell("error", str(part))
            except BaseException:
                pass

    def end_test(self, name: str = "", waits: bool = False) -> None:
        """Tells the running test's result. One that ran out of memory is the last."""
        failure, self.failure = self.failure, None
        self.tell("result", name, *(failure or ("passed", "")), waits=waits)
        self._answers, self._effects = {}, {}
        if failure and failure[0] == "out_of_memory":
            self.end()

    def end(self, *summary: Any) -> NoReturn:
        """Only a run that ends here with a `summary` can pass."""
        self.tell("end", *summary)
        _exit(0)

    def end_without_program(self, error: BaseException | None) -> NoReturn:
        """The program's process has gone, or else reading its message gave this error."""
        if error is None:
            _exit(0)
        if judge.is_out_of_memory(error):
            self.settle("out_of_memory", "")
        reason = f"the program's answer cannot be read ({judge.described(error)})"
        self.settle("error", f"{self.name}: {reason}" if self.name else reason)
        self.end()

    def _explained(self, error: BaseException, index: int | None) -> str:
        reason = judge.shortened(tracebacks.message(error).strip(), 160)
        if index is None:
            places = [
                each for each in tracebacks.places(error) if each[0].startswith(("test ", "setup"))
            ]
            file, line, *_ = places[-1] if places else ("", 0)
            text = tracebacks.source_line(file, line, self._files).strip()
        else:
            text = Assert(*self.asserts[index]).text
            if text.startswith("assert ") or not reason:
                reason = "; ".join(filter(None, [reason, self._values(error, text)]))
        text = judge.shortened(text, 160)
        return f"{text} ({reason})" if reason and text else text or reason

    def _values(self, error: BaseException, text: str) -> str:
        """The sides of a failed comparison, or else the variables that the assert names."""
        try:
            if self._got is not _ABSENT:
                sides = {"got": self._got, "expected": self._wanted}
                return ", ".join(f"{k} {_shown(v)}" for k, v in sides.items() if v is not _ABSENT)
            assert error.__traceback__
            variables = error.__traceback__.tb_frame.f_locals
            names = dict.fromkeys(re.findall(r"(?<![\w.'\"])[^\W\d]\w*", text))
            plain = (*ATOMS, list, tuple, dict, set)
            known = [name for name in names if type(variables.get(name, _ABSENT)) in plain]
            return ", ".join(f"{name} = {_shown(variables[name])}" for name in known[:4])
        except Exception:
            return ""


class _Check:
    __slots__ = ("_checks", "_count", "_index")

    def __init__(self, checks: Checks, index: int) -> None:
        self._checks, self._index, self._count = checks, index, checks.count

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        """A failure counts even if the test swallows it. True goes on with the next statement."""
        checks, index = self._checks, self._index
        is_innermost = checks.count == self._count
        if error is None:
            if checks.keep_going and is_innermost:
                checks.tell_check(index, True)
            return False
        statement, is_failure = Assert(*checks.asserts[index]), is_failed_check(error)
        if statement.may_fail or (statement.may_raise and not is_failure):
            return False
        if not is_failure and not _is_ordinary(error):
            return False
        checks.fail(error, index if is_failure else None)
        if checks.keep_going:
            checks.tell_check(index, False)
        return checks.keep_going


class _Escaping:
    def __init__(self, checks: Checks) -> None:
        self._checks = checks

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._checks.escaped = error


def is_failed_check(error: BaseException) -> bool:
    """Whether an assert of the tests', and none of the program's, raised it."""
    is_failure = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
    return is_failure and not is_from_program(error)


def is_from_program(error: BaseException) -> bool:
    """Whether it passed through the program on its way."""
    places = tracebacks.places(error)
    return "_kcode_frames" in vars(error) or any(place[0] == judge.CODE for place in places)


def _is_ordinary(error: BaseException) -> bool:
    return isinstance(error, Exception) and not judge.is_out_of_memory(error)


def _digest(value: Any) -> bytes:
    data = with_room(DATA_FRAMES, fingerprint, value, lambda other: type(other).__name__)
    return blake2b(data, digest_size=8).digest()


def _shown(value: Any) -> str:
    """Briefly, and with no address, which would differ from run to run."""
    shower = reprlib.Repr()
    shower.maxstring = shower.maxother = 80
    return re.sub(r" at 0x\w+", "", shower.repr(value))
