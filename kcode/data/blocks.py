"""Packs a tokenised corpus into fixed-length blocks for causal language modelling.

The chosen documents lie end to end after one end-of-text id. Block `i` feeds ids `i·L` to
`(i + 1)·L − 1`, and predicts the id after each. So every token is predicted exactly once.

A model whose texts begin with a prefix (a BOS) has never seen a row without one. Its blocks are
that much shorter, and the prefix is put before each. A prefix is given, and never predicted:

    stream       B a b c d E B e f E
    fed          B a     B b c d     B e     B f
    predicted    a b     . c d E     e f     . E
"""

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from kcode.data.batch import Batch, Example
from kcode.data.packing import pack
from kcode.data.token_cache import TokenizedCorpus
from kcode.errors import InputError


class Stream:
    """Some documents of a corpus as one sequence, without copying them.

    Args:
        corpus: all the documents.
        chosen: `[documents]`, true for those to take. By default, all.
        order: the numbers of the chosen ones, if they are not to keep the corpus's order.
    """

    def __init__(
        self,
        corpus: TokenizedCorpus,
        chosen: np.ndarray | None = None,
        order: np.ndarray | None = None,
    ) -> None:
        self.corpus, lengths = corpus, corpus.index["tokens"]
        self.chosen = np.ones(len(lengths), bool) if chosen is None else chosen
        self.members = np.flatnonzero(self.chosen) if order is None else order
        self._ends = np.cumsum(lengths[self.members])
        self._starts = self._ends - lengths[self.members]
        self._shifts = np.cumsum(lengths)[self.members] - self._ends
        self.documents, self.tokens = len(self._ends), int(lengths[self.chosen].sum())
        self.bytes = int(corpus.index["bytes"][self.chosen].sum())

    def ids(self, start: int, stop: int) -> np.ndarray:
        """The ids from `start` up to `stop`. Index -1 holds the end-of-text id."""
        places = np.arange(start, min(stop, self.tokens)) % self.tokens
        return self.corpus.ids[places + self._shifts[self._ends.searchsorted(places, "right")]]

    def offsets(self, start: int, stop: int) -> np.ndarray:
        """The position within its document of each id from `start` up to `stop`."""
        places = np.arange(start, min(stop, self.tokens))
        return places - self._starts[self._ends.searchsorted(places, "right")]

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Each document with ids from `start` up to `stop`, and from where to where within it."""
        for place in range(
            self._ends.searchsorted(start, "right"), self._starts.searchsorted(stop)
        ):
            begin, end = int(self._starts[place]), int(self._ends[place])
            yield int(self.members[place]), max(start, begin) - begin, min(stop, end) - begin

    def predicted(self, prefix: Sequence[int]) -> int:
        """The number of tokens that blocks with this prefix predict."""
        return self.tokens - len(prefix) * self.documents

    def fingerprint(self) -> str:
        """A digest of the documents' texts, in order."""
        return hashlib.sha256(self.corpus.index["digest"][self.chosen].tobytes()).hexdigest()[:16]

    def without(self, other: Self) -> Self:
        """The documents whose text `other` does not have."""
        theirs = other.corpus.index["digest"][other.chosen]
        return type(self)(self.corpus, self.chosen & ~np.isin(self.corpus.index["digest"], theirs))


def held_out(corpus: TokenizedCorpus, tokens: float, seed: int) -> np.ndarray:
    """A mask of whole documents with about `tokens` tokens: at least one, and never all.

    A document's rank is a hash of its text, so the order of the files does not matter.
    """
    index, salt = corpus.index, seed.to_bytes(4, "little")
    ranks = np.array([hashlib.md5(salt + digest).digest() for digest in index["digest"]], "S16")
    chosen, room = np.zeros(len(index), bool), tokens
    for document in np.argsort(ranks):
        if index["tokens"][document] <= room:
            chosen[document] = True
            room -= index["tokens"][document]
        if room < 0.1 * tokens:  # Or the rest would be the very smallest files.
            break
    chosen[index["tokens"].argmin()] |= not chosen.any()
    return chosen


class Blocks:
    """Batches of `batch_size` blocks, as a pure function of the step.

    Args:
        stream: the tokens.
        block_size: the ids that a block feeds the model. The last block is padded and masked.
        batch_size: blocks in a step, over all devices.
        row_multiple: what the number of rows must divide by. Spare rows are all padding.
        seed: seeds each epoch's order and the dropout keys. None gives evaluation batches.
        drop_last: whether an epoch leaves out a last batch that is not full.
        prefix: the ids that begin each document of the stream, to begin each block too.
    """

    def __init__(
        self,
        stream: Stream,
        block_size: int,
        batch_size: int,
        row_multiple: int = 1,
        seed: int | None = None,
        drop_last: bool = False,
        prefix: Sequence[int] = (),
    ) -> None:
        if block_size <= 2 * len(prefix):  # A block could then have nothing to predict.
            raise InputError(
                f"--block-size={block_size} leaves no room beside the ids that begin a text; "
                f"use at least {2 * len(prefix) + 1}."
            )
        self._prefix, self._stride = prefix, block_size - len(prefix)
        self._stream, self._block_size, self._batch_size = stream, block_size, batch_size
        self.count, self._seed = math.ceil(stream.tokens / self._stride), seed
        whole, rest = divmod(self.count, batch_size)
        self.steps_per_epoch = max(1, whole + (rest > 0 and not drop_last))
        self._rows = row_multiple * math.ceil(min(batch_size, self.count) / row_multiple)
        self._order = functools.lru_cache(maxsize=2)(self._shuffled)

    def batch(self, step: int) -> Batch:
        epoch, index = divmod(step, self.steps_per_epoch)
        members = self._order(epoch)[index * self._batch_size :][: self._batch_size]
        examples, masks = zip(*(self._example(i, epoch) for i in members.tolist()), strict=True)
        keys = None if self._seed is None else [(self._seed, step, member) for member in members]
        batch = pack(examples, range(len(examples)), (self._rows, 0, self._block_size), keys)
        for labels, is_given in zip(batch.labels, masks, strict=False):
            labels[: len(is_given)][is_given] = -1
        return batch

    def _example(self, member: int, epoch: int) -> tuple[Example, np.ndarray]:
        """A block, and a mask of the targets that it only reads."""
        start = member * self._stride
        size, stop = len(self._prefix), start + self._stride
        offsets = self._stream.offsets(start, stop)
        # Where a document is just beginning, the block's prefix stands for the document's own.
        begin = start - offsets[0] + size if size and offsets[0] <= size else start - 1
        ids: list[int] = self._stream.ids(begin, stop).tolist()
        first, *target = list(self._prefix) + ids
        is_given = (offsets < size)[max(0, begin - start) :]
        is_given = np.pad(is_given, (len(target) - len(is_given), 0), constant_values=True)
        return Example([], first, target, offset=0), is_given

    def _shuffled(self, epoch: int) -> np.ndarray:
        if self._seed is None:
            return np.arange(self.count)
        return np.random.RandomState([self._seed, epoch]).permutation(self.count)
