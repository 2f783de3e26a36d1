"""BM25 over the words of code, and its blend with an embedder's scores."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kcode.data.functions.words import split_words

_NO_WORD = "-"  # bm25s cannot index a corpus that has no word at all.


def words_of(text: str) -> str:
    return " ".join(split_words(text))


class Bm25:
    """Lucene's form, with k₁ = 1.5 and b = 0.75."""

    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def of(cls, documents: Iterable[str]) -> Self:
        """Each document is as `words_of` gives it."""
        index, numbers = _library().BM25(), dict[str, int]()
        ids = [
            [numbers.setdefault(word, len(numbers)) for word in words.split() or [_NO_WORD]]
            for words in documents
        ]
        index.index((ids, numbers), show_progress=False)
        return cls(index)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(_library().BM25.load(folder, mmap=True, show_progress=False))

    def save(self, folder: Path) -> None:
        self._index.save(folder, show_progress=False)

    def scores(self, queries: Sequence[str]) -> np.ndarray:
        """`[queries, documents]`."""
        ids = (self._index.get_tokens_ids(split_words(query)) for query in queries)
        return np.stack([self._index.get_scores_from_ids(one) for one in ids])


def blend(dense: np.ndarray, sparse: np.ndarray, weight: float) -> np.ndarray:
    """Of scores whose last axis is the candidates. A query's best BM25 counts as 1."""
    best = np.maximum(sparse.max(axis=-1, keepdims=True), 1e-9)
    return (1 - weight) * dense + weight * sparse / best


def _library() -> Any:
    """Importing it starts JAX's devices, which must wait until they are chosen and hosts joined."""
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets its own to DEBUG.
    return bm25s
