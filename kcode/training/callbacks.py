"""Shows a run to the user's Keras callbacks as one `fit` of the model itself.

In truth it is a `fit` of an objective for each phase, and in reinforcement learning Keras' epoch
is one step. Here an epoch is the steps up to a validation, and they are counted through the phases.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from kcode.errors import InputError
from kcode.training.phases import Phase


class _Rate:
    """Stands where callbacks look for an optimizer. A real one would go into their files."""

    def __init__(self) -> None:
        self._rate = keras.Variable(np.float32("nan"), trainable=False, name="learning_rate")

    @property
    def learning_rate(self) -> keras.Variable:
        return self._rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        raise InputError(
            "A callback cannot set the learning rate. Use --schedule, or pass an Optax optimizer "
            "that has a schedule."
        )


class Callbacks:
    """One that raises stops the run at that step, and its error is raised once that is saved."""

    def __init__(self, model: keras.Model, phases: Sequence[Phase], own: Sequence[Any]) -> None:
        self._model, self._phases = model, phases
        self._epochs = [math.ceil(phase.steps / phase.epoch_steps) for phase in phases]
        steps = min(phases[0].steps, phases[0].epoch_steps)
        sizes = {"epochs": sum(self._epochs), "steps": steps, "verbose": 0}
        self._list = keras.callbacks.CallbackList(list(own), model=model, **sizes) if own else None
        self._epoch, self._batch, self._last = -1, 0, dict[str, float]()
        self._failure: Exception | None = None
        model.stop_training = False

    @property
    def ask_to_stop(self) -> bool:
        return bool(self._model.stop_training or self._failure)

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        if self._list is None:
            yield
            return
        object.__setattr__(self._model, "optimizer", _Rate())
        self._list.on_train_begin()
        yield
        if self._failure:
            raise self._failure
        self._list.on_train_end(self._last)

    def before_step(self, phase: int, phase_step: int, rate: float) -> None:
        if self._list is not None:
            self._model.optimizer.learning_rate.assign(np.float32(rate))
        epoch, self._batch = divmod(phase_step, self._phases[phase].epoch_steps)
        if (epoch := epoch + sum(self._epochs[:phase])) != self._epoch:
            self._epoch = epoch
            self._call("on_epoch_begin", epoch)
        self._call("on_train_batch_begin", self._batch)

    def after_step(self, objective: keras.Model, record: Mapping[str, Any]) -> None:
        if self._list is not None:
            objective.jax_state_sync()  # During an epoch, the variables are empty.
        numbers = {k: float(v) for k, v in record.items() if isinstance(v, int | float)}
        self._call("on_train_batch_end", self._batch, numbers)

    def after_validation(self, loss: float | None, scores: Mapping[str, float]) -> None:
        named = {f"val_{name.removeprefix('validation_')}": x for name, x in scores.items()}
        self._last = {"loss": loss or 0.0, **named}
        self._call("on_epoch_end", self._epoch, self._last)

    def _call(self, hook: str, *arguments: Any) -> None:
        if self._list is not None and not self._failure:
            try:
                getattr(self._list, hook)(*arguments)
            except Exception as error:
                self._failure = error
