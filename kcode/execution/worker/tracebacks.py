"""Words an exception as Python prints it, less the marks under a frame's line.

The `traceback` module would make every fork dearer, and relies on much that a program can patch.
"""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterator

from .limits import ERROR_CHARACTERS, LINKED_EXCEPTIONS
from .text import clipped

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_WORKER = os.path.dirname(__file__) + os.sep
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"
_REPEATS = 3  # As many of one frame in a row as Python prints.
_LINE_CHARACTERS = 500


Place = tuple[str, int, str, int]
"""A frame's file, line and function, and how many times in a row it occurs."""


def parts(error: BaseException | None, sources: dict[str, str], skip: int = 0) -> Iterator[str]:
    """The text of the exception, then that of each which led to it. `sources` is by file name.

    They come one at a time, so that a `__str__` which never returns costs only those after it.
    """
    seen: list[int] = []
    link = ""
    while error is not None and id(error) not in seen and len(seen) < LINKED_EXCEPTIONS:
        seen.append(id(error))
        if len(seen) > skip:
            text = _frames(error, sources) + _ending(error, sources)
            yield clipped(text, ERROR_CHARACTERS) + link
        if error.__cause__ is not None:
            error, link = error.__cause__, _CAUSE
        elif error.__context__ is not None and not error.__suppress_context__:
            error, link = error.__context__, _CONTEXT


def places(error: BaseException) -> list[Place]:
    """Its frames, outermost first, with any in the other process and none of the worker's."""
    found: list[Place] = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        place = (code.co_filename, trace.tb_lineno or 0, code.co_name)
        if found and place == found[-1][:3]:
            found[-1] = (*place, found[-1][3] + 1)
        elif not code.co_filename.startswith(_WORKER) and not _is_runner(code.co_filename):
            found.append((*place, 1))
        trace = trace.tb_next
    return [*found, *vars(error).get("_kcode_frames", ())]


def message(error: BaseException) -> str:
    """`str(error)`, if that works."""
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def _is_runner(file: str) -> bool:
    return "/_pytest/" in file or "/pluggy/" in file or file.endswith("/unittest/case.py")


def _frames(error: BaseException, sources: dict[str, str]) -> str:
    found = places(error)
    texts = {place[:3]: "" for place in found}
    texts = {place: _frame(*place, sources) for place in texts}
    lines = ["Traceback (most recent call last):\n"] if texts else []
    for file, line, function, count in found:
        lines.append(texts[file, line, function] * min(count, _REPEATS))
        if (more := count - _REPEATS) > 0:
            lines.append(f"  [Previous line repeated {more} more time{'s' * (more > 1)}]\n")
    return "".join(lines)


def _frame(file: str, line: int, function: str, sources: dict[str, str]) -> str:
    text = clipped(source_line(file, line, sources).strip(), _LINE_CHARACTERS)
    return f'  File "{file}", line {line}, in {function}\n' + (f"    {text}\n" if text else "")


def source_line(file: str, line: int | None, sources: dict[str, str]) -> str:
    """Empty if there is none."""
    lines = sources.get(file, "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines[line - 1] if line and 0 < line <= len(lines) else ""


def _ending(error: BaseException, sources: dict[str, str]) -> str:
    kind, place = type(error), ""
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    try:
        if isinstance(error, SyntaxError) and error.lineno:
            place, text = _syntax_place(error, sources), str(error.msg)
        else:
            text = str(error)
        notes = "".join(f"{note}\n" for note in vars(error).get("__notes__", ()))
    except BaseException:
        text, notes = "<exception str() failed>", ""
    return f"{place}{name}{': ' if text else ''}{text}\n{notes}"


def _syntax_place(error: SyntaxError, sources: dict[str, str]) -> str:
    file = error.filename or "<string>"
    place = f'  File "{file}", line {error.lineno}\n'
    line = source_line(file, error.lineno, sources) or error.text or ""
    if text := line.strip():
        place += f"    {clipped(text, _LINE_CHARACTERS)}\n"
        column = (error.offset or 0) - (len(line) - len(line.lstrip()))
        if column > 0 and len(text) <= _LINE_CHARACTERS:
            place += f"    {'^':>{min(column, len(text) + 1)}}\n"
    return place
