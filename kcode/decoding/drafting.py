"""Guesses the next ids by finding the last few earlier in the text (prompt lookup decoding).

A draft is verified in the same pass as the id before it, so it changes no output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_MATCH = 8


class Draft(NamedTuple):
    ids: list[int]
    matched: int = 0  # How many of the ids before them are the text's last ones.


def looked_up(ids: Sequence[int], source: Sequence[int], most: int) -> Draft:
    """What follows the longest match in `source` of the end of `ids`. Of equals, the last.

    >>> ids = [5, 1, 2, 3, 9, 2, 4, 1, 2]
    >>> looked_up(ids, ids, most=3), looked_up(ids, [7, 2], most=3)
    (Draft(ids=[3, 9, 2], matched=2), Draft(ids=[], matched=0))
    """
    text = np.array([*[-1] * _LONGEST_MATCH, *source])
    ends, matched = np.arange(_LONGEST_MATCH, len(text) - 1), 0
    while matched < min(_LONGEST_MATCH, len(ids)):
        if not len(longer := ends[text[ends - matched] == ids[-1 - matched]]):
            break
        ends, matched = longer, matched + 1
    return Draft(text[ends[-1] + 1 :][:most].tolist() if matched else [], matched)
