"""Finds the pairs that are most easily taken for each pair."""

from collections.abc import Sequence

import numpy as np

from kcode.data.functions.function import Function
from kcode.errors import InputError
from kcode.metrics.similarity import similarities
from kcode.models.embedder import Embedder
from kcode.tasks.code_search.bm25 import Bm25, words_of
from kcode.tasks.code_search.scoring import code_vectors
from kcode.tasks.code_search.settings import LossSettings

MOST_PAIRS = 500_000  # Each is compared with all.
_CHOICE = 4  # A step draws its negatives from so many times as many.
_AT_ONCE = 64


def hard_negatives(
    model: Embedder, pairs: Sequence[Function], loss: LossSettings
) -> np.ndarray | None:
    """`[pairs, n]`: the other pairs whose code ranks highest for each one's description.

    They follow from the data and the starting model alone, so a resumed run finds them again.
    Every description is scored against every code, so the time is quadratic in the pairs.
    """
    if not loss.hard_negatives:
        return None
    if not loss.hard_negatives < len(pairs) <= MOST_PAIRS:
        raise InputError(
            f"--hard-negatives={loss.hard_negatives} needs from {loss.hard_negatives + 1} to "
            f"{MOST_PAIRS:,} training pairs, and there are {len(pairs):,}; drop it."
        )
    pairs, count = list(pairs), min(_CHOICE * loss.hard_negatives, len(pairs) - 1)
    texts = [pair.description for pair in pairs]
    if loss.miner == "bm25":
        bm25 = Bm25.of(words_of(pair.code) for pair in pairs)
    else:
        codes = code_vectors(model, pairs, whole=False)[0]
        queries = model.vectors(model.queries(texts), is_code=False)
    kinds = [
        np.unique(list(map(hash, side)), return_inverse=True)[1]
        for side in (texts, (p.code for p in pairs))
    ]
    found = np.empty((len(pairs), count), np.int64)
    for start in range(0, len(pairs), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        if loss.miner == "bm25":
            scores = bm25.scores(texts[part])
        else:
            scores = similarities(model.measure, queries[part], codes)
        scores[np.logical_or(*(kind[part, None] == kind for kind in kinds))] = -np.inf
        found[part] = [highest(row, count) for row in scores]
    return found


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest, in order, without sorting the rest. Ties go by place.

    >>> highest(np.array([1.0, 3.0, 1.0, 2.0]), 3).tolist()
    [1, 3, 0]
    """
    costs = -scores
    near = np.flatnonzero(~(costs > np.partition(costs, count - 1)[count - 1]))
    return near[np.argsort(costs[near], kind="stable")[:count]]
