"""The one training loop: each phase through Keras' `fit`, validated, logged and saved.

A batch is a pure function of the step and dropout is a hash of the batch, so a checkpoint needs
only the weights, the optimizer's state and a `Progress` for the run to continue bit for bit.
"""

import dataclasses
import logging
import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils

from kcode.config.command import is_transformation
from kcode.console import progress_bar
from kcode.errors import InputError, KcodeError
from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.folder import RunFolder
from kcode.training.callbacks import Callbacks
from kcode.training.interrupts import deferring_interrupts
from kcode.training.phases import Phase, Progress
from kcode.training.settings import TrainingSettings
from kcode.training.steps import Steps

logger = logging.getLogger(__name__)


def saved_progress(run: RunFolder) -> Progress:
    """How far the run in a folder has got."""
    with Checkpoints(run.checkpoints_path, keep_last=1) as checkpoints:
        return Progress(**checkpoints.progress())


def check_length(run: RunFolder, was: int | None, now: int) -> None:
    """Lets a run be planned for another number of steps, but not for fewer than it has saved."""
    with Checkpoints(run.checkpoints_path, keep_last=1) as checkpoints:
        reached = max(checkpoints.steps(), default=0)
    if not reached:
        run.require_unfinished()
    if now < reached:
        raise InputError(
            f"{run.path} holds a run that has taken {reached} steps, and --max-steps or --epochs "
            f"now asks for {now}. Ask for {reached} or more, or pass another --output-dir."
        )
    if reached and was not in (None, now):
        logger.info(
            "The run now has %d steps in place of %d. The learning-rate schedule is planned anew, "
            "so the result will differ from a run that had this length from the start.",
            now,
            was,
        )


def restore_weights(weights: Sequence[keras.Variable], checkpoints: Checkpoints, step: int) -> None:
    """Gives a model's variables the values that a checkpoint holds."""
    named = _named(weights)
    _assign(named, checkpoints.restore(step, _layouts(named)))


class Trainer:
    """Takes a model through its phases in a started run folder, from wherever it last stopped.

    Args:
        model: holds every weight that the phases train, each under a name of its own. It must be
            as it was when the run began, since weights that never change are not saved. It is
            what callbacks see.
        phases: what to train. A phase that has ended keeps its length when the run resumes.
        run: where to write.
        settings: when to save.
        metric: the selection metric, of validation scores. The run's best step has the highest.
            With None it is the last.
        saves_frozen: whether checkpoints hold every weight. They do anyway with several phases, as
            one may change what another holds frozen.
        callbacks, optimizer: the caller's, as `kcode.train` takes them.
        later_wins: whether the later of two steps with an equal metric is the best.
    """

    def __init__(
        self,
        model: keras.Model,
        phases: Sequence[Phase],
        run: RunFolder,
        settings: TrainingSettings,
        metric: Callable[[Mapping[str, float]], Any] | None,
        saves_frozen: bool = False,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        optimizer: Any = None,
        later_wins: bool = False,
    ) -> None:
        self._beats = operator.ge if later_wins else operator.gt
        self.model, self.phases, self.run, self.settings = model, phases, run, settings
        self._metric, self._saves_frozen = metric, saves_frozen or len(phases) > 1
        self.progress = Progress()
        self.resumed_from_step = 0
        self.objective: Any = None
        self.callbacks = Callbacks(model, phases, callbacks)
        self.optimizer, self._has_callbacks = optimizer, bool(callbacks)
        # Every process has agreed to these: to stop for any reason, and that it is an interrupt.
        self.stopping = self.interrupted = False

    def train(self) -> Progress:
        """Trains to the end, and leaves the best weights in the model."""
        with Checkpoints(self.run.checkpoints_path, self.settings.keep_checkpoints) as checkpoints:
            self.checkpoints = checkpoints
            self._resume()
            self.metrics = self.run.metrics(self.progress.step)
            progress = self.progress
            if not progress.step:
                progress.initial = self.validate()
            if not progress.step and progress.initial:
                logger.info("Before training: %s.", _shown(progress.initial))
            with deferring_interrupts() as interrupted, self.callbacks.training():
                self._fit(interrupted)
                while self._steps_left() and not self.stopping:
                    progress.phase, progress.phase_step = progress.phase + 1, 0
                    self._build_objective()
                    self._fit(interrupted)
                checkpoints.wait()
                if self.interrupted:
                    logger.info("Saved step %d. The same command resumes.", progress.step)
                    raise KeyboardInterrupt
                if self.stopping:
                    logger.info("A callback has ended training at step %d.", progress.step)
            self.objective = None  # Frees the optimizer's state.
            if self._has_callbacks:  # Weights that one set at the end would match no score.
                self._load(checkpoints, progress.step)
            if progress.loss_tokens:  # The run was shortened to a step between validations.
                self.end_epoch()
            if progress.best_step != progress.step:
                self._load(checkpoints, progress.best_step)
        self.run.end_training(progress.step)
        return progress

    def results(self) -> dict[str, Any]:
        """What every run reports, with the best step's validation scores."""
        return {
            "steps": self.progress.step,
            "resumed_from_step": self.resumed_from_step,
            "best_step": self.progress.best_step,
            "train_loss": self.progress.train_loss,
            "validation_loss": None,  # Where there is no reference to measure it on.
            **self.progress.best,
            "model": str(self.run.path / "model"),
        }

    def load(self, step: int) -> None:
        """After training, gives the model the weights of a checkpoint that was kept."""
        with Checkpoints(self.run.checkpoints_path, self.settings.keep_checkpoints) as checkpoints:
            self._load(checkpoints, step)

    def validate(self) -> dict[str, float]:
        scores = self.phases[self.progress.phase].validate()
        self.refuse_non_finite(scores)
        return scores

    def end_epoch(self) -> dict[str, float]:
        """Validates, and notes whether these weights are the best."""
        progress, scores = self.progress, self.validate()
        progress.train_loss = progress.loss_sum / progress.loss_tokens
        progress.loss_sum = progress.loss_tokens = 0.0
        metric, best = self._metric, progress.best
        if is_best := not metric or not best or self._beats(metric(scores), metric(best)):
            progress.best, progress.best_step = scores, progress.step
            progress.best_phase = progress.phase
        shown = _shown({"train_loss": progress.train_loss, **scores})
        note = ", the best so far" if is_best and metric else ""
        logger.info("Step %d: %s%s.", progress.step, shown, note)
        return scores

    def refuse_non_finite(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                saved = self.checkpoints.steps()
                own = "rl-" * (self.phases[self.progress.phase].name in ("ppo", "grpo"))
                message = (
                    f"Training stopped at step {self.progress.step}, where the "
                    f"{name.replace('_', ' ')} is {value}. Try a lower --{own}learning-rate or "
                    f"--{own}max-grad-norm 1, in another --output-dir."
                )
                if saved:
                    message += (
                        f" The checkpoint of step {saved[-1]} is whole, and --max-steps {saved[-1]}"
                        " ends the run there with its best model."
                    )
                raise KcodeError(message)

    def save(self) -> None:
        self.objective.jax_state_sync()  # During an epoch, the variables are empty.
        self.metrics.flush()  # So that no checkpoint is ever ahead of the log.
        progress = self.progress
        arrays = {name: variable.value for name, variable in self._state().items()}
        keep = {progress.best_step, progress.start_step} - {0}
        self.checkpoints.save(progress.step, arrays, dataclasses.asdict(progress), keep=keep)

    def _resume(self) -> None:
        def layouts(stored: dict[str, Any]) -> dict[str, jax.ShapeDtypeStruct]:
            self.progress = Progress(**stored)
            if self.progress.phase >= len(self.phases):
                raise InputError(
                    f"{self.run.path} has reached phase {self.progress.phase + 1}, and this "
                    f"command has only {len(self.phases)}. Pass another --output-dir."
                )
            self._build_objective()
            return _layouts(self._state())

        checkpoint = self.checkpoints.latest(layouts)
        if checkpoint is None:
            self.run.require_unfinished()
            self.progress = Progress()
            self._build_objective()
            return
        _assign(self._state(), checkpoint.arrays)
        self.resumed_from_step = checkpoint.step
        if self._steps_left():
            logger.info("Resuming from step %d.", checkpoint.step)
        else:
            logger.info(
                "This run finished at step %d. A larger --max-steps extends it.", checkpoint.step
            )

    def _build_objective(self) -> None:
        self.objective = None  # The last phase's optimizer must go before the next one comes.
        self.objective = self.phases[self.progress.phase].compiled(self.optimizer)

    def _steps_left(self) -> int:
        current, *later = self.phases[self.progress.phase :]
        return max(0, current.steps - self.progress.phase_step) + sum(p.steps for p in later)

    def _fit(self, interrupted: Callable[[], bool]) -> None:
        progress, phase = self.progress, self.phases[self.progress.phase]
        if progress.phase_step >= phase.steps:
            return
        if not progress.phase_step:
            if self.phases[1:]:
                count = f"{progress.phase + 1} of {len(self.phases)}"
                logger.info("Phase %s: %s, %d steps.", count, phase.name, phase.steps)
            if phase.from_best and progress.best_step:
                self._load(self.checkpoints, progress.best_step)
                progress.start_step = progress.best_step
            phase.begin()
        # The model can be read only between Keras' epochs.
        length = 1 if phase.collect else phase.epoch_steps
        with progress_bar(phase.name, phase.steps, progress.phase_step) as advance:
            recorder = _Recorder(self, phase, advance, interrupted)
            # Keras' epochs are all alike, so a run that resumes inside one finishes it first.
            while progress.phase_step < phase.steps and not self.stopping:
                epoch, taken = divmod(progress.phase_step, length)
                self.objective.fit(
                    Steps(phase, progress, length - taken, recorder.notes),
                    initial_epoch=epoch,
                    epochs=epoch + 1 if taken else math.ceil(phase.steps / length),
                    callbacks=[recorder],
                    shuffle=False,
                    verbose=0,
                )

    def _load(self, checkpoints: Checkpoints, step: int) -> None:
        restore_weights(self._saved(), checkpoints, step)

    def _saved(self) -> list[keras.Variable]:
        return self.model.variables if self._saves_frozen else self.model.trainable_variables

    def _state(self) -> dict[str, keras.Variable]:
        shared, moments = {v.name for v in self.model.variables}, self.objective.optimizer.state()
        own = {f"objective/{v.name}": v for v in self.objective.weights if v.name not in shared}
        return _named(self._saved()) | own | {f"optimizer/{name}": v for name, v in moments.items()}


class _Recorder(keras.callbacks.Callback):
    """Counts, logs, validates and saves as `fit` goes, and stops it at the right step."""

    def __init__(
        self,
        trainer: Trainer,
        phase: Phase,
        advance: Callable[[str], None],
        interrupted: Callable[[], bool],
    ) -> None:
        super().__init__()
        self._trainer, self._phase = trainer, phase
        self._advance, self._interrupted = advance, interrupted
        self._saved_at = time.monotonic()
        self._unvalidated: dict[str, Any] | None = None
        self.notes: dict[str, Any] = {}

    def on_train_batch_begin(self, batch: int, logs: dict[str, float]) -> None:
        progress = self._trainer.progress
        is_known = not is_transformation(self._trainer.optimizer)
        self._rate = float(self._phase.rate(progress.phase_step)) if is_known else math.nan
        self._trainer.callbacks.before_step(progress.phase, progress.phase_step, self._rate)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        trainer, phase, progress = self._trainer, self._phase, self._trainer.progress
        progress.step += 1
        progress.phase_step += 1
        trainer.refuse_non_finite(logs)
        if logs.get("tokens") == 0:  # There was nothing to learn from, and so nothing to measure.
            logs = {"loss": 0.0, "tokens": 0}
        progress.loss_sum += logs["loss"] * (logs.get("tokens") or 1)
        progress.loss_tokens += logs.get("tokens") or 1
        record = {"step": progress.step, "phase": phase.name, **logs}
        status = f"loss {progress.loss_sum / progress.loss_tokens:.3f}"
        if not math.isnan(rate := self._rate):
            record["learning_rate"], status = rate, f"{status}  rate {rate:.2e}"
        record |= self.notes
        trainer.callbacks.after_step(trainer.objective, record)
        self._advance(f"reward {record['reward']:.3f}" if "reward" in record else status)
        if progress.phase_step == phase.steps or progress.phase_step % phase.epoch_steps == 0:
            self._unvalidated = record
            trainer.objective.stop_training = progress.phase_step == phase.steps
        else:
            every = trainer.settings.save_steps
            self._end_step(record, save=every is not None and progress.step % every == 0)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        record, self._unvalidated = self._unvalidated, None
        if record is None:  # The epoch was cut short.
            return
        scores = self._trainer.end_epoch()
        self._trainer.callbacks.after_validation(self._trainer.progress.train_loss, scores)
        self._end_step(record | scores, save=True)

    def _end_step(self, record: dict[str, Any], save: bool) -> None:
        trainer = self._trainer
        trainer.metrics.write(record)
        overdue = time.monotonic() - self._saved_at > 60 * trainer.settings.save_minutes
        flags = np.array([self._interrupted(), trainer.callbacks.ask_to_stop, overdue])
        if jax.process_count() > 1:  # Clocks and signals differ, and all must act together.
            flags = multihost_utils.process_allgather(flags).any(axis=0)
        if save or flags.any():
            trainer.save()
            self._saved_at = time.monotonic()
        if flags[:2].any():
            trainer.interrupted = bool(flags[0])
            trainer.objective.stop_training = trainer.stopping = True


def _named(weights: Sequence[keras.Variable]) -> dict[str, keras.Variable]:
    return {f"weights/{variable.name}": variable for variable in weights}


def _layouts(variables: Mapping[str, keras.Variable]) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        name: jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=v.value.sharding)
        for name, v in variables.items()
    }


def _assign(variables: Mapping[str, keras.Variable], arrays: Mapping[str, jax.Array]) -> None:
    for name, variable in variables.items():
        # Orbax pins an array to its device. Without a mesh the other variables are not pinned, and
        # each mixture of the two kinds would compile the step again.
        pinned = keras.distribution.distribution() is not None
        variable.assign(arrays[name] if pinned else np.asarray(arrays[name]))


def _shown(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in values.items())
