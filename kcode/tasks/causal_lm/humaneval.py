"""HumanEval's tasks, from the published set or a file like it, and the judging of samples."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.data.source_folders import data_files
from kcode.errors import InputError
from kcode.execution.program import Program
from kcode.execution.sandbox import Sandbox
from kcode.judging.scoring import Judgement, judge_samples

TASKS = 164
_DIGEST = "dabc115d7a6629ad"  # Of the published tasks and tests.


class Task(NamedTuple):
    id: str
    prompt: str
    entry_point: str
    solution: str | None  # What follows the prompt.
    test: str  # Defines `check`.

    def program(self, code: str) -> Program:
        return Program(code, tests=(f"{self.test}\ncheck({self.entry_point})",))

    @property
    def passages(self) -> list[str | None]:
        """What would give the task away in training data: its docstring, or its solution."""
        own = self.prompt.rpartition(f"def {self.entry_point}")[2]
        return [own.partition("\n")[2], self.solution]


class Benchmark(NamedTuple):
    """`size` is that of the whole set, of which a file may hold a part."""

    name: str
    tasks: dict[str, Task]
    size: int


class Sample(NamedTuple):
    """A whole program, and what is known of how it was written."""

    task: Task
    solution: str
    notes: Mapping[str, Any] = {}


def task_file(data: str) -> Path | None:
    """The file that `--data` names, or that its folder holds alone, if that has such tasks."""
    path = Path(os.path.expanduser(data))
    if data and os.path.isdir(path):
        files = data_files(path, [file for file in path.iterdir() if not file.name.startswith(".")])
        path = files[0] if len(files) == 1 else path
    if not os.path.isfile(path) or extension(path) not in EXTENSIONS:
        return None
    first = next(read_records(path), None)
    return path if first and first.find("entry_point") else None


def is_benchmark(data: str) -> bool:
    return _is_named(data) or task_file(data) is not None


def load_benchmark(data: str, cache_dir: Path | None) -> Benchmark:
    records: Iterable[Record]
    if _is_named(data):
        from kcode.tasks.causal_lm.builder import humaneval_records  # TFDS is slow to import.

        records = humaneval_records(cache_dir)
    else:  # A record file without tasks is read too, so that the error says what it has.
        path = task_file(data) or Path(os.path.expanduser(data))
        is_records = os.path.isfile(path) and extension(path) in EXTENSIONS
        records = read_records(path) if is_records else []
    tasks: dict[str, Task] = {}
    for record in records:
        if (task := _task(record)).id in tasks:
            raise record.error(f"the task id {task.id} is used twice; give each task its own.")
        tasks[task.id] = task
    if not tasks:
        raise InputError(
            f"--data={data} is not humaneval, or a file of tasks with `task_id`, `prompt`, "
            "`entry_point` and `test`."
        )
    content = [[t.id, *t.prompt.split(), *t.test.split()] for t in sorted(tasks.values())]
    is_published = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16] == _DIGEST
    is_part = all(key.startswith("HumanEval/") for key in tasks)
    size = max(len(tasks), TASKS * is_part)
    return Benchmark("HumanEval" if is_published else data, tasks, size)


def read_samples(path: Path, benchmark: Benchmark) -> list[Sample]:
    """As in EvalPlus, a `solution` is a whole program and a `completion` follows the prompt."""
    samples = []
    for record in read_records(path):
        key = record.key("task_id")
        if (task := benchmark.tasks.get(key) or benchmark.tasks.get(f"HumanEval/{key}")) is None:
            raise record.error(
                f"the task id {key} is not in {benchmark.name}, whose ids are such as "
                f"{next(iter(benchmark.tasks))}. Give the --data that the samples are for."
            )
        field = record.find("solution", "completion") or "completion"
        is_whole = field == record.find("solution")
        samples.append(Sample(task, ("" if is_whole else task.prompt) + record.text(field)))
    if not samples:
        raise InputError(f"{path} holds no samples; add lines with `task_id` and `completion`.")
    return samples


def judge(
    benchmark: Benchmark, samples: Sequence[Sample], sandbox: Sandbox, ks: Sequence[int]
) -> Judgement:
    """EvalPlus reads the rows too."""
    scores, rows = judge_samples(samples, sandbox, ks, "solution")
    results = {"data": benchmark.name, "split": "test", **scores, "of_tasks": benchmark.size}
    return Judgement(results, rows)


def _is_named(data: str) -> bool:
    folded = data.lower().replace("-", "").replace("_", "")
    return folded == "humaneval" and not os.path.exists(data)


def _task(record: Record) -> Task:
    if not (name := record.text("entry_point").strip()).isidentifier():
        raise record.error(f"the entry point is {name[:40]!r}; give a function's name.")
    if record.has("plus_input"):
        raise record.error(
            "kcode runs `test`, and not EvalPlus's `plus_input`, so the score would not be "
            "HumanEval+. Use the edition that has all inputs in `test` (evalplus/humanevalplus on "
            "the Hugging Face hub), or --data=humaneval."
        )
    solution = record.text("canonical_solution") if record.has("canonical_solution") else None
    prompt, test = (record.text(field).replace("\r\n", "\n") for field in ("prompt", "test"))
    return Task(record.key("task_id"), prompt, name, solution, test)
