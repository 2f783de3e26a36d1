"""What follows from the starting model and the data: the settings, the targets and the prompt."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.environments.programs import prompts
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import Vetted
from kcode.environments.repository import answers
from kcode.environments.repository.task import RepositoryTask
from kcode.errors import InputError
from kcode.judging.protocols import listed
from kcode.models.hugging_face import is_encoder_decoder
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.rollouts.endpoint.settings import CHAT_TOKENS
from kcode.tasks.mbpp.asking import environment_of
from kcode.tasks.mbpp.checks import refuse_supervised_flags
from kcode.tasks.mbpp.data import TaskSet
from kcode.tasks.mbpp.settings import (
    ON_TALLY,
    PRESETS,
    RATE_ON_ACCELERATOR,
    RATE_ON_TALLY,
    RL_PRESETS,
    ROUND_PRESETS,
    TrainSettings,
    suited_values,
)
from kcode.tasks.mbpp.sources import NAMES
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job, Splits
from kcode.training.rl_settings import IN_ROUNDS, algorithm_values, check_teacher_flags
from kcode.training.sampler import Writer
from kcode.training.teacher import teacher_of

logger = logging.getLogger(__name__)


def resolve(flags: Flags) -> Resolved:
    if rl := flags.given.get("rl"):
        own: dict[str, Any] = {} if rl == "rft" else {"lora_rank": 16}
        own |= {} if rl in IN_ROUNDS else {"reward": ["tests"]}
        own |= {"rollout_tokens": CHAT_TOKENS} if "base_url" in flags.given else {}
        changes = ROUND_PRESETS if rl in IN_ROUNDS else RL_PRESETS
        presets = {name: preset | changes[name] | own for name, preset in PRESETS.items()}
        flags = dataclasses.replace(flags, presets=presets)
    elif _is_supervised_on_tally(flags):
        flags = dataclasses.replace(flags, presets=PRESETS | {"quick": PRESETS["quick"] | ON_TALLY})
    values = algorithm_values(flags.values())
    refuse_supervised_flags(flags.given, values.get("rl"))
    check_teacher_flags(flags.given, values.get("rl"), values.get("teacher"))
    source = flags.source(values)
    suited = suited_values(not source.folder, is_encoder_decoder(source), values.get("lora_rank"))
    adapts = values["model"] if suited["lora_rank"] else None
    if values["preset"] == "accelerator" and adapts and not is_encoder_decoder(source):
        suited["learning_rate"] = RATE_ON_ACCELERATOR
    if adapts == PRESETS["quick"]["model"] and _is_supervised_on_tally(flags):
        suited["learning_rate"] = RATE_ON_TALLY
    return Resolved(flags.checked(suited | values | absolute_paths(values, NAMES)), source)


def _is_supervised_on_tally(flags: Flags) -> bool:
    chosen = {**flags.stored, **flags.given}
    is_quick = chosen.get("preset", "quick" if flags.backend == "cpu" else "") == "quick"
    return is_quick and not chosen.get("rl") and chosen.get("data", "tally").lower() == "tally"


def solutions(
    tasks: Sequence[ProgramTask], split: str, settings: TrainSettings
) -> dict[ProgramTask, str]:
    """The text to be learned for each task that has a reference solution. RL needs none."""
    texts = {task: task.code for task in tasks if task.code is not None}
    if settings.targets.targets == "normalized":
        texts |= {t: _normalized(t, code) for t, code in texts.items() if t.language == "python"}
    if settings.rl.rl:
        return texts
    if not texts:
        raise InputError(
            f"No {split} task has a solution, starting with {tasks[0].where}. Add a `code` field, "
            "or name yours with --code-field."
        )
    if unsolved := [task.id for task in tasks if task.code is None]:
        logger.warning(
            "%d of %d %s tasks have no solution, and are left out (%s).",
            *(len(unsolved), len(tasks), split, listed(unsolved)),
        )
    return texts


def _normalized(task: ProgramTask, code: str) -> str:
    return (
        answers.tidied(task, code) if isinstance(task, RepositoryTask) else prompts.normalized(code)
    )


def load_prompted(
    job: Job[TrainSettings],
    data: TaskSet,
    train: Sequence[ProgramTask],
    targets: Mapping[ProgramTask, str],
) -> tuple[LanguageModel, PromptFormat]:
    """The starting model, and the format that it is tuned in and then carries."""
    source = job.model_source
    choice = job.settings.prompt.prompt, PromptFormat.load(source), is_encoder_decoder(source)
    form, tasks = prompts.choose_format(*choice), train if job.settings.rl.rl else targets
    environment = environment_of(data, job.sandbox, (), form)
    asked = (
        environment.prompt(task).text
        if data.is_of_repository
        else prompts.training_prompt(form, task)
        for task in tasks
    )
    model = job.load_model(itertools.chain(asked, targets.values()))
    chosen = prompts.choose_format(*choice, model.follows_instructions)
    model.prompt = prompts.fitted_format(chosen, list(targets.values()))
    return model, model.prompt


def teacher(job: Job[TrainSettings], data: TaskSet) -> Writer[ProgramTask] | None:
    """It is asked in its own format, whatever `--prompt` is."""

    def asked(model: LanguageModel | None) -> ProgramEnvironment:
        if model is None:
            return environment_of(data, job.sandbox, (), prompts.NAMED["chat"])
        kind = model.generator.is_encoder_decoder, model.follows_instructions
        return environment_of(
            data, job.sandbox, (), prompts.choose_format(None, model.prompt, *kind)
        )

    return teacher_of(job, asked)


def usable(
    job: Job[TrainSettings], data: TaskSet, tasks: Splits[ProgramTask]
) -> tuple[Splits[ProgramTask], Vetted]:
    """Each split less the tasks that cannot be used. A run that began with those keeps them."""
    tasks = tasks._replace(validation=tasks.validation[: job.settings.validation.validation_limit])
    vetted = data.vet([*tasks.train, *tasks.validation, *tasks.scored], job.sandbox)
    tasks = tasks._replace(scored=vetted.kept(tasks.scored))
    if not job.earlier or "vetting" in job.earlier["inputs"]:
        job.inputs["vetting"] = "1"
    elif faulty := [t.id for t in (*tasks.train, *tasks.validation) if t.id in vetted.left_out]:
        if job.settings.rl.rl:
            raise InputError(
                f"{job.run.path} holds a run that was rewarded by tests which cannot fail "
                f"({vetted.left_out[faulty[0]]}) Start a new run with another --output-dir, and "
                f"--model {job.run.path} to begin from this one's model."
            )
        return tasks, vetted
    train, validation = vetted.kept(tasks.train), vetted.kept(tasks.validation)
    return tasks._replace(train=train, validation=validation), vetted
