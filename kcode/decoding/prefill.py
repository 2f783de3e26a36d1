"""Prefills prompts in packed rows, and hands each one's KV cache to its samples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from kcode.data.batch import Example
from kcode.data.packing import pack
from kcode.decoding.loop import Loop, Weights
from kcode.models.arithmetic import device_count
from kcode.models.generator import State
from kcode.models.pages import widened
from kcode.models.target import platform

_SHORT_ROW = 192  # Up to here, a row twice as long saves more padding than it adds attention.


class Job(NamedTuple):
    """One sample of one request. It takes a row, or a row for each beam."""

    request: int
    sample: int


def prefilled(loop: Loop, weights: Weights, ids: list[int], room: int) -> State:
    """A causal model's state of one row, which holds `ids`."""
    context = pack([Example(ids, 0, [], len(ids))], [0], (1, room, 0)).context
    return jax.tree.map(widened, loop.prefill(weights, loop.empty_state(1, room, 0), context))


def prefill_shape(slots: int, samples: int, length: int) -> tuple[int, tuple[int, int]]:
    """The most prompts that are prefilled together, and the shape that they are packed into."""
    devices, prompts = device_count(), math.ceil(slots / samples)
    rows = devices * math.ceil(max(prompts / 2, min(prompts, 4)) / devices)
    joined = 2 if rows >= 4 * devices and length <= _SHORT_ROW else 1
    return rows, (devices * math.ceil(rows / 4 / joined / devices), joined * length)


class PrefillQueue:
    """The jobs that have no row yet. The next few are prefilled, in a KV cache of their own."""

    def __init__(
        self,
        loop: Loop,
        weights: Weights,
        prefix: State,
        examples: Sequence[Example],
        samples: int,
        slots: int,
        length: int,
    ) -> None:
        self._loop, self._weights, self._prefix = loop, weights, prefix
        self._examples, self._samples = examples, samples
        self._rows, self._shape = prefill_shape(slots, samples, length)
        # A move costs a CPU as much for a row that it skips, and an accelerator more for the call.
        self._at_once = device_count() if platform() == "cpu" else self._rows
        self._state = loop.empty_state(self._rows, length, 0)
        self._groups = self._packed_groups()
        self._ready: list[tuple[Job, int]] = []

    def fill(self, state: State, slots: list[int], beams: int) -> tuple[State, dict[int, Job]]:
        """Moves jobs into as many of `slots` as there are jobs for."""
        started: dict[int, Job] = {}
        while slots and (self._ready or self._prefill_next()):
            count = min(len(slots), len(self._ready), self._at_once)
            sources, targets = np.zeros((2, self._at_once, beams), np.int32)
            targets[count:] = np.iinfo(np.int32).max
            for index in range(count):
                slot = slots.pop()
                started[slot], sources[index] = self._ready.pop(0)
                targets[index] = slot * beams + np.arange(beams)
            state = self._loop.move(state, self._state, sources.ravel(), targets.ravel())
        return state, started

    def _prefill_next(self) -> bool:
        group = next(self._groups, None)
        if group is None:
            return False
        examples = [self._examples[request] for request in group]
        context = pack(examples, list(group.values()), (*self._shape, 0)).context
        self._state = self._loop.prefill(self._weights, self._state, context, self._prefix)
        self._ready = [
            (Job(request, sample), row)
            for row, request in enumerate(group)
            for sample in range(self._samples)
        ]
        return True

    def _packed_groups(self) -> Iterator[dict[int, int]]:
        """The requests of each prefill, each with the packed row that it lies in."""
        coming, left = iter(range(len(self._examples))), list[int]()
        while left := [*left, *itertools.islice(coming, 4 * self._rows - len(left))]:
            group: dict[int, int] = {}
            room = np.full(self._shape[0], self._shape[1])
            for request in left:
                size, row = len(self._examples[request].context), int(room.argmax())
                if size <= room[row] and len(group) < self._rows:
                    group[request] = row
                    room[row] -= size
            left = [request for request in left if request not in group]
            yield group
