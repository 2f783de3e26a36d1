"""Shows a run to the user's Keras callbacks as one `fit` of the model itself.

In truth it is a `fit` of an objective for each phase, and in reinforcement learning Keras' epoch
is one step. Here an epoch is the steps up to a validation, and they are counted through the phases.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from kcode.call import current_call
from kcode.training.phases import Phase


class Callbacks:
    def __init__(self, model: keras.Model, phases: Sequence[Phase]) -> None:
        self._model, self._phases, own = model, phases, list(current_call().callbacks)
        self._epochs = [math.ceil(phase.steps / phase.epoch_steps) for phase in phases]
        steps = min(phases[0].steps, phases[0].epoch_steps)
        sizes = {"epochs": sum(self._epochs), "steps": steps, "verbose": 0}
        self._list = keras.callbacks.CallbackList(own, model=model, **sizes)
        self._epoch, self._batch, self._last = -1, 0, dict[str, float]()
        self._objective: Any = None
        model.stop_training = False

    @property
    def ask_to_stop(self) -> bool:
        return bool(self._model.stop_training)

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        self._list.on_train_begin()
        yield
        self._list.on_train_end(self._last)

    @contextlib.contextmanager
    def fitting(self, objective: keras.Model) -> Iterator[None]:
        """Lends the model the phase's optimizer, where callbacks look for the learning rate."""
        self._objective = objective
        object.__setattr__(self._model, "optimizer", objective.optimizer)
        try:
            yield
        finally:
            self._objective = None
            object.__delattr__(self._model, "optimizer")

    def before_step(self, phase: int, phase_step: int) -> None:
        epoch, self._batch = divmod(phase_step, self._phases[phase].epoch_steps)
        if (epoch := epoch + sum(self._epochs[:phase])) != self._epoch:
            self._epoch = epoch
            self._list.on_epoch_begin(epoch)
        self._list.on_train_batch_begin(self._batch)

    def after_step(self, record: Mapping[str, Any]) -> None:
        if self._list.callbacks:
            self._objective.jax_state_sync()  # During an epoch, the variables are empty.
            self._objective.optimizer.learning_rate.assign(record.get("learning_rate", math.nan))
            numbers = {k: float(v) for k, v in record.items() if isinstance(v, int | float)}
            self._list.on_train_batch_end(self._batch, numbers)

    def after_validation(self, loss: float | None, scores: Mapping[str, float]) -> None:
        named = {f"val_{name.removeprefix('validation_')}": x for name, x in scores.items()}
        self._last = {"loss": loss or 0.0, **named}
        self._list.on_epoch_end(self._epoch, self._last)
