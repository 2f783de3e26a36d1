"""Ranks an open index for one query, with the changes since it was made."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kcode.errors import InputError
from kcode.metrics.similarity import similarity
from kcode.tasks.code_search.bm25 import Bm25, Postings
from kcode.tasks.code_search.changes import Changes
from kcode.tasks.code_search.checks import file_filter
from kcode.tasks.code_search.index_files import Index
from kcode.tasks.code_search.ranker import Ranker, bank_of, hubness, unit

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
    """Exact search of the files that match any of `paths`, and any of `languages`.

    The changes' files, functions and windows are numbered on from the index's.
    """

    def __init__(
        self,
        index: Index,
        changes: Changes,
        ranker: Ranker,
        paths: Sequence[str] = (),
        languages: Sequence[str] = (),
    ) -> None:
        self._index, self._changes, self._ranker = index, changes, ranker
        self._files = [*index.files, *changes.files]
        added = np.array([len(index.files) + entry.file for entry in changes.entries], np.int32)
        self._homes = np.concatenate([index.homes, added])
        self._added = np.concatenate([index.vectors[:0], *changes.vectors])
        owners = np.arange(len(index), len(self._homes)).repeat([*map(len, changes.vectors)])
        self._owners = np.concatenate([index.owners, owners])

        allowed = np.ones(len(self._files), bool)
        allowed[changes.stale] = False
        present = allowed[self._homes]
        self._hubs = self._hubness(present) if ranker.is_hybrid else None
        self._bm25 = None
        if ranker.bm25_weight:
            parts = index.postings(), Postings.of(entry.words for entry in changes.entries)
            self._bm25 = Bm25(parts, present)
        if paths or languages:
            passes = file_filter(paths, languages)
            allowed &= [passes(file.path, file.language) for file in self._files]
        self._functions = np.flatnonzero(allowed[self._homes])  # Those that may be hits.
        if (paths or languages) and not self._functions.size:
            raise InputError(f"No function in {index.folder} passes --path and --language.")

    def hits(self, text: str, vector: np.ndarray, count: int) -> list[Hit]:
        """The best functions for a query whose vector is `[width]`, less repeats."""
        hits: list[Hit] = []
        for place, score in _descending(self._scores(text, vector)[self._functions], 4 * count):
            number = int(self._functions[place])
            past = number - len(self._index)
            entry = self._index.entry(number) if past < 0 else self._changes.entries[past]
            file = self._files[self._homes[number]]
            hit = Hit(file.path, entry.line, entry.name, score, file.language, entry.code)
            if not any(_repeats(hit, higher) for higher in hits):
                hits.append(hit)
            if len(hits) == count:
                break
        return hits

    def _scores(self, text: str, vector: np.ndarray) -> np.ndarray:
        """`[functions]`. Each scores as its best window does."""
        parts = self._index.vectors, self._added
        if (measure := self._index.header.measure) == "cos":
            windows = np.concatenate([part @ unit(vector) for part in parts])
        else:
            products = np.concatenate([part @ vector for part in parts])
            squares = np.concatenate([np.einsum("nw,nw->n", part, part) for part in parts])
            windows = similarity(measure, products, squares, vector @ vector)
        if self._hubs is not None:
            windows = self._ranker.corrected(windows, self._hubs)
        scores = np.full(len(self._homes), -np.inf, windows.dtype)
        np.maximum.at(scores, self._owners, windows)
        return self._ranker.blended(scores[None], self._bm25, [text])[0] if self._bm25 else scores

    def _hubness(self, present: np.ndarray) -> np.ndarray:
        """`[windows]`. The index's own keep what they have until it is made again."""
        index, count = self._index, len(self._index.owners)
        if index.hubs is None:
            raise InputError(f"{index.folder} is too old for --ranker=hybrid. Run `index` again.")
        if not len(self._added):
            return index.hubs
        windows = np.flatnonzero(present[self._owners])
        bank = windows[bank_of(len(windows))]
        vectors = index.vectors[bank[bank < count]], self._added[bank[bank >= count] - count]
        added = self._added, self._owners[count:]
        hubs = hubness(*added, np.concatenate(vectors), self._owners[bank])
        return np.concatenate([index.hubs, hubs])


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
