"""Whether a prompt gives a check's answer away, in the test's own words or as an example."""

import re
from collections.abc import Collection

from kcode.execution.program import Case

_WORD = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]\w*")
_LITERAL = re.compile(
    r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|(?<![\w.])-?\d+(?:\.\d+)?|\b(?:true|false|none)\b"""
)
# A message, and before it a tolerance.
_TRAILER = re.compile(r"""(?:<=? *[\d.e-]+ *)?(?:, *f?(["'])(?:(?!\1).)*+\1)? *\Z""")
_MOST_BETWEEN = 4  # Words, such as "should return", between two literals of an example.


class Shown:
    """A prompt's examples.

    Args:
        names: the functions that the tests call.

    >>> shown = Shown("Halves: half(4) should return 2.", ["half"])
    >>> shown.has("assert candidate(4) == 2"), shown.has("assert candidate(2) == 1")
    (True, False)
    """

    def __init__(self, prompt: str, names: Collection[str]) -> None:
        self._words, names = _words(prompt), {"candidate", *map(str.lower, names)}
        self._calls = [place + 1 for place, word in enumerate(self._words) if word in names]

    def has(self, source: str) -> bool:
        """Whether an assert's literals follow the function's name somewhere, in their order."""
        literals = _words(" ".join(_LITERAL.findall(_TRAILER.sub("", source.lower()))))
        return bool(literals) and any(self._follow(start, literals) for start in self._calls)

    def has_case(self, case: Case) -> bool:
        """Whether an input stands somewhere with its output after it."""
        given, wanted = _words(case.stdin), _words(case.expected)
        starts = (
            place + len(given)
            for place, word in enumerate(self._words)
            if given[:1] == [word] and self._words[place : place + len(given)] == given
        )
        return bool(wanted) and any(self._follow(start, wanted) for start in starts)

    def _follow(self, place: int, literals: list[str]) -> bool:
        for literal in literals:
            near = self._words[place : place + _MOST_BETWEEN + 1]
            if literal not in near:
                return False
            between = near[: near.index(literal)]
            if not all(map(str.isidentifier, between)):  # Another number is another example.
                return False
            place += len(between) + 1
        return True


def _words(text: str) -> list[str]:
    return [word.removesuffix(".0") for word in _WORD.findall(text.lower())]
