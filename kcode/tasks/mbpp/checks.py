"""What each verb refuses before its code is imported. Imports no JAX."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.config.settings import flag
from kcode.data.splits import chosen_split
from kcode.data.text_files import read_text
from kcode.environments.programs import braced
from kcode.environments.programs.environment import REWARDS
from kcode.environments.programs.prompts import choose_format
from kcode.environments.programs.records.braced import tested
from kcode.environments.programs.task import ProgramTask
from kcode.environments.rewards import read_weights
from kcode.errors import InputError
from kcode.judging.assertions import idle_statement, parse
from kcode.judging.task_tests import read_tests
from kcode.tasks.mbpp.settings import SUPERVISED_ONLY, TaskSettings
from kcode.tasks.mbpp.splits import SPLITS
from kcode.training.checks import check_flags, check_lora_flags, without_teachers_endpoint
from kcode.training.rl_settings import check_rl_flags


def evaluate(given: Mapping[str, Any]) -> None:
    check_flags(given)
    choose_format(given.get("prompt"), own=None, is_encoder_decoder=False)
    if "split" in given:
        chosen_split(given["split"], SPLITS)


def train(given: Mapping[str, Any]) -> None:
    evaluate(without_teachers_endpoint(given))
    refuse_supervised_flags(given, given.get("rl"))
    check_rl_flags(given)
    check_lora_flags(given)
    if given.get("reward"):
        read_weights(given["reward"], REWARDS)


def generate(given: Mapping[str, Any]) -> None:
    evaluate(given)
    task_of(settings := TaskSettings.from_flat(given))
    signature_of(settings.signature, settings.language)


def refuse_supervised_flags(given: Mapping[str, Any], rl: str | None) -> None:
    """`rl` may also be a used folder's."""
    for name in (name for name in SUPERVISED_ONLY if rl in ("ppo", "grpo") and name in given):
        raise InputError(
            f"{flag(name)} is for supervised training, which --rl replaces; drop it, or see "
            f"{flag(SUPERVISED_ONLY[name])}."
        )


def task_of(settings: TaskSettings) -> ProgramTask:
    task = ProgramTask("", str(settings.task), where="the command line", language=settings.language)
    if settings.prelude is not None:
        task = dataclasses.replace(task, prelude=_prelude(settings.prelude, task.language))
    try:
        if task.language != "python":
            return tested(task, list(settings.test)) if settings.test else task
        tests = read_tests(list(settings.test)).tests if settings.test else ()
    except ValueError as error:
        raise InputError(f"--test: {error}") from None
    if fault := idle_statement(tests):
        raise InputError(f"--test: {fault}")
    return dataclasses.replace(task, tests=tests)


def _prelude(path: str, language: str) -> str:
    if language != "python":
        raise InputError(f"--prelude is for Python, and --language is {language}; drop one.")
    source = read_text(Path(path).expanduser())
    try:
        parse(source, path)
    except ValueError as error:
        raise InputError(f"--prelude: {error}") from None
    return source


def signature_of(text: str | None, language: str = "python") -> str:
    """`def add(a, b):`, from that or from `add(a, b)`."""
    if text is None:
        return ""
    if language != "python":
        return braced.signature_of(text)
    line = text.strip().removesuffix(":") + ":"
    line = line if line.startswith(("def ", "async def ", "class ")) else f"def {line}"
    try:
        parse(f"{line} pass", "it")
    except ValueError:
        raise InputError(
            f"--signature={text!r} is not one; write it as 'def add(a, b):'."
        ) from None
    return line
