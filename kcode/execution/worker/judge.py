"""Inside the jail: a program is loaded as a module, or runs as a script.

A failure is reported as a verdict and a line of detail, then each part of its traceback after a
null byte. A program can report any failure that it likes, and never a pass.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import errno
import io
import json
import os
import random
import sys
from os import _exit, write
from types import CodeType, ModuleType
from typing import Any, NoReturn

from . import tracebacks
from .child import REPORT

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

CODE = "solution.py"
_OUT_OF_MEMORY = b"out_of_memory "  # Ready made, as there may be no memory to make it with.
_STREAMS = {
    path: number
    for number, name in enumerate(["stdin", "stdout", "stderr"])
    for path in (f"/dev/{name}", f"/dev/fd/{number}", f"/proc/self/fd/{number}")
}


def load(code: str, prelude: str) -> dict[str, Any]:
    """The namespace of the module `solution`. Ends the process if the code fails."""
    compiled, namespace = _compile_code(code), _fresh_module("solution", code)
    try:
        _execute(prelude, "prelude", namespace)
        exec(compiled, namespace)
    except BaseException as error:
        _fail(raised(error), error, {CODE: code})
    return namespace


def run_script(job: dict[str, Any]) -> None:
    """As `python solution.py` would. The output is judged elsewhere, so exiting with 0 is fine.

    A job with a `setup` is seeded, and gives its traceback on failure. One without has its input
    in `input.txt` too, and keeps what it printed.
    """
    code, is_judged = job["code"], "setup" in job
    compiled, namespace = _compile_code(code), _fresh_module("__main__", code)
    if not is_judged:
        random.seed()
        leave_input(job["stdin"])
    try:
        try:
            _execute(job.get("prelude", ""), "prelude", namespace)
            exec(compiled, namespace)
            _execute(job.get("setup", ""), "setup", namespace)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
        if threading := sys.modules.get("threading"):
            threading._shutdown()  # Waits for the threads, where deep recursion is often run.
        atexit._run_exitfuncs()
        _close_files(namespace)
    except BaseException as error:
        report = raised(error)
        if is_judged:
            _fail(report, error, {CODE: code, "setup": job["setup"]})
    else:
        return
    write(REPORT, report)
    # Only now, as the exception held on to the program's frames and their files.
    with contextlib.suppress(BaseException):
        atexit._run_exitfuncs()
        _close_files(namespace)
    _exit(1)


def leave_input(stdin: bytes) -> None:
    """For a program that reads a file in place of its standard input."""
    with open("input.txt", "wb") as file:
        file.write(stdin)


def check_syntax(sources: list[str]) -> None:
    """Prints a line for each source as soon as it is compiled: null, or its error."""
    for source in sources:
        result = _compiled(source)
        print(
            json.dumps(None if isinstance(result, CodeType) else _syntax_error(result)), flush=True
        )


def described(error: BaseException) -> str:
    """One line, with the innermost of the program's that the exception passed through."""
    message = shortened(tracebacks.message(error), 160)
    lines = [line for file, line, *_ in tracebacks.places(error) if file == CODE]
    where = f" (line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}{': ' if message else ''}{message}{where}"


def shortened(text: str, most: int) -> str:
    """At most that many characters, from the start."""
    return text if len(text) <= most else text[: most - 3] + "..."


def is_out_of_memory(error: BaseException) -> bool:
    """As Python, the kernel or the loader of libraries says so."""
    if type(error) is ImportError and error.args and type(error.args[0]) is str:
        return "failed to map segment" in error.args[0]
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno == errno.ENOMEM
    )


def raised(error: BaseException) -> bytes:
    """The report of an exception that nothing caught."""
    return _OUT_OF_MEMORY if is_out_of_memory(error) else _report("error", described(error))


def _execute(source: str, name: str, namespace: dict[str, Any]) -> None:
    if source:
        exec(compile(source, name, "exec", dont_inherit=True), namespace)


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
        line, message = _syntax_error(result)
        report = _report("syntax_error", f"line {line}: {message}" if line else message)
        _fail(report, result if line else None, {CODE: code})
    return result


def _compiled(code: str) -> CodeType | Exception:
    try:
        return compile(code.removeprefix("\ufeff"), CODE, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error


def _syntax_error(error: Exception) -> tuple[int | None, str]:
    """The line and text of what `_compiled` gave."""
    if isinstance(error, SyntaxError):
        return error.lineno or None, error.msg
    if isinstance(error, ValueError):  # A null byte, or half of a surrogate pair.
        return None, str(error)
    return None, "too deeply nested or too large to compile"  # A full stack is a MemoryError.


def _fresh_module(name: str, code: str) -> dict[str, Any]:
    module = sys.modules[name] = sys.modules["__main__"] = ModuleType(name)
    vars(module).update(__builtins__=builtins, __file__=CODE)
    if "/dev" in code or "/proc" in code:
        _name_streams()
    return vars(module)


def _name_streams() -> None:
    """Lets `/dev/stdin` and the like be opened. They are links into `/proc`, which is hidden."""
    open_file, open_descriptor, exists = io.open, os.open, os.path.exists

    def stream(path: Any) -> int | None:
        is_path = isinstance(path, (str, bytes, os.PathLike))
        return _STREAMS.get(os.fsdecode(path)) if is_path else None

    def opening_file(file: Any, *arguments: Any, **keywords: Any) -> Any:
        number = stream(file)
        return open_file(file if number is None else os.dup(number), *arguments, **keywords)

    def opening_descriptor(path: Any, *arguments: Any, **keywords: Any) -> int:
        number = stream(path)
        return open_descriptor(path, *arguments, **keywords) if number is None else os.dup(number)

    vars(builtins)["open"] = vars(io)["open"] = opening_file
    vars(os)["open"] = opening_descriptor
    vars(os.path)["exists"] = lambda path: stream(path) is not None or exists(path)  # For NumPy.


def _report(verdict: str, detail: str) -> bytes:
    return f"{verdict} {detail}".encode(errors="backslashreplace").replace(b"\0", b" ")


def _fail(report: bytes, error: BaseException | None, files: dict[str, str]) -> NoReturn:
    write(REPORT, report)
    try:  # Not `contextlib.suppress`, which a program may have patched.
        for part in tracebacks.parts(error, files):
            write(REPORT, b"\0" + part.encode(errors="backslashreplace").replace(b"\0", b" "))
    finally:
        _exit(1)
