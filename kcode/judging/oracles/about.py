"""An expected value that was stored as JSON, which has no tuples and rounds its decimals."""

from __future__ import annotations

TOLERANCE = 1e-6  # As for printed output.


class About:
    """Equal to an answer that agrees with any of `accepted`.

    >>> ({1: 0.1 + 0.2}, 3) == About([{"1": 0.3}, 3]), 10**20 + 1 == About(10**20)
    (True, False)
    """

    __array_ufunc__ = None  # An array then leaves the comparison to this class.

    def __init__(self, *accepted: object) -> None:
        self._accepted = accepted

    def __eq__(self, answer: object) -> bool:
        return any(_agrees(answer, expected) for expected in self._accepted)

    def __repr__(self) -> str:
        return repr(self._accepted[0])


def _agrees(answer: object, expected: object) -> bool:
    if type(answer).__module__ == "numpy":
        answer = answer.tolist()  # type: ignore[attr-defined]
    if isinstance(expected, float) and isinstance(answer, (int, float)):
        margin = TOLERANCE * max(1, abs(expected))
        return expected == answer or expected - margin <= answer <= expected + margin
    if isinstance(expected, (list, tuple)) and isinstance(answer, (list, tuple)):
        items = [*answer]  # A subclass may have fewer than its length says.
        return len(items) == len(expected) and all(map(_agrees, items, expected))
    if isinstance(expected, dict) and isinstance(answer, dict):
        answer = dict(answer.items())
        keys = [key if key in expected else str(key) for key in answer]
        if len(keys) != len(expected) or set(keys) != set(expected):
            return False
        return all(map(_agrees, answer.values(), map(expected.get, keys)))
    return bool(expected == answer)
