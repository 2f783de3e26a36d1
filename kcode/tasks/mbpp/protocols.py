"""The prompts of MBPP's published protocols, and its samples in EvalPlus's format."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from kcode.environments.programs import prompts
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.judging.protocols import Protocol
from kcode.models.prompt_format import PromptFormat
from kcode.tasks.mbpp.data import TaskSet

_FULL = "MBPP (full)"
_SHOTS = ("2", "3", "4")
_SHOT = (
    "You are an expert Python programmer, and here is your task: {text} Your code should pass "
    "these tests:\n\n{tests}\n[BEGIN]\n"
)


def prompt_of(protocol: Protocol, task_set: TaskSet) -> PromptFormat:
    if task_set.name != _FULL:
        raise InputError(
            f"--protocol={protocol.name} is for {_FULL}, and this is {task_set.name}. Give "
            "--data=mbpp, or a whole copy of it."
        )
    if protocol.name == "bigcode":
        return dataclasses.replace(prompts.NAMED["docstring"], stop_strings=protocol.stops)
    shots = [task_set.by_id[key] for key in _SHOTS]
    solved = [f"{prompts.render(_SHOT, raw_fields(t))}{t.code}\n[DONE]\n\n" for t in shots]
    return PromptFormat("".join(solved) + _SHOT, protocol.stops)


def raw_fields(task: ProgramTask) -> dict[str, str]:
    """A protocol shows a task as it was published, stray white space and all."""
    tests = {"test": task.tests[0], "tests": "\n".join(task.tests)}
    return {"text": task.text, "signature": ""} | tests


def evalplus_files(
    task_set: TaskSet, rows: Iterable[Mapping[str, Any]]
) -> dict[str, list[dict[str, str]]]:
    """The samples as EvalPlus reads them, if they are of MBPP."""
    prefix = Functions.id_prefix
    samples = [
        {"task_id": prefix + row["task_id"].removeprefix(prefix), "solution": row["completion"]}
        for row in rows
    ]
    return {"evalplus.jsonl": samples} if task_set.name.startswith("MBPP (") else {}
