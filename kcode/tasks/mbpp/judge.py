"""Runs samples against their tasks' tests, and scores them. Imports no JAX."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kcode.execution.sandbox import Sandbox
from kcode.judging import protocols
from kcode.judging.rewards import Completion
from kcode.judging.scoring import Judgement, judge_samples
from kcode.tasks.mbpp.task import Task


class Sample(NamedTuple):
    """A program for a task, and what is known of how it was written."""

    task: Task
    completion: Completion
    notes: Mapping[str, Any] = {}


def listed(tasks: Sequence[Task]) -> str:
    """The first few ids, for a message."""
    return protocols.listed([task.id for task in tasks])


def judge(samples: Sequence[Sample], sandbox: Sandbox, ks: Sequence[int] = ()) -> Judgement:
    scores, rows = judge_samples(samples, sandbox, ks, "completion")
    if any(sample.notes for sample in samples):
        scores["outputs_at_length_limit"] = sum(row["ended_by"] == "length" for row in rows)
        scores["prompts_shortened"] = len({r["task_id"] for r in rows if r["prompt_shortened"]})
    return Judgement(scores, rows)
