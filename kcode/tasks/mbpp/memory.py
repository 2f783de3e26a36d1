"""Tasks as a run remembers them."""

from pathlib import Path

from kcode.environments.programs.task import ProgramTask
from kcode.environments.repository.task import RepositoryTask
from kcode.runs.provenance import Examples, RunRecord
from kcode.tasks.mbpp.data import TaskSet, load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings


def examples_of(task_set: TaskSet, cache_dir: Path | None) -> Examples[ProgramTask]:
    def reread(run: RunRecord) -> Examples[ProgramTask]:
        settings = DataSettings.from_flat(run.settings)
        return examples_of(load_tasks(settings, cache_dir, quiet=True), cache_dir)

    splits: dict[str, list[ProgramTask]] = {"train": []}
    for task in task_set.by_id.values():
        splits.setdefault(task_set.split_by_id[task.id], []).append(task)
    return Examples(
        "mbpp",
        task_set.fingerprint,
        splits,
        parts=_parts,
        label=lambda task: task.id,
        reread=reread,
        drawn=task_set.drawn,
        is_published=task_set.name.startswith("MBPP ("),
        passages=lambda task: (task.text, task.code),
    )


def _parts(task: ProgramTask) -> tuple[str, str, str]:
    if isinstance(task, RepositoryTask):  # One test may reach many functions.
        return task.text, task.code or "", ""
    tests = [
        *(task.written or task.tests),
        *(f"{case.stdin}|{case.expected}" for case in task.cases),
    ]
    return task.text, task.code or "", "".join(sorted(tests, key=lambda test: test.split()))
