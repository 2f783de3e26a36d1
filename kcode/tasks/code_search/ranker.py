"""How a function's similarity to a query becomes its score, in `query` and `evaluate` alike."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from kcode.errors import InputError
from kcode.tasks.code_search.bm25 import Bm25
from kcode.tasks.code_search.settings import RankingSettings

# These four were chosen on CoSQA's dev queries.
BM25_WEIGHT, _HUBNESS_WEIGHT, _NEIGHBOURS, _BANK = 0.1, 0.35, 10, 8192
_COPY = 0.999  # A cosine that only the same text has.
_AT_ONCE = 512


class Ranker(NamedTuple):
    """`hybrid` lowers the scores of hubs and matches trigrams. `plain` matches whole words."""

    name: str = "plain"
    bm25_weight: float = 0.0

    @classmethod
    def chosen(cls, settings: RankingSettings, default: str, measure: str) -> Self:
        name, weight = settings.ranker or default, settings.bm25_weight
        if name == "hybrid" and measure != "cos":
            raise InputError(f"--ranker=hybrid needs the measure cos, not {measure}; drop it.")
        return cls(name, BM25_WEIGHT * (name == "hybrid") if weight is None else weight)

    @property
    def is_hybrid(self) -> bool:
        return self.name == "hybrid"

    def corrected(self, similarities: np.ndarray, hubs: np.ndarray) -> np.ndarray:
        """Of `[…, windows]`, with each window's `hubness`."""
        return similarities - _HUBNESS_WEIGHT * hubs if self.is_hybrid else similarities

    def blended(self, dense: np.ndarray, bm25: Bm25, queries: Sequence[str]) -> np.ndarray:
        """Of `[queries, functions]`. A query's best BM25 counts as 1."""
        if not self.bm25_weight:
            return dense
        sparse = bm25.scores(queries, trigrams=self.is_hybrid)
        best = np.maximum(sparse.max(axis=1, keepdims=True), 1e-9)
        return (1 - self.bm25_weight) * dense + self.bm25_weight * sparse / best


def default_ranker(is_joint: bool, measure: str) -> str:
    """The hybrid's weights suit a Transformer's cosines."""
    return "plain" if is_joint or measure != "cos" else "hybrid"


def bank_of(count: int) -> np.ndarray:
    """Which of so many windows stand in for the queries that will come: all, or an even sample."""
    return np.linspace(0, count - 1, min(count, _BANK)).round().astype(np.int64)


def hubness(
    vectors: np.ndarray, owners: np.ndarray, bank: np.ndarray, bank_owners: np.ndarray
) -> np.ndarray:
    """`[windows]`: each one's mean cosine to its nearest in the bank, as in CSLS (Conneau et al.).

    A hub lies near to much, and so comes up for queries that it does not answer. A window's own
    function and its copies are no neighbours of it.
    """
    found, bank = np.zeros(len(vectors), np.float32), unit(bank)
    for start in range(0, len(vectors) if len(bank) else 0, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        cosines = unit(vectors[part]) @ bank.T
        cosines[(cosines > _COPY) | (owners[part, None] == bank_owners)] = -np.inf
        cosines.partition(-min(_NEIGHBOURS, len(bank)), axis=1)
        nearest = cosines[:, -_NEIGHBOURS:]
        counted = nearest > -np.inf
        found[part] = nearest.sum(axis=1, where=counted) / np.maximum(counted.sum(axis=1), 1)
    return found


def own_hubness(vectors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """With the windows themselves as the bank."""
    bank = bank_of(len(vectors))
    return hubness(vectors, owners, vectors[bank], owners[bank])


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
