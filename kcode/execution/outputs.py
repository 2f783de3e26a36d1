"""Where what a program printed first leaves what it should have printed."""

import itertools
import math
import re

TOLERANCE = 1e-6  # Of a decimal number: absolute, or relative to it, whichever is more.

_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_DECIMAL = re.compile(r"\.|[eE][-+]")  # A bare `1e5` is more likely hexadecimal.
_SPACE = re.compile(r"(\s+)")


def first_difference(output: str, expected: str, tolerance: float = TOLERANCE) -> str | None:
    r"""Describes the first line that differs, ignoring trailing white space and blank lines.

    A word that is expected with a decimal point or a signed exponent may be any number within
    `tolerance` of it. All else compares as text, and so do integers.

    >>> first_difference("1 \r\n0.6666667\n\n", "1\n0.666666666667")
    >>> first_difference("1\n3\n", "1\n2")
    "line 2 is '3', expected '2'"
    """
    for number, (got, wanted) in enumerate(itertools.zip_longest(*map(_lines, (output, expected)))):
        if got != wanted and not (tolerance and got and wanted and _close(got, wanted, tolerance)):
            found = "missing" if got is None else _quoted(got)
            right = "no more output" if wanted is None else _quoted(wanted)
            return f"line {number + 1} is {found}, expected {right}"
    return None


def _close(line: str, expected: str, tolerance: float) -> bool:
    def agree(got: str, wanted: str) -> bool:
        if not (_DECIMAL.search(wanted) and _NUMBER.fullmatch(wanted) and _NUMBER.fullmatch(got)):
            return False
        value = float(wanted)
        return math.isfinite(value) and abs(float(got) - value) <= tolerance * max(1, abs(value))

    pairs = itertools.zip_longest(_SPACE.split(line), _SPACE.split(expected), fillvalue="")
    return all(got == wanted or agree(got, wanted) for got, wanted in pairs)


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")] if text.strip() else []


def _quoted(line: str) -> str:
    return repr(line if len(line) <= 60 else line[:57] + "...")
