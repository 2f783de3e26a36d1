"""`kcode tasks REPOSITORY`: turns a Python project with a pytest suite into a task file."""

import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kcode.config.command import Call, Result, Verb
from kcode.config.settings import Settings, group, setting
from kcode.data.splits import SPLITS, check_fractions, split_sizes
from kcode.errors import InputError
from kcode.execution.settings import SandboxSettings

if TYPE_CHECKING:
    from kcode.execution.program import Repository

logger = logging.getLogger(__name__)


class MakingSettings(Settings):
    """General."""

    repository: str | None = setting(None, "The project's folder.", positional=True)
    output: str = setting("tasks.jsonl", "The task file to write.")
    tests: tuple[str, ...] = setting(
        (), "Files or folders of tests, from the project's folder. Default: all that pytest finds."
    )
    all_tests: bool = setting(
        False, "A task keeps every test that reaches it, and not only up to 50 quick ones."
    )
    limit: int | None = setting(None, "At most so many tasks, drawn by the seed.", at_least=1)
    validation_fraction: float = setting(
        0.1, "The share held out for validation.", at_least=0, below=1
    )
    test_fraction: float = setting(0.2, "The share held out for testing.", at_least=0, below=1)
    split_seed: int = setting(0, "Draws the splits.")
    json: bool = setting(False, "Prints the result as one JSON object.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fractions(self.validation_fraction, self.test_fraction)


class TasksSettings(Settings):
    making: MakingSettings = group()
    sandbox: SandboxSettings = group()

    def __post_init__(self) -> None:
        if not self.making.repository:
            raise InputError("Give a project's folder, as in: kcode tasks . --output=tasks.jsonl")


def tasks(call: Call) -> Result:
    from kcode.data.source_folders import Skipped
    from kcode.environments.repository import making
    from kcode.environments.repository.files import digest_of, view_files
    from kcode.environments.repository.survey import survey
    from kcode.environments.repository.task_file import row_of
    from kcode.execution.sandbox import Sandbox
    from kcode.runs import storage

    settings = TasksSettings.from_flat(call.given)
    own, repository, skipped = settings.making, _repository(settings), Skipped()
    output, files = _output(own.output), view_files(root := Path(repository.root))
    digest, seed = digest_of(root, files), own.split_seed
    with Sandbox(settings.sandbox) as sandbox:
        found = survey(sandbox.suite(repository, lambda: files), str(own.repository))
        reached = list(making.candidates(repository, files, found, own.all_tests, skipped))
        logger.info("%d passing tests reach %d functions.", len(found.passing), len(reached))
        made = making.sound(reached, sandbox, own.limit, seed, skipped)
    if not made:
        raise InputError(
            f"{own.repository} gives no task. Of its functions and files, there are:{skipped}\n"
            "Add tests that import the project and check what its functions do."
        )
    made = [dataclasses.replace(task, digest=digest) for task in made]
    made, splits = making.split(made, own.test_fraction, own.validation_fraction, seed)
    lines = (json.dumps(row_of(task, splits[task.id], output.parent)) + "\n" for task in made)
    with storage.reporting(f"write {output}"):
        storage.write(storage.as_path(str(output)), "".join(lines).encode())
    values = {
        "tasks": len(made),
        "output": str(output),
        "splits": {name: [*splits.values()].count(name) for name in SPLITS},
        "left_out": dict(skipped.counts),
        "passing_tests": len(found.passing),
        "skipped_tests": found.skipped,
        "failing_tests": len(found.failing),
        "flaky_tests": len(found.flaky),
        "failing": found.failing,
        "flaky": found.flaky,
        "uncollected": found.uncollected,
    }
    text = (
        f"Tests: {len(found.passing):,} pass, {len(found.failing):,} fail, "
        f"{len(found.flaky):,} are flaky and {found.skipped:,} are skipped.\n"
        + f"Functions and files that give no task:{skipped}\n" * bool(skipped.counts)
        + f"{len(made):,} tasks are in {output}: {split_sizes(splits.values())}."
    )
    return Result(values, text)


def _repository(settings: TasksSettings) -> "Repository":
    from kcode.environments.repository.task_file import trust_mark
    from kcode.execution.program import Repository
    from kcode.execution.workers import interpreter
    from kcode.runs import storage

    own = settings.making
    if not os.path.isdir(root := os.path.realpath(os.path.expanduser(str(own.repository)))):
        raise InputError(f"{own.repository} is not a folder; give that of a Python project.")
    paths = [os.path.relpath(os.path.realpath(os.path.join(root, p)), root) for p in own.tests]
    for given, path in zip(own.tests, paths, strict=True):
        if path.startswith("..") or not os.path.exists(os.path.join(root, path)):
            raise InputError(f"--tests={given} is not in {own.repository}; give a path from there.")
    if python := settings.sandbox.python and interpreter(settings.sandbox.python):
        with storage.reporting(f"write {(mark := trust_mark(python))}"):
            storage.write(storage.as_path(str(mark)), os.fsencode(python))
    return Repository(root, python or None, tuple(paths))


def _output(given: str) -> Path:
    """Checked before the long work. Only an earlier task file is replaced."""
    from kcode.data.records import read_records
    from kcode.environments.repository.task_file import is_repository_task

    path = Path(given).expanduser()
    if "://" in given or path.suffix.lower() != ".jsonl":
        raise InputError(f"--output={given} is not a local .jsonl file; give one.")
    try:
        is_free = not os.path.lexists(path) or all(map(is_repository_task, read_records(path)))
    except InputError:
        is_free = False
    if not is_free or path.is_symlink():
        raise InputError(f"{path} exists and is no file of `kcode tasks`; give another --output.")
    return path


TASKS = Verb(
    "Turn a project's functions and tests into tasks.",
    TasksSettings,
    f"{__name__}:tasks",
    examples=("~/project --python=~/project/.venv --output=tasks.jsonl",),
)
