"""HumanEval's tasks, from the published set or a file like it."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kcode.data.hub import data_path
from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.data.source_folders import data_files
from kcode.environments.programs.records.fields import Fields
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.records.rows import read_rows
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import Vetted, vet
from kcode.errors import InputError

if TYPE_CHECKING:
    from kcode.execution.sandbox import Sandbox

TASKS = 164
# By a digest of their prompts and tests. HumanEval+ is published as inputs, and as scripts.
_PUBLISHED = {
    "be4a67b263193b70": "HumanEval",
    "654506d8daeca3ec": "HumanEval+",
    "7ae4dd5d95aec6c3": "HumanEval+",
}


class TaskSet(NamedTuple):
    """`size` is that of the whole set, of which a file may hold a part.

    `left_out` says, by id, why rows gave no task.
    """

    name: str
    tasks: dict[str, ProgramTask]
    size: int
    left_out: Mapping[str, str]
    is_published: bool
    ids: Sequence[str]  # Of both, in order.

    def vet(self, tasks: Sequence[ProgramTask], sandbox: "Sandbox") -> Vetted:
        """Runs the tests of those of its tasks that a command uses, unless they are known."""
        if self.is_published:
            return Vetted({task.id: task for task in tasks}, {})
        return vet(tasks, sandbox, self.left_out)


def passages(task: ProgramTask) -> list[str | None]:
    """What would give a task away in training data: its docstring, or its solution."""
    docstring = task.text.rpartition(f"def {task.entry_point}")[2].partition("\n")[2]
    return [docstring, task.code and task.code.removeprefix(task.text)]


def task_file(data: str) -> Path | None:
    """The file that `--data` names, or that its folder holds alone, if that has such tasks."""
    path = data_path(data)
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
        path = task_file(data) or data_path(data)
        is_records = os.path.isfile(path) and extension(path) in EXTENSIONS
        records = read_records(path) if is_records else []
    tasks, _, keys, left_out = read_rows(records, Fields(), _task, quiet=False)
    if not tasks:
        raise InputError(
            f"--data={data} is not humaneval, or a file of tasks with `task_id`, `prompt`, "
            "`entry_point` and `test`."
        )
    digest = hashlib.sha256()
    for key, task in sorted(tasks.items()):
        digest.update(" ".join(" ".join((key, task.text, *task.tests, "")).split()).encode())
    name = _PUBLISHED.get(digest.hexdigest()[:16])
    is_part = all(key.startswith("HumanEval/") for key in tasks)
    size = max(len(tasks) + len(left_out), TASKS * is_part)
    return TaskSet(name or data, tasks, size, left_out, bool(name), list(keys))


def _is_named(data: str) -> bool:
    folded = data.lower().replace("-", "").replace("_", "")
    return folded == "humaneval" and not os.path.exists(data)


def _task(record: Record) -> ProgramTask:
    """Here every prompt is the beginning of its program."""
    record.require("task_id")
    record.require("entry_point")
    text = record.text("prompt", "complete_prompt").replace("\r\n", "\n")
    task = read_task(record, Fields({"text_field": record.find("prompt", "complete_prompt")}))
    is_rest = task.code and not task.opening and f"def {task.entry_point}" not in task.code
    code = f"{text}{task.code}" if is_rest else task.code
    return dataclasses.replace(task, text=text, opening=text, code=code)
