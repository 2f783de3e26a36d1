"""What happens inside the jail: a program runs under its tests, or as a script.

A failure is reported as a verdict and a line of detail. A pass of the tests is reported as a token
made for this one run, so that exiting early or writing to the report proves nothing. The first
failure is reported before anything else is done. Its traceback and each test's result go in a
`Ledger`, where a pass is the token too.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import errno
import json
import math
import random
import reprlib
import sys
from os import _exit, write
from types import CodeType, ModuleType
from typing import Any, NoReturn

from . import tracebacks
from .child import REPORT
from .equality import Referee
from .ledger import BEGUN, ERROR, RESULT, Ledger
from .limits import DETAIL_BYTES

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_CODE = "solution.py"
_OUT_OF_MEMORY = b"out_of_memory "  # Ready made, as there may be no memory to make it with.
_TYPICAL_TEST = "def check(f): assert abs(f([1, -2], ('a', {})) - 1) < 2"


class _Tools:
    """What tests judge with, such as `abs` and `math.isclose`, as it was before the program ran."""

    def __init__(self) -> None:
        self._originals = [(vars(module), dict(vars(module))) for module in (builtins, math)]

    def restore(self) -> None:
        for members, original in self._originals:
            members.update(original)

    def changed(self) -> str | None:
        for members, original in self._originals:
            for name, value in original.items():
                if members.get(name) is not value:
                    return f"{original['__name__']}.{name}"
        return None


def run_tests(code: str, setup: str, tests: list[str], token: bytes, ledger: Ledger) -> None:
    """The code runs as an imported module would, then the setup and tests as the main one."""
    referee = Referee()
    compiled = _compile_code(code, ledger)
    sources = {"setup": setup} if setup else {}
    sources.update((f"test {number}", test) for number, test in enumerate(tests, 1))
    files, steps = {_CODE: code, **sources}, {}
    for name, source in sources.items():
        try:
            steps[name] = referee.compile(source, name)
        except (SyntaxError, ValueError, RecursionError) as error:
            report = _report("error", f"{name} does not compile: {_described(error)}")
            _fail(report, error.with_traceback(None), files, ledger)

    namespace = _fresh_module("solution")
    tools, set_trace = _Tools(), sys.settrace
    tests_patch_builtins = any("builtins" in source for source in sources.values())
    try:
        exec(compiled, namespace)
        namespace.update(__name__="__main__", __builtins__=builtins)
        tools.restore()
    except BaseException as error:
        _fail(_raised(error), error, files, ledger)
    for name, step in steps.items():
        if name == "test 1":
            ledger.add(BEGUN)
        result, failure = token, None
        try:
            set_trace(None)  # A trace function can jump over an assert.
            referee.got = None
            exec(step, namespace)
            if referee.objection:
                raise AssertionError(referee.objection)
            if not tests_patch_builtins and (changed := tools.changed()):
                detail = f"{name}: the program replaced {changed}, which tests rely on"
                result = _report("error", detail)
        except BaseException as error:
            failure = error
            if _is_out_of_memory(error):
                result = _OUT_OF_MEMORY
            elif referee.objection or isinstance(error, AssertionError):
                result = _report("wrong_answer", _failed_test(error, name, sources[name], referee))
            else:
                result = _report("error", f"{name}: {_described(error)}")
        if result is not token and not ledger.is_decided():
            _decide(result, failure, files, ledger)
        if name != "setup":
            ledger.add(RESULT, result[:DETAIL_BYTES])
        if result is not token:
            if name == "setup" or result is _OUT_OF_MEMORY:
                break
            referee.objection = ""
            if not tests_patch_builtins:
                tools.restore()
    if ledger.is_decided():
        _exit(1)
    write(REPORT, token)


def warm_up() -> None:
    """Fills the interpreter's caches in the worker, which each fork would otherwise fill anew."""
    for _ in range(10):  # Python specializes a function only after several calls.
        Referee().compile(_TYPICAL_TEST, "test")
        try:
            exec("assert False", {})
        except AssertionError as error:
            list(tracebacks.parts(error, {}))


def run_script(code: str, setup: str, ledger: Ledger | None = None, seeded: bool = True) -> None:
    """As `python solution.py` would. The output is judged elsewhere, so exiting with 0 is fine.

    A failure gives its traceback if there is a `ledger`, and otherwise keeps what was printed.
    """
    compiled, namespace = _compile_code(code, ledger), _fresh_module("__main__")
    if not seeded:
        random.seed()
    try:
        try:
            exec(compiled, namespace)
            exec(compile(setup, "setup", "exec", dont_inherit=True), namespace)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
        if threading := sys.modules.get("threading"):
            threading._shutdown()  # Waits for the threads, where deep recursion is often run.
        atexit._run_exitfuncs()
        _close_files(namespace)
    except BaseException as error:
        report = _raised(error)
        if ledger is not None:
            _fail(report, error, {_CODE: code, "setup": setup}, ledger)
    else:
        return
    write(REPORT, report)
    # Only now, as the exception held on to the program's frames and their files.
    with contextlib.suppress(BaseException):
        atexit._run_exitfuncs()
        _close_files(namespace)
    _exit(1)


def check_syntax(sources: list[str]) -> None:
    """Prints a line for each source as soon as it is compiled: null, or its error."""
    for source in sources:
        result = _compiled(source)
        print(
            json.dumps(None if isinstance(result, CodeType) else _syntax_error(result)), flush=True
        )


def _close_files(namespace: dict[str, Any]) -> None:
    _flush()
    namespace.clear()  # Closes and so flushes a file such as `open(1, "w")`.
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()


def _compile_code(code: str, ledger: Ledger | None) -> CodeType:
    if not isinstance(result := _compiled(code), CodeType):
        line, message = _syntax_error(result)
        report = _report("syntax_error", f"line {line}: {message}" if line else message)
        _fail(report, result if line else None, {_CODE: code}, ledger)
    return result


def _compiled(code: str) -> CodeType | Exception:
    try:
        return compile(code.removeprefix("\ufeff"), _CODE, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error


def _syntax_error(error: Exception) -> tuple[int | None, str]:
    """The line and text of what `_compiled` gave."""
    if isinstance(error, SyntaxError):
        return error.lineno or None, error.msg
    if isinstance(error, ValueError):  # A null byte, or half of a surrogate pair.
        return None, str(error)
    return None, "too deeply nested or too large to compile"  # A full stack is a MemoryError.


def _fresh_module(name: str) -> dict[str, Any]:
    module = sys.modules[name] = sys.modules["__main__"] = ModuleType(name)
    vars(module).update(__builtins__=builtins, __file__=_CODE)
    random.seed(0)
    return vars(module)


def _failed_test(error: BaseException, name: str, source: str, referee: Referee) -> str:
    line = _line_in(error, name) or 1
    text = _shortened("".join(source.split("\n")[line - 1 : line]).strip(), 160)
    reason = referee.objection or _message(error)
    if not reason and referee.got and referee.got[0] == line:
        with contextlib.suppress(Exception):
            reason = f"got {reprlib.repr(referee.got[1])}"
    return f"{name}: {text} ({reason})" if reason else f"{name}: {text}"


def _described(error: BaseException) -> str:
    message, line = _message(error), _line_in(error, _CODE)
    where = f" (line {line})" if line else ""
    return f"{type(error).__name__}{': ' if message else ''}{message}{where}"


def _message(error: BaseException) -> str:
    try:
        return _shortened(str(error), 160)
    except Exception:
        return ""


def _line_in(error: BaseException, file: str) -> int | None:
    """The innermost line of `file` that the exception passed through."""
    line, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == file:
            line = trace.tb_lineno
        trace = trace.tb_next
    return line


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno == errno.ENOMEM
    )


def _raised(error: BaseException) -> bytes:
    return _OUT_OF_MEMORY if _is_out_of_memory(error) else _report("error", _described(error))


def _report(verdict: str, detail: str) -> bytes:
    return f"{verdict} {detail}".encode(errors="backslashreplace")


def _decide(
    report: bytes, error: BaseException | None, files: dict[str, str], ledger: Ledger
) -> None:
    """Settles the verdict, and only then words the error, which can run the program's code."""
    ledger.decide(REPORT, report)
    try:  # Not `contextlib.suppress`, which a program may have patched.
        for part in () if error is None else tracebacks.parts(error, files):
            ledger.add(ERROR, part.encode(errors="backslashreplace"))
    except BaseException:
        pass


def _fail(
    report: bytes, error: BaseException | None, files: dict[str, str], ledger: Ledger | None
) -> NoReturn:
    if ledger is None:
        write(REPORT, report)
    else:
        _decide(report, error, files, ledger)
    _exit(1)
