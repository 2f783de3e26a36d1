"""What happens inside the jail: a program runs under its tests, or as a script.

A failure is reported as a verdict and a line of detail. A pass of the tests is reported as a token
made for this one run, so that exiting early or writing to the report proves nothing.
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

from .child import REPORT
from .equality import Referee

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


def run_tests(code: str, setup: str, tests: list[str], token: bytes) -> None:
    """The code runs as an imported module would, then the setup and tests as the main one."""
    referee = Referee()
    compiled = _compile_code(code)
    sources = {"setup": setup} if setup else {}
    sources.update((f"test {number}", test) for number, test in enumerate(tests, 1))
    steps = {}
    for name, source in sources.items():
        try:
            steps[name] = referee.compile(source, name)
        except (SyntaxError, ValueError, RecursionError) as error:
            _fail("error", f"{name} does not compile: {_described(error)}")

    namespace, name = _fresh_module("solution"), ""
    tools, set_trace = _Tools(), sys.settrace
    tests_patch_builtins = any("builtins" in source for source in sources.values())
    try:
        exec(compiled, namespace)
        namespace.update(__name__="__main__", __builtins__=builtins)
        tools.restore()
        for name, step in steps.items():
            set_trace(None)  # A trace function can jump over an assert.
            referee.got = None
            exec(step, namespace)
            if referee.objection:
                raise AssertionError
            if not tests_patch_builtins and (changed := tools.changed()):
                _fail("error", f"{name}: the program replaced {changed}, which tests rely on")
    except BaseException as error:
        _fail_if_out_of_memory(error)
        if name and (referee.objection or isinstance(error, AssertionError)):
            _fail("wrong_answer", _failed_test(error, name, sources[name], referee))
        _fail("error", f"{name}: {_described(error)}" if name else _described(error))
    write(REPORT, token)


def warm_up() -> None:
    """Fills the interpreter's caches in the worker, which each fork would otherwise fill anew."""
    for _ in range(10):  # Python specializes a function only after several calls.
        Referee().compile(_TYPICAL_TEST, "test")


def run_script(code: str, setup: str, seeded: bool = True, keep_output: bool = False) -> None:
    """As `python solution.py` would. The output is judged elsewhere, so exiting with 0 is fine."""
    compiled, namespace = _compile_code(code), _fresh_module("__main__")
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
        report = _OUT_OF_MEMORY if _is_out_of_memory(error) else _report("error", _described(error))
    else:
        return
    write(REPORT, report)
    if keep_output:  # Only now, as the exception held on to the program's frames and their files.
        with contextlib.suppress(BaseException):
            atexit._run_exitfuncs()
            _close_files(namespace)
    _exit(1)


def check_syntax(sources: list[str]) -> None:
    """Prints a line for each source as soon as it is compiled: null, or its error."""
    for source in sources:
        result = _compiled(source)
        print(json.dumps(None if isinstance(result, CodeType) else result), flush=True)


def _close_files(namespace: dict[str, Any]) -> None:
    _flush()
    namespace.clear()  # Closes and so flushes a file such as `open(1, "w")`.
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()


def _compile_code(code: str) -> CodeType:
    if not isinstance(result := _compiled(code), CodeType):
        line, message = result
        _fail("syntax_error", f"line {line}: {message}" if line else message)
    return result


def _compiled(code: str) -> CodeType | tuple[int | None, str]:
    """The byte code, or the line and text of the error."""
    try:
        return compile(code.removeprefix("\ufeff"), _CODE, "exec", dont_inherit=True)
    except SyntaxError as error:
        return error.lineno or None, error.msg
    except ValueError as error:  # A null byte, or half of a surrogate pair.
        return None, str(error)
    except (RecursionError, MemoryError):  # The parser raises the second when its stack is full.
        return None, "too deeply nested or too large to compile"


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


def _fail_if_out_of_memory(error: BaseException) -> None:
    if _is_out_of_memory(error):
        write(REPORT, _OUT_OF_MEMORY)
        _exit(1)


def _report(verdict: str, detail: str) -> bytes:
    return f"{verdict} {detail}".encode(errors="backslashreplace")


def _fail(verdict: str, detail: str) -> NoReturn:
    write(REPORT, _report(verdict, detail))
    _exit(1)
