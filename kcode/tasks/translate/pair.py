"""A program in both languages, before a direction is chosen, and what its readers share."""

import reprlib
from pathlib import Path
from typing import Any, NamedTuple

from kcode.data.limits import Budget
from kcode.environments.translation.problem import Check
from kcode.errors import InputError


class Pair(NamedTuple):
    """Programs are in the one-line form, and empty if missing. `split` is empty if not given."""

    id: str
    java: str
    python: str
    checks: tuple[Check, ...] = ()
    split: str = ""


def read_text(path: Path, most_bytes: int = 2_000_000_000) -> str:
    """A UTF-8 file's text, with \\n for \\r\\n, and for \\r where no line ends otherwise."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is over the limit of {most_bytes:,} bytes; shorten it.")
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (byte {error.object[error.start]:#04x} cannot be read); "
            "save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Give the path of a readable file."
        ) from None
    if "\0" in text[:2]:  # UTF-16 without its mark decodes, to nonsense.
        raise InputError(
            f"{path} is not UTF-8 text (it starts with a zero byte); save it as UTF-8."
        )
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def read_lines(path: Path) -> list[str]:
    """Trimmed lines. Only \\n ends one: a literal may hold a form feed or U+2028."""
    text = read_text(path)
    Budget(path).check(0, entries=text.count("\n"))
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return [line.strip() for line in lines]


def filled_length(lines: list[str]) -> int:
    """How many lines there are without the blank ones at the end."""
    return next((number for number in range(len(lines), 0, -1) if lines[number - 1]), 0)


def read_checks(tests: Any) -> tuple[Check, ...]:
    """Raises `ValueError`, to which the caller adds the place.

    >>> read_checks([["1", ["a", "b"]], {"input": 2, "output": "c"}])
    (Check(stdin='1', accepted=('a', 'b')), Check(stdin='2', accepted=('c',)))
    """
    if not isinstance(tests, list):
        raise ValueError(f"the tests are {reprlib.repr(tests)}; give a list of [input, output].")
    return tuple(map(_check, tests))


def _check(test: Any) -> Check:
    if isinstance(test, dict):
        test = {str(name).lower(): value for name, value in test.items()}
    match test:
        case [None, None, "random"]:
            return Check("", ())
        case [stdin, expected] | {"input": stdin, "output": expected}:
            sides = [stdin, *(expected if isinstance(expected, list) else [expected])]
            if all(type(side) in (str, int, float) for side in sides):
                texts = [str(side).replace("\r\n", "\n") for side in sides]
                return Check(texts[0], tuple(texts[1:]))
    raise ValueError(
        f"the test {reprlib.repr(test)} is not the text of standard input and output; "
        'give [input, output] or {"input": ..., "output": ...}.'
    )
