"""What a run consists of, and how far it has got."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import optax

from kcode.training.optimizer import OptaxOptimizer, callers_optimizer

Validate = Callable[[], dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Phase:
    """One `fit`.

    Attributes:
        name: for logs.
        steps: how many updates it takes.
        epoch_steps: steps between validations.
        objective: builds the model to fit. Given a subclass of `kind`, it builds that.
        optimizer: its own, unless the caller has passed one.
        batch: the global batch of a step of this phase, from 0. It must be a pure function of
            the step, or of what `collect` found for it.
        rate: the learning rate of such a step.
        validate: scores the current weights.
        begin: changes the weights as the phase starts. A run that resumes inside it skips this.
        collect: reads the model before each step, for `batch` to use, and returns what to log.
        from_best: whether it starts from the run's best weights so far, and not from its last.
        prompts: the ids that a step samples its batch from, if it does, for `--dry-run`.
        around: puts the caller's optimizer among whatever else the phase needs.
        steps_per_epoch: steps in a pass over the data, if `--epochs` counts those.
        step_text, peak_rate: what one step is of, and the highest `rate`, for a message.
    """

    name: str
    steps: int
    epoch_steps: int
    objective: Callable[..., keras.Model]
    optimizer: optax.GradientTransformation
    batch: Callable[[int], Any]
    rate: Callable[[Any], Any]
    validate: Validate
    begin: Callable[[], None] = lambda: None
    collect: Callable[[int], dict[str, Any]] | None = None
    from_best: bool = False
    prompts: Callable[[int], list[Sequence[int]]] | None = None
    around: Callable[[optax.GradientTransformation], optax.GradientTransformation] = lambda own: own
    steps_per_epoch: int | None = None
    step_text: str = ""
    peak_rate: float = 0.0
    kind: type | None = None

    def compiled(self, passed: Any = None) -> keras.Model:
        """A new objective with a new optimizer: the phase's own, or one made of that `passed`."""
        model, own = self.objective(), callers_optimizer(passed, self.rate)
        update = self.around(own) if own else self.optimizer
        model.compile(optimizer=OptaxOptimizer(update), jit_compile=True)
        model.optimizer.build(model.trainable_variables)
        return model


@dataclasses.dataclass
class Progress:
    """What a checkpoint holds besides arrays. These names are part of the stored format."""

    step: int = 0  # Updates taken in the whole run.
    phase: int = 0
    phase_step: int = 0  # Updates taken in this phase.
    initial: dict[str, float] = dataclasses.field(default_factory=dict)  # Validation at step 0.
    best: dict[str, float] = dataclasses.field(default_factory=dict)  # The best validation since.
    best_step: int = 0
    best_phase: int = 0
    start_step: int = 0  # The step whose weights a `from_best` phase took. Its checkpoint stays.
    loss_sum: float = 0.0  # Over the tokens since the last validation.
    loss_tokens: float = 0.0
    train_loss: float | None = None  # The mean between the last two validations.
