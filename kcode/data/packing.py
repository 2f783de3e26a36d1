"""Sequence packing: chooses each step's examples and packs them into rows of one fixed shape.

There are two stages, so that the hardware cannot change what is learned. `Packer.members` picks a
step's examples from the data, the seed and the step alone. `Packer.batch` lays them out for however
many devices there are. Masks and dropout keys follow the example, so that only moves rounding.

Shuffles use `RandomState`, whose streams NumPy promises never to change: old runs resume on them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.optimize import linear_sum_assignment

from kcode.data.batch import Batch, Example, Tokens

_WINDOW = 64  # Batches are balanced against this many neighbours.
_PLANNED_STEPS = 256  # The row lengths are those that hold the first so many batches.
_MIN_ROW_TOKENS = 128  # Shorter rows save next to no attention, and leave more padding.
_ATTENTION_DOUBLES = 800  # About the row length at which attention costs as much as all else.


class Batches(Protocol):
    """A data set whose batch is a pure function of the step."""

    steps_per_epoch: int

    def batch(self, step: int) -> Batch: ...


class Packer:
    """Batches of at most `batch_size` examples, as a pure function of the step.

    Every example occurs exactly once in each epoch.

    Args:
        examples: the tokenised data.
        batch_size: examples in a step, over all devices.
        row_multiple: what the number of rows must divide by. Spare rows are all padding.
        seed: seeds the order and the dropout keys. None gives evaluation batches, without dropout.
        like: its shape is kept if that holds these batches too, so that nothing compiles again.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        row_multiple: int = 1,
        seed: int | None = None,
        like: "Packer | None" = None,
    ) -> None:
        self.examples, self.seed = examples, seed
        self.steps_per_epoch = math.ceil(len(examples) / batch_size)
        # [examples, 2]: the context's length and the target's.
        self._sizes = np.array([(len(e.context), len(e.target)) for e in examples])
        self._epoch = functools.lru_cache(maxsize=2)(self._plan_epoch)

        # Many short rows save attention, and few long ones save padding. Try a few counts, from
        # the most that leave room for the longest example.
        total = self._sizes.sum() / self.steps_per_epoch
        most = total / max(self._sizes.max(axis=0).sum(), _MIN_ROW_TOKENS) / row_multiple
        counts = {row_multiple * max(1, round(most * share)) for share in (1, 0.75, 0.5)}
        steps = self.steps_per_epoch if seed is None else _PLANNED_STEPS
        # Planned in one order for all seeds, so that they share a compiled step.
        planned = [self._members(0, step) for step in range(steps)]

        def needed(rows: int) -> np.ndarray:
            return _round_up(np.max([self._lay_out(m, rows)[1] for m in planned], axis=0))

        if like and (needed(like.rows) <= like.lengths).all():
            shapes = [(like.rows, like.lengths)]
        else:
            shapes = [(rows, needed(rows)) for rows in sorted(counts)]
        shape = min(shapes, key=lambda shape: _cost(shape[0], shape[1].sum()))
        self.rows: int = shape[0]
        self.lengths: np.ndarray = shape[1]

    def members(self, step: int) -> np.ndarray:
        """The indices of the examples of `step`, which counts from 0."""
        return self._members(self.seed or 0, step)

    def batch(self, step: int) -> Batch:
        """The packed rows of `step`."""
        members = self.members(step)
        rows, needed = self._lay_out(members, self.rows)
        lengths = self.lengths
        while (needed > lengths).any():  # Rare, and coarse, because a new shape compiles.
            lengths = _round_up(lengths * 1.2)
        return self._packed(step, members, rows, (self.rows, *lengths))

    def _packed(
        self, step: int, members: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]
    ) -> Batch:
        keys = None if self.seed is None else [(self.seed, step, member) for member in members]
        return pack([self.examples[i] for i in members], rows, shape, keys)

    def _members(self, seed: int, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.steps_per_epoch)
        members = self._epoch(seed, epoch)[index]
        return members[members >= 0]

    def _plan_epoch(self, seed: int, epoch: int) -> np.ndarray:
        """An epoch's shuffled batches: `[steps, batch_size]` indices, with -1 for padding."""
        random = np.random.RandomState([seed, epoch])
        bins = _round_robin(random.permutation(len(self._sizes)), self.steps_per_epoch)
        windows = np.array_split(bins, math.ceil(len(bins) / _WINDOW))
        bins = np.concatenate([_balance(window, self._sizes) for window in windows])
        return bins[random.permutation(len(bins))]

    def _lay_out(self, members: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each member's row, and the context and target lengths that those rows need."""
        sizes = self._sizes[members]
        order = np.argsort(-sizes.sum(axis=1), kind="stable")
        bins = _balance(_round_robin(order, count), sizes)
        rows = np.empty(len(members), int)
        rows[bins[bins >= 0]] = np.nonzero(bins >= 0)[0]
        return rows, _sizes_of(bins, sizes).sum(axis=1).max(axis=0)


class PairPacker(Packer):
    """Batches of pairs, without dropout. Pair `i` is segments `2i + 1` and `2i + 2` of one row.

    Both of a pair have the same context, which is packed once.
    """

    def __init__(
        self,
        pairs: Sequence[tuple[Example, ...]],
        batch_size: int,
        row_multiple: int = 1,
        seed: int | None = None,
        like: Packer | None = None,
    ) -> None:
        self._pairs = pairs
        joined = [Example(a.context, 0, a.target + b.target, 0) for a, b in pairs]
        super().__init__(joined, batch_size, row_multiple, seed, like)

    def _packed(
        self, step: int, members: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]
    ) -> Batch:
        examples = [one for i in members for one in self._pairs[i]]
        return pack_sharing(examples, rows.repeat(2), shape)


def pack(
    examples: Sequence[Example],
    rows: Sequence[int] | np.ndarray,
    shape: tuple[int, ...],
    keys: Sequence[tuple[int, ...]] | None = None,
) -> Batch:
    """Appends each example to its row. Example `i` becomes segment `i + 1`.

    Args:
        examples: what to pack.
        rows: each example's row.
        shape: `(rows, context_length, target_length)`.
        keys: the seed of each example's dropout keys, or None for no dropout.
    """
    count, *lengths = shape
    context, target = (
        Tokens(
            ids=np.zeros((count, length), np.int32),
            segments=np.zeros((count, length), np.int32),
            positions=np.zeros((count, length), np.int32),
            dropout_keys=None if keys is None else np.zeros((count, length), np.uint32),
        )
        for length in lengths
    )
    labels = np.zeros_like(target.ids)
    filled = np.zeros((count, 2), int)
    random = np.random.RandomState(0)  # Seeding one again is much quicker than making one.
    for index, (example, row) in enumerate(zip(examples, rows, strict=True)):
        if keys is not None:
            random.seed(keys[index])
        inputs = [example.first, *example.target][:-1]
        parts = (context, example.context, 0), (target, inputs, example.offset)
        for side, (stream, ids, offset) in enumerate(parts):
            span = row, slice(filled[row, side], filled[row, side] + len(ids))
            stream.ids[span] = ids
            stream.segments[span] = index + 1
            stream.positions[span] = offset + np.arange(len(ids))
            if stream.dropout_keys is not None:
                stream.dropout_keys[span] = random.randint(2**32, size=len(ids), dtype=np.uint32)
            filled[row, side] += len(ids)
        labels[span] = example.target
    return Batch(context, target, labels)


def pack_sharing(
    examples: Sequence[Example], rows: Sequence[int] | np.ndarray, shape: tuple[int, ...]
) -> Batch:
    """As `pack`, but a context lies in a row once, however many of the row's examples have it.

    It is segment `-1 - i`, after the first such example, and its targets' `parents` say so.
    """
    firsts: dict[tuple[int, ...], int] = {}
    places = zip(rows, examples, strict=True)
    owners = [firsts.setdefault((row, *one.context), i) for i, (row, one) in enumerate(places)]
    bare = [one if owners[i] == i else one._replace(context=[]) for i, one in enumerate(examples)]
    context, target, labels = pack(bare, rows, shape)
    parents = -1 - np.array([-1, *owners], np.int32)[target.segments]
    context = context._replace(segments=-context.segments, parents=-context.segments)
    return Batch(context, target._replace(parents=parents), labels)


def _round_robin(items: np.ndarray, bins: int) -> np.ndarray:
    """Distributes `items` in turn over `[bins, places]`, with -1 where the last round ran out."""
    return np.append(items, np.full(-len(items) % bins, -1)).reshape(-1, bins).T


def _sizes_of(bins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(bins[..., None] >= 0, sizes[bins], 0)


def _balance(bins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Evens out the bins' totals by permuting each place's items between the bins.

    With the other places fixed, the permutation with the least sum of squared totals is a linear
    assignment. Items only ever trade within a place, so the bins stay a random mixture.
    """
    if len(bins) == 1:
        return bins
    bins, held = bins.copy(), _sizes_of(bins, sizes)
    totals = held.sum(axis=1)
    for place in 2 * list(range(bins.shape[1])):
        moving = held[:, place]
        totals -= moving
        _, chosen = linear_sum_assignment(totals @ moving.T)
        bins[:, place], held[:, place] = bins[chosen, place], moving[chosen]
        totals += held[:, place]
    return bins


def _cost(rows: int, length: int) -> float:
    return rows * length * (1 + length / _ATTENTION_DOUBLES)


def _round_up(lengths: np.ndarray) -> np.ndarray:
    return 8 * np.ceil(np.maximum(lengths, 1) / 8).astype(int)
