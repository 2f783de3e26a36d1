"""The file that `kcode tasks` writes: JSON Lines, with a task on each."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kcode.data.records import Record, read_records
from kcode.data.scope import Scope
from kcode.data.splits import SPLITS, chosen_split, split_named
from kcode.environments.programs.records.fields import FIELD_NAMES, Fields
from kcode.environments.programs.records.rows import read_rows
from kcode.environments.repository.copies import shape_of
from kcode.environments.repository.source import SourceFile
from kcode.environments.repository.task import RepositoryTask
from kcode.errors import InputError
from kcode.execution.program import Repository
from kcode.machine.cache import default_cache_dir

FORMAT_VERSION = 1

_AGAIN = "run `kcode tasks` again"


class TaskFile(NamedTuple):
    """By id: the tasks, their splits, and why other rows gave no task."""

    tasks: Mapping[str, RepositoryTask]
    splits: Mapping[str, str]
    left_out: Mapping[str, str]

    def split(self, name: str) -> list[RepositoryTask]:
        """The tasks of `train`, `validation`, `test` or `all`. There may be none."""
        name = chosen_split(name)
        return [task for task in self.tasks.values() if name in ("all", self.splits[task.id])]


def read_task_file(path: Path, quiet: bool = False) -> TaskFile:
    """Reads a task file and its repository, and runs nothing.

    A task whose function has changed since is left out, with a warning unless `quiet`. Before
    scoring tasks, pass them through `kcode.environments.repository.vetting.vet`.
    """
    fields = Fields(dict.fromkeys(FIELD_NAMES))
    rows = read_rows(read_records(path), fields, Reader(path.parent).read, quiet)
    if not rows.tasks:
        raise InputError(f"{path} holds no tasks; write it with `kcode tasks`.")
    splits = {}
    for key, record in rows.records.items():
        if (split := split_named(record.text("split"))) is None:
            raise record.error(f"its `split` is none of {', '.join(SPLITS)}; mend it.")
        splits[key] = split
    tasks = [task for task in rows.tasks.values() if isinstance(task, RepositoryTask)]
    return TaskFile({task.id: task for task in hiding(tasks, splits)}, splits, rows.left_out)


def is_repository_task(record: Record) -> bool:
    return record.has("repository") and record.has("format_version")


def hiding(tasks: Sequence[RepositoryTask], splits: Mapping[str, str]) -> list[RepositoryTask]:
    """The tasks, with those to train on hiding the functions of all others from their prompts."""
    held_out = frozenset(shape_of(t.definition.code) for t in tasks if splits[t.id] != "train")
    return [
        dataclasses.replace(task, hidden_shapes=held_out) if splits[task.id] == "train" else task
        for task in tasks
    ]


def row_of(task: RepositoryTask, split: str, folder: Path) -> dict[str, Any]:
    """A task as a line of a file in `folder`."""
    repository = task.repository
    return {
        "task_id": task.id,
        "format_version": FORMAT_VERSION,
        "split": split,
        "repository": repository.root,
        "repository_from_here": os.path.relpath(repository.root, os.path.realpath(folder)),
        "python": repository.python,
        "test_paths": repository.test_paths,
        "digest": task.digest,
        "path": task.path,
        "name": task.definition.name,
        "text": task.text,
        "code": task.code,
        "tests": task.tests,
        "visible_tests": task.visible,
        "held_out": task.held_out,
    }


def trust_mark(python: str) -> Path:
    """Exists if this user has given that `--python`. A file from elsewhere may name any program."""
    return default_cache_dir() / "interpreters" / hashlib.sha256(os.fsencode(python)).hexdigest()


class Reader:
    """Makes tasks of the rows of a file in `folder`, and reads each source file once."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._files = folder, dict[tuple[str, str], SourceFile | str]()

    def read(self, record: Record) -> RepositoryTask:
        """Raises `InputError` for a row that gives none."""
        if not is_repository_task(record):
            raise record.error("`kcode tasks` did not write it; remove it, or give another file.")
        if (version := record.key("format_version")) != str(FORMAT_VERSION):
            raise record.error(
                f"it has format {version}, and this kcode reads format {FORMAT_VERSION}. Upgrade "
                "kcode."
            )
        path, name, root = record.text("path"), record.text("name"), self._root(record)
        if (root, path) not in self._files:
            self._files[root, path] = _source_file(Path(root), path)
        if isinstance(file := self._files[root, path], str):
            raise record.error(f"{Path(root, path)} {file}; restore it, or {_AGAIN}.")
        code = record.text("code").replace("\r\n", "\n")
        if name not in file.definitions or file.definitions[name].code.rstrip() != code.rstrip():
            raise record.error(
                f"`{name}` in {Path(root, path)} has changed since the file was written; restore "
                f"it, or {_AGAIN}."
            )
        if not (tests := _texts(record, "tests")):
            raise record.error(f"it has no `tests`; {_AGAIN}.")
        python = record.text("python") if record.has("python") else None
        repository = Repository(root, python, _texts(record, "test_paths"))
        return dataclasses.replace(
            RepositoryTask.of(repository, path, file, name),
            where=record.where,
            tests=tests,
            visible=tuple(test for test in _texts(record, "visible_tests") if test in tests),
            held_out=_texts(record, "held_out"),
            digest=str(record.get("digest")),
        )

    def _root(self, record: Record) -> str:
        """Where it lies as seen from the task file, as both may move, or else where it was."""
        places = [Path(record.text("repository"))]
        if self._folder and record.has("repository_from_here"):
            places.insert(0, self._folder / record.text("repository_from_here"))
        found = [place for place in places if os.path.isfile(place / record.text("path"))]
        if not found and not os.path.isdir(places[-1]):
            raise record.error(
                f"its repository is no longer in {places[-1]}. Move it back, put its new path in "
                f"the file's `repository` fields, or {_AGAIN}."
            )
        return os.path.realpath(found[0] if found else places[-1])


def _source_file(root: Path, path: str) -> SourceFile | str:
    """Or what is wrong with it."""
    if os.path.isabs(path) or ".." in path.split("/") or Scope(root).full_refusal(root / path):
        return "is hidden, ignored by git or outside the repository"
    try:
        return SourceFile((root / path).read_text("utf-8-sig"))
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except ValueError:
        return "is no longer valid Python in UTF-8"


def _texts(record: Record, name: str) -> tuple[str, ...]:
    try:
        value = record.get(name) or []
        value = json.loads(value) if isinstance(value, str) else value  # As a table holds a list.
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(one, str) for one in value):
        raise record.error(f"`{name}` is not a list of strings; mend it, or {_AGAIN}.")
    return tuple(value)
