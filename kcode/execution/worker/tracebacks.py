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


def parts(error: BaseException, sources: dict[str, str]) -> Iterator[str]:
    """The text of the exception, then that of each which led to it. `sources` is by file name.

    They come one at a time, so that a `__str__` which never returns costs only those after it.
    """
    seen: list[int] = []
    link = ""
    while id(error) not in seen and len(seen) < LINKED_EXCEPTIONS:
        seen.append(id(error))
        yield clipped(_frames(error, sources) + _ending(error, sources), ERROR_CHARACTERS) + link
        if error.__cause__ is not None:
            error, link = error.__cause__, _CAUSE
        elif error.__context__ is not None and not error.__suppress_context__:
            error, link = error.__context__, _CONTEXT


def _frames(error: BaseException, sources: dict[str, str]) -> str:
    places, counts, trace = [("", 0, "")], [0], error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if (place := (code.co_filename, trace.tb_lineno, code.co_name)) == places[-1]:
            counts[-1] += 1
        elif not code.co_filename.startswith(_WORKER):
            places.append(place)
            counts.append(1)
        trace = trace.tb_next
    texts = {place: _frame(*place, sources) for place in set(places[1:])}
    lines = ["Traceback (most recent call last):\n"] if texts else []
    for place, count in zip(places[1:], counts[1:]):  # noqa: B905
        lines.append(texts[place] * min(count, _REPEATS))
        if (more := count - _REPEATS) > 0:
            lines.append(f"  [Previous line repeated {more} more time{'s' * (more > 1)}]\n")
    return "".join(lines)


def _frame(file: str, line: int, function: str, sources: dict[str, str]) -> str:
    text = clipped(_source_line(file, line, sources).strip(), _LINE_CHARACTERS)
    return f'  File "{file}", line {line}, in {function}\n' + (f"    {text}\n" if text else "")


def _source_line(file: str, line: int | None, sources: dict[str, str]) -> str:
    lines = sources.get(file, "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines[line - 1] if line and 0 < line <= len(lines) else ""


def _ending(error: BaseException, sources: dict[str, str]) -> str:
    kind, place = type(error), ""
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    try:
        if isinstance(error, SyntaxError) and error.lineno:
            place, message = _syntax_place(error, sources), str(error.msg)
        else:
            message = str(error)
        notes = "".join(f"{note}\n" for note in vars(error).get("__notes__", ()))
    except BaseException:
        message, notes = "<exception str() failed>", ""
    return f"{place}{name}{': ' if message else ''}{message}\n{notes}"


def _syntax_place(error: SyntaxError, sources: dict[str, str]) -> str:
    file = error.filename or "<string>"
    place = f'  File "{file}", line {error.lineno}\n'
    line = _source_line(file, error.lineno, sources) or error.text or ""
    if text := line.strip():
        place += f"    {clipped(text, _LINE_CHARACTERS)}\n"
        column = (error.offset or 0) - (len(line) - len(line.lstrip()))
        if column > 0 and len(text) <= _LINE_CHARACTERS:
            place += f"    {'^':>{min(column, len(text) + 1)}}\n"
    return place
