"""Packs a step's rollouts into arrays whose shape never changes, so that a phase compiles once.

An update takes a minibatch, and accumulates its gradient over microbatches. There is a row for each
rollout, but short ones share rows, and the microbatches that stay empty are never computed. A
prompt is computed once for all of its rollouts in a row, and in GRPO equal rollouts are computed
once.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from kcode.data.batch import Array, Batch, Example
from kcode.data.packing import pack_sharing
from kcode.models.arithmetic import device_count
from kcode.models.target import platform
from kcode.training.rl_settings import RlSettings

_SHORT_OF_THE_LIMIT = 4  # A group's distinct rollouts may take a quarter of the tokens allowed.


def usual_part_tokens() -> int:
    return 512 if platform() == "cpu" else 4096


class Rollouts(NamedTuple):
    """Every array is `[rows, minibatches, microbatches, length]`. Devices split the first axis."""

    batch: Batch
    scores: Array  # On each action, its rollout's reward (PPO) or advantage (GRPO).
    copies: Array  # On each action, how many rollouts its own stands for. 0 on padding.


@dataclasses.dataclass(frozen=True)
class Layout:
    minibatch_size: int
    minibatches: int
    microbatches: int
    rows: int
    lengths: tuple[int, int]  # Of the context and of the target.
    merges: bool  # Whether equal rollouts become one.

    @classmethod
    def planned(cls, settings: RlSettings, longest_context: int, longest_target: int) -> Self:
        size = min(settings.minibatch_size or settings.rollouts, settings.rollouts)
        minibatches, context = math.ceil(settings.rollouts / size), max(longest_context, 1)
        tokens = settings.part_tokens or usual_part_tokens()
        siblings = math.ceil(settings.group_size / minibatches)
        wanted = max(math.ceil(siblings / _SHORT_OF_THE_LIMIT), context // longest_target)
        targets = max(1, min(wanted, siblings, (tokens - context) // longest_target))
        lengths, devices = (context, targets * longest_target), device_count()
        rows = devices * min(max(1, tokens // sum(lengths)), math.ceil(size / devices))
        return cls(size, minibatches, math.ceil(size / rows), rows, lengths, settings.rl == "grpo")

    def arrange(self, examples: Sequence[Example], scores: Sequence[float]) -> Rollouts:
        """Packs the examples evenly into as few minibatches as hold them."""
        count, rows = math.ceil(len(examples) / self.minibatch_size), self.microbatches * self.rows
        copies = self._copies(examples, scores, count)
        places = np.zeros(len(examples), int)
        for minibatch in range(count):
            own = [index for index in copies if index % count == minibatch]
            places[own] = minibatch * rows + self._rows([examples[index] for index in own])
        kept, shape = list(copies), (self.minibatches * rows, *self.lengths)
        batch = pack_sharing([examples[index] for index in kept], places[kept], shape)
        each = [scores[index] for index in kept], copies.values()
        spread = (np.array([0, *x], np.float32)[batch.target.segments] for x in each)
        rollouts = Rollouts(batch, *spread)
        split = self.minibatches, self.microbatches, self.rows, -1
        return jax.tree.map(lambda x: x.reshape(split).transpose(2, 0, 1, 3), rollouts)

    def _copies(
        self, examples: Sequence[Example], scores: Sequence[float], minibatches: int
    ) -> dict[int, int]:
        """For each example that is computed, how many it stands for."""
        firsts: dict[object, int] = {}
        keys = (
            (index % minibatches, *one.context, one.first, None, *one.target, scores[index])
            for index, one in enumerate(examples)
        )
        return collections.Counter(
            firsts.setdefault(key, index) if self.merges else index
            for index, key in enumerate(keys)
        )

    def _rows(self, examples: Sequence[Example]) -> np.ndarray:
        """Each example's row, by first-fit decreasing bin packing, a context at a time."""
        sizes = np.array([(len(example.context), len(example.target)) for example in examples])
        room, rows = np.tile(self.lengths, (len(sizes), 1)), np.zeros(len(sizes), int)
        siblings = collections.defaultdict(list)
        for index in np.argsort(-(sizes / self.lengths).max(axis=1), kind="stable"):
            siblings[tuple(examples[index].context)].append(index)
        for members in siblings.values():
            needs_context = np.ones(len(sizes), int)
            for index in members:
                needs = sizes[index] * np.stack([needs_context, np.ones_like(rows)], axis=1)
                rows[index] = row = np.flatnonzero((room >= needs).all(axis=1))[0]
                room[row] -= needs[row]
                needs_context[row] = 0
        return rows
