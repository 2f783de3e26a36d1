"""What junk, models' failed attempts and references earn from the `tests` reward.

    KCODE_TEST_DATA=FOLDER python benchmarks/reward_ranks.py

The attempts are ChatGPT's on HumanEval, and those that KodCode publishes with its tasks.
"""

import collections
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from kcode.data.records import read_records
from kcode.environments.episode import Episode
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.task import ProgramTask
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.extraction import Completion

DATA = Path(os.environ["KCODE_TEST_DATA"])
CONSTANTS = ("False", "0", "[]")
Attempts = Iterator[tuple[ProgramTask, list[str]]]


def humaneval() -> Attempts:
    replies = read_records(DATA / "replies/ChatGPT-CoT-HumanEval.jsonl")
    attempts = {record.get("task_id"): record.get("source_codes") for record in replies}
    for task in map(read_task, read_records(DATA / "humaneval/HumanEval.jsonl.gz")):
        yield task, [task.opening + "\n" + code for code in attempts[task.id]]


def kodcode() -> Attempts:
    for record in read_records(DATA / "kodcode/KodCode_prefill_200.json"):
        trials = record.get("trials").values()
        failed = [one["solution_code"] for one in trials if one and one["test_result"] != "Pass"]
        yield read_task(record), list(filter(None, failed))[:1]


def measure(environment: ProgramEnvironment, tasks: Attempts) -> dict[str, list[float]]:
    earned, reward = collections.defaultdict(list), environment.rewards()["tests"]
    for task, attempts in tasks:
        junk = ["".join(f"def {n}(*a, **k): return {c}\n" for n in task.called) for c in CONSTANTS]
        kinds = {"x=1": ["x=1"], "best constant": junk, "failed attempt": attempts}
        for kind, codes in (kinds | {"reference": [str(task.code)]}).items():
            values = reward([Episode(task, Completion(code)) for code in codes])
            if values and (kind != "failed attempt" or max(values) < 1):
                earned[kind].append(max(values))
    return earned


if __name__ == "__main__":
    with Sandbox(SandboxSettings(timeout=3, workers=1)) as sandbox:
        for tasks in humaneval, kodcode:
            for kind, values in measure(ProgramEnvironment(sandbox), tasks()).items():
                paid = f"{sum(map(bool, values))} of {len(values)} earn something"
                print(f"{tasks.__name__:10}{kind:16}mean {statistics.fmean(values):.3f}, {paid}")
