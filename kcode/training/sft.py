"""Supervised fine-tuning (SFT) of a generator, as a phase that any recipe can use."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence

import optax

from kcode.data.batch import Example
from kcode.data.packing import Batches, Packer
from kcode.environments.environment import Environment
from kcode.environments.episode import Failure, T
from kcode.errors import InputError
from kcode.judging.protocols import listed
from kcode.models.arithmetic import device_count
from kcode.models.generator import Generator
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.training.objectives.sft import MeanLoss, Supervised
from kcode.training.optimizer import adamw, linear_schedule
from kcode.training.phases import Phase, Validate
from kcode.training.settings import OptimizerSettings, TrainingSettings

logger = logging.getLogger(__name__)


def demonstration(
    policy: EnginePolicy,
    environment: Environment[T],
    task: T,
    solution: str,
    most_target: int = 512,
    budget: Budget | None = None,
    repairs: Failure | None = None,
) -> Example | None:
    """The example that teaches a solution, or a repair, or None if it is over the limits."""
    model, budget = policy.model, budget or policy.budget or Budget(512)
    asked, text = environment.demonstration(task, solution)
    prompt = policy.encode(task, environment.revised(task, asked, repairs) if repairs else asked)
    try:
        target = model.encode_reply(text) if asked.chat else model.encode_target(text)
    except InputError as error:
        raise InputError(f"{task.place}: {error}") from None
    room = (model.generator.max_positions or math.inf) - len(prompt)
    if len(prompt) > budget.tokens or len(target) > min(most_target, room):
        return None
    return model.generator.example(prompt, target)


def demonstrations(
    policy: EnginePolicy,
    environment: Environment[T],
    solutions: Mapping[T, str],
    split: str,
    most_target: int = 512,
    budget: Budget | None = None,
) -> list[Example]:
    """An example for each solution that is within the limits, as a cut one would teach faults.

    `budget` is for the prompts, where that is not the policy's.
    """
    budget = budget or policy.budget or Budget(512)
    positions = policy.model.generator.max_positions or budget.tokens + most_target
    made = {
        task: demonstration(policy, environment, task, solution, most_target, budget)
        for task, solution in solutions.items()
    }
    examples = [example for example in made.values() if example]
    too_long = [task.id for task, example in made.items() if not example]
    limits = f"{budget} in the prompt or --max-target-tokens={most_target}"
    limits += f" or the model's {positions} positions" * (positions < budget.tokens + most_target)
    if solutions and not examples:
        raise InputError(f"All {split} {environment.noun} are over {limits}; raise the limits.")
    if too_long:
        logger.warning(
            "%d of %d %s %s are over %s, and are left out (%s).",
            *(len(too_long), len(solutions), split, environment.noun, limits, listed(too_long)),
        )
    return examples


def lengths_of(examples: Sequence[Example]) -> list[int]:
    return [len(one.context) + len(one.target) for one in examples]


def supervised_phase(
    generator: Generator,
    train: Sequence[Example],
    validate: Validate,
    training: TrainingSettings,
    optimizer: OptimizerSettings,
    seed: int,
) -> Phase:
    """Trains whichever of the generator's weights are trainable when the phase starts."""
    batches = Packer(train, training.batch_size, device_count() * training.accumulation, seed)
    phase = phase_on(generator, batches, validate, training, optimizer)
    size = math.ceil(len(train) / batches.steps_per_epoch)
    return dataclasses.replace(phase, step_text=f"{size} tasks")


def phase_on(
    generator: Generator,
    batches: Batches,
    validate: Validate,
    training: TrainingSettings,
    optimizer: OptimizerSettings,
    update: Callable[[OptimizerSettings, optax.Schedule], optax.GradientTransformation] = adamw,
) -> Phase:
    """The same on ready batches, whose rows divide over the devices and the microbatches."""
    steps = training.steps(batches.steps_per_epoch)
    schedule = linear_schedule(optimizer, steps)

    def objective(kind: type[Supervised] = Supervised) -> Supervised:
        generator.remat = training.remat
        return kind(generator, training.accumulation)

    return Phase(
        name="supervised",
        steps=steps,
        epoch_steps=training.eval_steps or batches.steps_per_epoch,
        objective=objective,
        kind=Supervised,
        optimizer=update(optimizer, schedule),
        batch=batches.batch,
        rate=schedule,
        validate=validate,
        steps_per_epoch=batches.steps_per_epoch,
        peak_rate=optimizer.learning_rate,
    )


def loss_validation(
    generator: Generator, examples: Sequence[Example], training: TrainingSettings
) -> Validate:
    """Measures the `validation_loss` of the current weights, or nothing without examples."""
    if not examples:
        return dict
    held_out = Packer(examples, training.batch_size, device_count() * training.accumulation)
    mean_loss = MeanLoss(generator, held_out, training.accumulation)
    return lambda: {"validation_loss": mean_loss()}
