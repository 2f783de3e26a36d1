"""BM25 over the words of code, or over their letter trigrams, in NumPy alone.

The libraries for it import JAX or SciPy, which a query would wait for, and fix their weights when
they index, so that no function could be added or hidden afterwards.
"""

import array
import collections
import functools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kcode.data.functions.words import split_words

_K1, _B = 1.5, 0.75
# Their trigrams would match inside other words, and say nothing of which function is wanted.
_FILLERS = frozenset(
    """
    a an and are as at be by can do for from how i in is it of on or that the this to was with
    python java javascript typescript golang rust
    """.split()  # noqa: SIM905
)


def words_of(text: str) -> str:
    return " ".join(split_words(text))


class Postings(NamedTuple):
    """Which documents hold each word, and how often."""

    spelling: np.ndarray  # The UTF-8 of all words, as `<one><two>`.
    places: np.ndarray  # [words]: where each begins in that.
    starts: np.ndarray  # [words + 1]: where its run begins in the next two.
    documents: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray  # [documents, 2]: in words, at least 1, and in trigrams.

    @classmethod
    def of(cls, documents: Iterable[str]) -> Self:
        """Each document is as `words_of` gives it."""
        numbers, rows, lengths = dict[str, int](), array.array("i"), array.array("i")
        for document, text in enumerate(documents):
            words = text.split()
            lengths.extend((len(words) or 1, sum(map(len, words))))
            for word, count in collections.Counter(words).items():
                rows.extend((numbers.setdefault(word, len(numbers)), document, count))
        ids, holders, counts = np.array(rows).reshape(-1, 3).T
        order = np.argsort(ids, kind="stable")
        spelling = np.frombuffer("".join(f"<{word}>" for word in numbers).encode(), np.uint8)
        places = np.flatnonzero(spelling == ord("<"))
        starts = ids[order].searchsorted(np.arange(len(numbers) + 1))
        sizes = np.array(lengths).reshape(-1, 2)
        return cls(spelling, places, starts, holders[order], counts[order], sizes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(np.asarray(np.load(folder / f"{n}.npy", mmap_mode="r")) for n in cls._fields))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name, values in self._asdict().items():
            np.save(folder / f"{name}.npy", values)

    def frequencies(self, term: str) -> np.ndarray:
        """`[documents]`: how often each has `term` within a `<word>`."""
        found = [
            match.start() for match in re.finditer(re.escape(term.encode()), self.spelling.data)
        ]
        words = self.places.searchsorted(found, side="right") - 1
        sizes = self.starts[words + 1] - self.starts[words]
        runs = np.arange(sizes.sum()) + (self.starts[words] - sizes.cumsum() + sizes).repeat(sizes)
        return np.bincount(self.documents[runs], self.counts[runs], len(self.lengths))


class Bm25:
    """Lucene's form, with k₁ = 1.5 and b = 0.75, over the documents of `parts` end to end.

    Those that are not `present` count for nothing, and score 0.
    """

    def __init__(self, parts: Sequence[Postings], present: np.ndarray | None = None) -> None:
        self._parts, lengths = parts, np.concatenate([part.lengths for part in parts])
        self._present = np.ones(len(lengths), bool) if present is None else present
        self._count = int(self._present.sum())
        means = np.maximum(lengths[self._present].sum(axis=0), 1) / max(self._count, 1)
        self._damping = _K1 * (1 - _B + _B * lengths / means)
        self._weights = functools.cache(self._weights_of)  # It can grow no larger than the text.

    @classmethod
    def of(cls, documents: Iterable[str]) -> Self:
        return cls([Postings.of(documents)])

    def scores(self, queries: Sequence[str], trigrams: bool = False) -> np.ndarray:
        """`[queries, documents]`. By `trigrams`, "directories" matches `dir` and `mkdirs` too."""
        scores = np.zeros((len(queries), len(self._present)), np.float32)
        for row, query in zip(scores, queries, strict=True):
            for term in terms_of(query, trigrams):
                holders, weights = self._weights(term, trigrams)
                row[holders] += weights
        return scores

    def _weights_of(self, term: str, is_trigram: bool) -> tuple[np.ndarray, np.ndarray]:
        counts = np.concatenate([part.frequencies(term) for part in self._parts])
        holders = np.flatnonzero((counts > 0) & self._present)
        rarity = math.log(1 + (self._count - len(holders) + 0.5) / (len(holders) + 0.5))
        counts = counts[holders]
        shares = counts / (counts + self._damping[holders, int(is_trigram)])
        # The rounding decides near ties, and so which hard negatives a resumed run gets.
        return holders, (np.float32(rarity) * shares).astype(np.float32)


def terms_of(query: str, trigrams: bool) -> list[str]:
    """
    >>> terms_of("a File", trigrams=False), terms_of("a File", trigrams=True)
    (['<a>', '<file>'], ['<fi', 'fil', 'ile', 'le>'])
    """
    words = [f"<{word}>" for word in split_words(query) if not (trigrams and word in _FILLERS)]
    return [word[i : i + 3] for word in words for i in range(len(word) - 2)] if trigrams else words
