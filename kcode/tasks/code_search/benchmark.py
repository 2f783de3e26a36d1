"""Queries with their right answers, and the fixed pools in which they are ranked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kcode.data.functions.function import Function


class Pool(NamedTuple):
    queries: list[str]
    answers: np.ndarray  # [queries]: places in `candidates`.
    candidates: np.ndarray  # [size]: places in the benchmark's `codes`.


class Benchmark(NamedTuple):
    """Without `queries`, each of the `codes` is the answer to its own description."""

    codes: Sequence[Function]
    queries: Sequence[tuple[str, int]] | None = None
    usual_pool: int = 1000

    def pools(self, size: int, limit: int | None, seed: int) -> Iterator[Pool]:
        """All have the same size, and each of the first `limit` queries is in one of them.

        The answers are shuffled and cut into pools. Other codes fill the last, and after them
        those of the first.
        """
        count = len(self.codes if self.queries is None else self.queries)
        queries = [
            (self.codes[i].description, i) if self.queries is None else self.queries[i]
            for i in range(min(count, limit or count))
        ]
        answers = np.array([answer for _, answer in queries])
        order = np.random.RandomState(seed).permutation(len(self.codes))
        order = order[np.argsort(~np.isin(order, answers), kind="stable")]
        size = min(size, len(order))
        homes, places = np.divmod(np.argsort(order)[answers], size)
        by_pool = np.split(np.argsort(homes, kind="stable"), np.bincount(homes).cumsum()[:-1])
        for pool, members in enumerate(by_pool):
            candidates = order.take(range(pool * size, (pool + 1) * size), mode="wrap")
            yield Pool([queries[i][0] for i in members], places[members], candidates)
