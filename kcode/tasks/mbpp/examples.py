"""Tasks as the tokenised examples that a model is trained and validated on."""

import logging
from collections.abc import Sequence

from kcode.data.batch import Example
from kcode.environments.python import prompts
from kcode.errors import InputError
from kcode.judging.extraction import fenced
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.tasks.mbpp.judge import listed
from kcode.tasks.mbpp.settings import TrainSettings
from kcode.tasks.mbpp.task import Task

logger = logging.getLogger(__name__)


def solutions(tasks: Sequence[Task], split: str, style: str, required: bool) -> dict[Task, str]:
    """The text to be learned for each task that has a reference solution."""
    lay_out = prompts.normalized if style == "normalized" else str
    texts = {task: lay_out(task.code) for task in tasks if task.code is not None}
    if not required:
        return texts
    if not texts:
        raise InputError(
            f"No {split} task has a solution, starting with {tasks[0].where}. Add a `code` field, "
            "or name yours with --code-field."
        )
    if unsolved := [task for task in tasks if task.code is None]:
        logger.warning(
            "%d of %d %s tasks have no solution, and are left out (%s).",
            *(len(unsolved), len(tasks), split, listed(unsolved)),
        )
    return texts


def encode(
    model: LanguageModel,
    form: PromptFormat,
    texts: dict[Task, str],
    split: str,
    settings: TrainSettings,
) -> list[Example]:
    """The examples that are within the limits. A cut solution would teach broken programs."""
    most_prompt, most_target = settings.prompt.max_prompt_tokens, settings.targets.max_target_tokens
    positions = model.generator.max_positions or most_prompt + most_target
    examples, too_long = [], []
    for task, text in texts.items():
        try:
            asked = prompts.training_prompt(form, task)
            prompt = model.chat.prompt(asked) if form.chat else model.encode_prompt(asked)
            target = model.encode_reply(fenced(text)) if form.chat else model.encode_target(text)
        except InputError as error:
            raise InputError(f"{task.where}: {error}") from None
        if len(prompt) > most_prompt or len(target) > min(most_target, positions - len(prompt)):
            too_long.append(task)
        else:
            examples.append(model.generator.example(prompt, target))
    limits = f"--max-prompt-tokens={most_prompt} or --max-target-tokens={most_target}"
    if positions < most_prompt + most_target:
        limits += f" or the model's {positions} positions"
    if texts and not examples:
        raise InputError(f"Every {split} task is longer than {limits}; raise the limits.")
    if too_long:
        logger.warning(
            "%d of %d %s tasks are longer than %s, and are left out (%s).",
            *(len(too_long), len(texts), split, limits, listed(too_long)),
        )
    return examples
