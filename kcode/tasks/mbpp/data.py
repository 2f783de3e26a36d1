"""The tasks of a run: loaded, checked, split and fingerprinted."""

import dataclasses
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from kcode.config.settings import flag, refuse_idle
from kcode.data.hub import data_path
from kcode.data.records import Record
from kcode.data.splits import chosen_split, split_named, split_sizes
from kcode.environments.programs.records.fields import FIELD_NAMES, Fields
from kcode.environments.programs.records.reader import given_prelude, read_task
from kcode.environments.programs.records.rows import Rows, read_rows
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import Vetted, vet
from kcode.environments.repository import task_file, vetting
from kcode.environments.repository.task import RepositoryTask
from kcode.errors import InputError
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.mbpp.official import EDITION_SIZES, edition_of, official_split
from kcode.tasks.mbpp.sources import read_source
from kcode.tasks.mbpp.splits import SPLITS, assign_splits

if TYPE_CHECKING:
    from kcode.execution.sandbox import Sandbox

logger = logging.getLogger(__name__)

_VETTED = ("starter", "tally")  # By kcode's tests.


@dataclasses.dataclass(frozen=True)
class TaskSet:
    """Tasks in the order of their ids, whatever their order in the file.

    `name` is what a score is said to be measured on. `fingerprint` covers content and splits.
    `drawn` names the splits that were not given. `left_out` says, by id, why rows gave no task.
    """

    name: str
    fingerprint: str
    by_id: Mapping[str, ProgramTask] = dataclasses.field(repr=False)
    split_by_id: Mapping[str, str] = dataclasses.field(repr=False)
    drawn: tuple[str, ...] = ()
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_published: bool = False
    ids: Sequence[str] = dataclasses.field(default=(), repr=False)  # Of both, in order.

    @property
    def is_of_repository(self) -> bool:
        """Whether `kcode tasks` made it."""
        return isinstance(next(iter(self.by_id.values())), RepositoryTask)

    def vet(self, tasks: Sequence[ProgramTask], sandbox: "Sandbox") -> Vetted:
        """Runs the tests of those of its tasks that a command uses."""
        if self.is_of_repository:
            return vetting.vet(cast(Sequence[RepositoryTask], tasks), sandbox, self.left_out)
        return vet(tasks, sandbox, self.left_out, self.is_published)

    def split(self, name: str) -> list[ProgramTask]:
        """The tasks of `train`, `validation`, `test`, `prompt` or `all`. Never empty."""
        if (split := chosen_split(name, SPLITS)) == "all":
            return list(self.by_id.values())
        tasks = [task for task in self.by_id.values() if self.split_by_id[task.id] == split]
        if not tasks:
            drawn = f"with none given, use 3 or more tasks and a --{split}-fraction above 0"
            raise InputError(
                f"The {split} split of {self.name} is empty; it has {self.sizes()}. Add tasks "
                f"whose `split` field is {split}{f' ({drawn})' if split in SPLITS[1:3] else ''}, "
                "or evaluate with --split=all."
            )
        return tasks

    def size_of(self, splits: Iterable[str]) -> int:
        """How many tasks those splits have together."""
        return len({task.id for name in splits for task in self.split(name)})

    def sizes(self) -> str:
        return split_sizes(self.split_by_id.values(), SPLITS)


def load_tasks(
    settings: DataSettings, cache_dir: Path | None = None, quiet: bool = False
) -> TaskSet:
    """Reads and checks all of `--data`, and logs how it was split. No code is run."""
    name, found = read_source(settings.data, cache_dir)
    fields = Fields({setting: getattr(settings, setting) for setting in FIELD_NAMES})
    file_splits: dict[str, str | None] = {}  # By a record's place.

    first = list(itertools.islice(found := iter(found), 1))
    is_of_repository = any(task_file.is_repository_task(record) for record, _ in first)

    def records() -> Iterator[Record]:
        for record, split in itertools.chain(first, found):
            file_splits[record.where] = None if settings.split_field else split
            if record.has(*fields.names("split_field")) and not file_splits[record.where]:
                _read_split(record, fields)  # A bad one stops the reading.
            yield record

    read = _reader(settings) if is_of_repository else lambda record: read_task(record, fields)
    rows = read_rows(records(), fields, read, quiet)
    if not rows.tasks:
        raise InputError(f"{name} holds no tasks; add some, or give another --data.")
    has = {setting: _is_used([*rows.records.values()], fields, setting) for setting in FIELD_NAMES}
    given = {
        task_id: split
        for task_id, record in rows.records.items()
        if (
            split := file_splits[record.where]
            or (has["split_field"] and _read_split(record, fields))
        )
    }

    ids = sorted(rows.keys, key=lambda task_id: _natural_order(rows.keys[task_id]))
    tasks = [rows.tasks[task_id] for task_id in ids if task_id in rows.tasks]
    splits, how = assign_splits(tasks, given, settings, rows.keys)
    if is_of_repository:
        tasks = [*task_file.hiding(cast(list[RepositoryTask], tasks), splits)]
    edition = edition_of(tasks)
    if edition and all(splits[task.id] == official_split(task) for task in tasks):
        part = f", {len(tasks)} of {EDITION_SIZES[edition]} tasks"
        name = f"MBPP ({edition}{part if len(tasks) < EDITION_SIZES[edition] else ''})"
    drawn = tuple(split for split in SPLITS[1:3] if split not in given.values())
    fingerprint, by_id = _fingerprint(tasks, splits, rows), {task.id: task for task in tasks}
    is_known = bool(edition) or settings.data.lower() in _VETTED
    task_set = TaskSet(name, fingerprint, by_id, splits, drawn, rows.left_out, is_known, ids)
    if not quiet:
        logger.info("Data: %s: %s (%s).", name, task_set.sizes(), how)
    return task_set


def _reader(settings: DataSettings) -> Callable[[Record], ProgramTask]:
    chosen = [name for name in FIELD_NAMES if getattr(settings, name)]
    idle = ("text_field", "code_field", "tests_field", "setup_field")
    refuse_idle(chosen, idle, "on a file of `kcode tasks`")
    path = data_path(settings.data)
    return task_file.Reader(path if path.is_dir() else path.parent).read


def _is_used(records: Sequence[Record], fields: Fields, setting: str) -> bool:
    """Whether any record fills a field. One that a flag names must at least be there."""
    names = fields.names(setting)
    if fields.chosen[setting] is not None and not any(r.find(*names) for r in records):
        raise records[0].missing(names, flag(setting))
    return any(record.has(*names) for record in records)


def _read_split(record: Record, fields: Fields) -> str:
    value = record.text(*fields.names("split_field"), flag="--split-field")
    if (split := split_named(value, SPLITS)) is None:
        raise record.error(
            f"the split {value[:40]!r} is not known; use {', '.join(SPLITS[:-1])} or {SPLITS[-1]}, "
            "or pick another field with --split-field."
        )
    return split


def _natural_order(key: str) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), key), key


def _fingerprint(tasks: Sequence[ProgramTask], splits: Mapping[str, str], rows: Rows) -> str:
    digest = hashlib.sha256()
    for task in tasks:
        cases = [text for case in task.cases for text in (case.stdin, case.expected)]
        parts = [rows.keys[task.id], splits[task.id], task.text, task.code or "", task.setup]
        if task.language == "python" and (prelude := given_prelude(rows.records[task.id])):
            parts.append(prelude)
        if isinstance(task, RepositoryTask):  # Its prompt is made from its file.
            parts += [task.file.digest, *task.held_out]
        # Line ends inside a table's cells change when the file passes through Windows.
        groups = parts, task.written or task.tests, cases
        content = [[s.replace("\r\n", "\n") for s in group] for group in groups]
        digest.update(json.dumps(content).encode())
    return digest.hexdigest()[:16]
