"""Packs a step's rollouts into arrays whose shape never changes, so that a phase compiles once.

An update takes a minibatch, and accumulates its gradient over microbatches. There is a row for each
rollout, but short ones share rows, and the microbatches that stay empty are never computed.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from kcode.data.batch import Array, Batch, Example
from kcode.data.packing import pack
from kcode.models.arithmetic import device_count
from kcode.training.rl_settings import RlSettings


class Rollouts(NamedTuple):
    """Every array is `[rows, minibatches, microbatches, length]`. Devices split the first axis."""

    batch: Batch
    scores: Array  # On each action, its rollout's reward (PPO) or advantage (GRPO).


@dataclasses.dataclass(frozen=True)
class Layout:
    minibatch_size: int
    minibatches: int
    microbatches: int
    rows: int
    lengths: tuple[int, int]  # Of the context and of the target.

    @classmethod
    def planned(cls, settings: RlSettings, longest_context: int, longest_target: int) -> Self:
        size = min(settings.minibatch_size or settings.rollouts, settings.rollouts)
        lengths = max(longest_context, 1), longest_target
        tokens = settings.part_tokens or (512 if jax.default_backend() == "cpu" else 4096)
        devices = device_count()
        rows = devices * min(max(1, tokens // sum(lengths)), math.ceil(size / devices))
        return cls(size, math.ceil(settings.rollouts / size), math.ceil(size / rows), rows, lengths)

    def arrange(self, examples: Sequence[Example], scores: Sequence[float]) -> Rollouts:
        """Packs the examples evenly into as few minibatches as hold them."""
        count, rows = math.ceil(len(examples) / self.minibatch_size), self.microbatches * self.rows
        places = np.zeros(len(examples), int)
        for minibatch in range(count):
            places[minibatch::count] = minibatch * rows + self._rows(examples[minibatch::count])
        batch = pack(examples, places, (self.minibatches * rows, *self.lengths))
        rollouts = Rollouts(batch, np.array([0, *scores], np.float32)[batch.target.segments])
        shape = self.minibatches, self.microbatches, self.rows, -1
        return jax.tree.map(lambda x: x.reshape(shape).transpose(2, 0, 1, 3), rollouts)

    def _rows(self, examples: Sequence[Example]) -> np.ndarray:
        """Each example's row, by first-fit decreasing bin packing."""
        sizes = np.array([(len(example.context), len(example.target)) for example in examples])
        room, rows = np.tile(self.lengths, (len(sizes), 1)), np.zeros(len(sizes), int)
        for index in np.argsort(-(sizes / self.lengths).max(axis=1), kind="stable"):
            rows[index] = np.flatnonzero((room >= sizes[index]).all(axis=1))[0]
            room[rows[index]] -= sizes[index]
        return rows
