"""The one phase of a run: supervised on the solutions, or with `--rl` on the rewards."""

import logging
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kcode.data.batch import Example
from kcode.environments.python import prompts
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.judging.rewards import read_weights
from kcode.models.language_model import LanguageModel
from kcode.runs.consensus import Consensus
from kcode.tasks.mbpp.judge import listed
from kcode.tasks.mbpp.rewards import REWARDS, build_rewards, hidden_trials
from kcode.tasks.mbpp.settings import TrainSettings
from kcode.tasks.mbpp.solver import Solver
from kcode.tasks.mbpp.task import Task
from kcode.training.phases import Phase
from kcode.training.rl import Prompt, Reinforcement
from kcode.training.sft import supervised_phase
from kcode.training.trainer import lowest_loss

logger = logging.getLogger(__name__)

Validate = Callable[[], dict[str, float]]


class Plan(NamedTuple):
    phase: Phase
    steps_per_epoch: int
    merit: Callable[[Mapping[str, float]], float]
    step_text: str  # What one step is, for a message.
    rate: float
    tasks: int  # That it trains on.
    too_long: int = 0  # Training tasks that it leaves out.


def supervised(
    model: LanguageModel, rows: Sequence[Example], loss: Validate, settings: TrainSettings
) -> Plan:
    training, optimizer = settings.training, settings.optimizer
    phase = supervised_phase(model.generator, rows, loss, training, optimizer, settings.common.seed)
    epoch = math.ceil(len(rows) / training.batch_size)
    text = f"{math.ceil(len(rows) / epoch)} tasks"
    return Plan(phase, epoch, lowest_loss, text, optimizer.learning_rate, len(rows))


def reinforced(
    model: LanguageModel,
    solver: Solver,
    tasks: Sequence[Task],
    held_out: Sequence[Task],
    loss: Validate,
    sandbox: Sandbox,
    settings: TrainSettings,
) -> Plan:
    """Needs no solutions. The best step is that with the highest reward on the validation tasks."""
    rl, template = settings.rl, solver.prompt.template
    rewards = build_rewards(rl.reward, template, sandbox)
    planned = [solver.plan(task, prompts.fields_of(task)) for task in tasks]
    left_out = {
        f"have a prompt over {solver.limit_text}": [p.task for p in planned if p.is_shortened]
    }
    too_long = sum(plan.is_shortened for plan in planned)
    if "tests" in read_weights(rl.reward, REWARDS):
        reason = "show all of their tests in the prompt, so that they can earn no reward"
        left_out[reason] = [task for task in tasks if not hidden_trials(task, template)]
    for reason, found in left_out.items():
        ids = {task.id for task in found}
        planned = [plan for plan in planned if plan.task.id not in ids]
        if not planned:
            raise InputError(
                f"The train tasks {reason}. Add tests or tasks, or change --prompt or its limit."
            )
        if found:
            logger.warning(
                "%d train tasks %s, and are left out (%s).", len(found), reason, listed(found)
            )

    asked = [Prompt(plan.request, plan.task, plan.program) for plan in planned]
    learner = Reinforcement(model, asked, rewards, rl, settings.decoding, settings.common.seed)
    hosts = Consensus()

    def validate() -> dict[str, float]:
        samples = solver.solve(held_out)
        outputs = [sample.completion for sample in samples]
        reward = hosts.first(lambda: rewards(outputs, [s.task for s in samples]).total.mean())
        return loss() | {"validation_reward": float(reward)}

    training, epoch = settings.training, learner.steps_per_epoch
    phase = learner.phase(
        0, training.steps(epoch), training.eval_steps or epoch, validate, training.remat
    )
    text = f"{rl.rollouts} rollouts, by {str(rl.rl).upper()}"
    merit = operator.itemgetter("validation_reward")
    return Plan(phase, epoch, merit, text, rl.rl_learning_rate, len(asked), too_long)
