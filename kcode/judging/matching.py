"""Whether what a program printed is one of the outputs that are right."""

import re
import string
from collections.abc import Sequence

from kcode.execution.outputs import first_difference

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def strict_mismatch(output: str, accepted: Sequence[str]) -> str | None:
    r"""None if `output` is accepted, trailing white space aside; else where it leaves the first.

    >>> strict_mismatch("2 \n", ["1", "2"])
    >>> strict_mismatch("2.0\n", ["1", "2"])
    "line 1 is '2.0', expected '1'"
    """
    mismatches = [first_difference(output, expected, tolerance=0) for expected in accepted]
    return mismatches[0] if all(mismatches) else None


def lax_match(output: str, accepted: Sequence[str]) -> bool:
    """The rule of CoTran (arXiv 2306.06755), which is here only to compare with its figures.

    White space, case and punctuation are ignored, and numbers are rounded to one decimal place.
    So it takes some wrong answers for right:

    >>> lax_match("-5", ["5"]), lax_match("0.51", ["0.54"]), lax_match("***", ["#"])
    (True, True, True)
    """
    return any(_alike(output.replace("\0", ""), text.replace("\0", "")) for text in accepted)


def _alike(output: str, expected: str) -> bool:
    if _squeezed(output) == _squeezed(expected):
        return bool(output.strip())
    return _blurred(output) == _blurred(expected)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _blurred(text: str) -> str:
    rounded = _NUMBER.sub(lambda number: f"{float(number[0]):.1f}", text)
    return _squeezed(rounded).translate(_NO_PUNCTUATION).lower()
