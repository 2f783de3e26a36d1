"""HumanEval's tasks, from the published set or a file like it."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.data.source_folders import data_files
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError

TASKS = 164
_DIGEST = "dabc115d7a6629ad"  # Of the published tasks and tests.


class TaskSet(NamedTuple):
    """`size` is that of the whole set, of which a file may hold a part."""

    name: str
    tasks: dict[str, ProgramTask]
    size: int


def passages(task: ProgramTask) -> list[str | None]:
    """What would give a task away in training data: its docstring, or its solution."""
    return [task.text.rpartition(f"def {task.entry_point}")[2].partition("\n")[2], task.code]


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


def load_benchmark(data: str, cache_dir: Path | None) -> TaskSet:
    records: Iterable[Record]
    if _is_named(data):
        from kcode.tasks.causal_lm.builder import humaneval_records  # TFDS is slow to import.

        records = humaneval_records(cache_dir)
    else:  # A record file without tasks is read too, so that the error says what it has.
        path = task_file(data) or Path(os.path.expanduser(data))
        is_records = os.path.isfile(path) and extension(path) in EXTENSIONS
        records = read_records(path) if is_records else []
    tasks: dict[str, ProgramTask] = {}
    for record in records:
        if (task := _task(record)).id in tasks:
            raise record.error(f"the task id {task.id} is used twice; give each task its own.")
        tasks[task.id] = task
    if not tasks:
        raise InputError(
            f"--data={data} is not humaneval, or a file of tasks with `task_id`, `prompt`, "
            "`entry_point` and `test`."
        )
    checks = {key: task.tests[0].rpartition("\n")[0] for key, task in tasks.items()}
    content = [[key, *tasks[key].text.split(), *checks[key].split()] for key in sorted(tasks)]
    is_published = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16] == _DIGEST
    is_part = all(key.startswith("HumanEval/") for key in tasks)
    size = max(len(tasks), TASKS * is_part)
    return TaskSet("HumanEval" if is_published else data, tasks, size)


def _is_named(data: str) -> bool:
    folded = data.lower().replace("-", "").replace("_", "")
    return folded == "humaneval" and not os.path.exists(data)


def _task(record: Record) -> ProgramTask:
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
    tests = (f"{test}\ncheck({name})",)
    return ProgramTask(record.key("task_id"), prompt, solution, tests=tests, entry_point=name)
