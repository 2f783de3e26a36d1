"""How alike two texts are, by the edits that turn one into the other."""

from rapidfuzz.distance import Levenshtein


def edit_similarity(one: str, other: str) -> float:
    """One less the Levenshtein distance over the longer length, in characters.

    >>> round(edit_similarity("kitten", "sitting"), 3)
    0.571
    """
    return Levenshtein.normalized_similarity(one, other)
