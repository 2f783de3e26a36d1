"""Ranks an open index for one query."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kcode.errors import InputError
from kcode.metrics.similarity import similarity
from kcode.tasks.code_search.bm25 import blend
from kcode.tasks.code_search.checks import file_filter
from kcode.tasks.code_search.index_files import Index

# A hit repeats a higher one that begins with the same characters and scores about the same.
_SAME_CHARACTERS, _SAME_SCORE = 80, 0.01


class Hit(NamedTuple):
    path: str  # Relative to what was indexed.
    line: int
    name: str
    score: float
    language: str
    code: str


class Search:
    """Exact search of the files that match any of `paths`, and any of `languages`."""

    def __init__(
        self,
        index: Index,
        bm25_weight: float = 0,
        paths: Sequence[str] = (),
        languages: Sequence[str] = (),
    ) -> None:
        self._index, self._weight = index, bm25_weight
        self._bm25 = index.bm25() if bm25_weight else None
        self._windows = None  # Those that may be hits, if not all.
        if paths or languages:
            passes = file_filter(paths, languages)
            allowed = np.array([passes(file.path, file.language) for file in index.files()])
            self._windows = np.flatnonzero(allowed[index.homes][index.owners])
            if not self._windows.size:
                raise InputError(f"No function in {index.folder} passes --path and --language.")

    def hits(self, text: str, vector: np.ndarray, count: int) -> list[Hit]:
        """The best functions for a query whose vector is `[width]`, less repeats."""
        seen: set[int] = set()
        hits: list[Hit] = []
        for place, score in _descending(self._scores(text, vector), 4 * count):
            window = place if self._windows is None else self._windows[place]
            owner = int(self._index.owners[window])
            if owner not in seen:
                seen.add(owner)
                file, entry = self._index.entry(owner)
                hit = Hit(file.path, entry.line, entry.name, score, file.language, entry.code)
                if not any(_repeats(hit, higher) for higher in hits):
                    hits.append(hit)
            if len(hits) == count:
                break
        return hits

    def _scores(self, text: str, vector: np.ndarray) -> np.ndarray:
        index = self._index
        if index.header.measure == "cos":
            scores = index.vectors @ (vector / max(float(np.linalg.norm(vector)), 1e-12))
        else:
            products = index.vectors @ vector
            scores = similarity(index.header.measure, products, self._squares, vector @ vector)
        if self._bm25:
            scores = blend(scores, self._bm25.scores([text])[0][index.owners], self._weight)
        return scores if self._windows is None else scores[self._windows]

    @functools.cached_property
    def _squares(self) -> np.ndarray:
        return np.einsum("nw,nw->n", self._index.vectors, self._index.vectors)


def _descending(scores: np.ndarray, count: int) -> Iterator[tuple[int, float]]:
    """Places and scores from the highest down, with ties in order. It sorts a few at a time."""
    ceiling = np.inf
    while ceiling > -np.inf:
        floor = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
        places = np.flatnonzero(scores >= floor)
        places = places[scores[places] < ceiling]
        for place in places[np.argsort(-scores[places], kind="stable")].tolist():
            yield place, float(scores[place])
        ceiling, count = floor, 8 * count


def _repeats(hit: Hit, higher: Hit) -> bool:
    is_alike = hit.code[:_SAME_CHARACTERS] == higher.code[:_SAME_CHARACTERS]
    return is_alike and higher.score - hit.score <= _SAME_SCORE
