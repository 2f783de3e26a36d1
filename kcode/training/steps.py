"""A phase's batches, as the data set that Keras' `fit` reads."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import keras

from kcode.training.devices.mesh import local_rows
from kcode.training.phases import Phase, Progress


class Steps(keras.utils.PyDataset):
    """The next `count` batches of a phase. What it collects to be logged goes into `notes`.

    On an accelerator, a thread packs each batch during the step before it. Keras' own look-ahead
    packs between two steps, while the device waits.
    """

    def __init__(self, phase: Phase, progress: Progress, count: int, notes: dict[str, Any]) -> None:
        super().__init__()
        self._phase, self._progress, self._count, self._notes = phase, progress, count, notes
        self._thread = ThreadPoolExecutor(1) if _packs_ahead() and not phase.collect else None
        self._coming: dict[int, Future[Any]] = {}
        self._first = -1
        self.on_epoch_begin()

    def on_epoch_begin(self) -> None:
        if self._first != self._progress.phase_step:  # Keras begins the first epoch twice.
            self._first = self._progress.phase_step
            if self._phase.collect:
                self._notes.clear()
                self._notes.update(self._phase.collect(self._first))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Any]:
        step = self._first + index
        if self._thread is None:
            return (local_rows(self._phase.batch(step)),)
        self._coming = {
            one: self._coming.get(one) or self._thread.submit(self._phase.batch, one)
            for one in range(step, max(step + 1, min(step + 2, self._phase.steps)))
        }
        return (local_rows(self._coming[step].result()),)


def _packs_ahead() -> bool:
    return jax.default_backend() != "cpu"  # There, a step needs every core.
