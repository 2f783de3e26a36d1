"""Supervised fine-tuning of a generator, as a phase that any recipe can use."""

from collections.abc import Callable, Sequence

import optax

from kcode.data.batch import Example
from kcode.data.packing import Batches, Packer
from kcode.models.arithmetic import device_count
from kcode.models.generator import Generator
from kcode.training.objectives.sft import MeanLoss, Supervised
from kcode.training.optimizer import OptaxOptimizer, adamw, callers_optimizer, linear_schedule
from kcode.training.phases import Phase
from kcode.training.settings import OptimizerSettings, TrainingSettings


def supervised_phase(
    generator: Generator,
    train: Sequence[Example],
    validate: Callable[[], dict[str, float]],
    training: TrainingSettings,
    optimizer: OptimizerSettings,
    seed: int,
) -> Phase:
    """Trains whichever of the generator's weights are trainable when the phase starts."""
    batches = Packer(train, training.batch_size, device_count() * training.accumulation, seed)
    return phase_on(generator, batches, validate, training, optimizer)


def phase_on(
    generator: Generator,
    batches: Batches,
    validate: Callable[[], dict[str, float]],
    training: TrainingSettings,
    optimizer: OptimizerSettings,
    update: Callable[[OptimizerSettings, optax.Schedule], optax.GradientTransformation] = adamw,
) -> Phase:
    """The same on ready batches, whose rows divide over the devices and the accumulation."""
    steps = training.steps(batches.steps_per_epoch)
    schedule = linear_schedule(optimizer, steps)

    def objective() -> Supervised:
        generator.remat = training.remat
        model = Supervised(generator, training.accumulation)
        chosen = callers_optimizer(schedule) or update(optimizer, schedule)
        model.compile(optimizer=OptaxOptimizer(chosen), jit_compile=True)
        return model

    return Phase(
        name="supervised",
        steps=steps,
        epoch_steps=training.eval_steps or batches.steps_per_epoch,
        objective=objective,
        batch=batches.batch,
        rate=schedule,
        validate=validate,
    )


def loss_validation(
    generator: Generator, examples: Sequence[Example], training: TrainingSettings
) -> Callable[[], dict[str, float]]:
    """Measures the `validation_loss` of the current weights, or nothing without examples."""
    if not examples:
        return dict
    held_out = Packer(examples, training.batch_size, device_count() * training.accumulation)
    mean_loss = MeanLoss(generator, held_out, training.accumulation)
    return lambda: {"validation_loss": mean_loss()}
