"""The tasks of a run: loaded, checked, split and fingerprinted."""

import dataclasses
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kcode.config.settings import flag
from kcode.data.records import Record
from kcode.data.splits import chosen_split, split_named, split_sizes
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.program import Verdict
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.mbpp.official import EDITION_SIZES, edition_of, official_split
from kcode.tasks.mbpp.sources import read_source
from kcode.tasks.mbpp.splits import SPLITS, assign_splits
from kcode.tasks.mbpp.task import FIELD_NAMES, field_names, read_task

if TYPE_CHECKING:
    from kcode.execution.sandbox import Sandbox

logger = logging.getLogger(__name__)

_MOST_LISTED = 10
_RUN_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class TaskSet:
    """Tasks in the order of their ids, whatever their order in the file.

    `name` is what a score is said to be measured on. `fingerprint` covers content and splits.
    `drawn` names the splits that were not given.
    """

    name: str
    fingerprint: str
    by_id: Mapping[str, ProgramTask] = dataclasses.field(repr=False)
    split_by_id: Mapping[str, str] = dataclasses.field(repr=False)
    drawn: tuple[str, ...] = ()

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
    if not (rows := list(_checked(found, settings))):
        raise InputError(f"{name} holds no tasks; add some, or give another --data.")
    records = [record for record, _, _ in rows]
    has = {setting: _is_used(records, settings, setting) for setting in FIELD_NAMES}

    by_id: dict[str, ProgramTask] = {}
    given: dict[str, str] = {}
    for position, (record, split, task) in enumerate(rows, 1):
        task_id = str(position)
        if has["id_field"]:
            task_id = record.key(*field_names(settings, "id_field"))
        by_id[task_id] = dataclasses.replace(task, id=task_id)
        if has["split_field"] and (split is None or settings.split_field):
            split = _read_split(record, settings)
        if split:
            given[task_id] = split

    tasks = sorted(by_id.values(), key=_natural_order)
    splits, how = assign_splits(tasks, given, settings)
    edition = edition_of(tasks)
    if edition and all(splits[task.id] == official_split(task) for task in tasks):
        part = f", {len(tasks)} of {EDITION_SIZES[edition]} tasks"
        name = f"MBPP ({edition}{part if len(tasks) < EDITION_SIZES[edition] else ''})"
    drawn = tuple(split for split in SPLITS[1:3] if split not in given.values())
    task_set = TaskSet(name, _fingerprint(tasks, splits), {t.id: t for t in tasks}, splits, drawn)
    if not quiet:
        logger.info("Data: %s: %s (%s).", name, task_set.sizes(), how)
    return task_set


def report_references(tasks: Sequence[ProgramTask], sandbox: "Sandbox") -> list[str]:
    """Warns of the references that fail their own tests, and returns their ids."""
    solved = [task for task in dict.fromkeys(tasks) if task.code is not None]
    parts = (solved[start : start + _RUN_AT_ONCE] for start in range(0, len(solved), _RUN_AT_ONCE))
    outcomes = itertools.chain.from_iterable(
        sandbox.run([task.program(task.code or "") for task in part]) for part in parts
    )
    failed = [
        (task, outcome)
        for task, outcome in zip(solved, outcomes, strict=True)
        if outcome.verdict != Verdict.PASSED
    ]
    if failed:
        lines = [
            f"  task {task.id} ({task.where}): {outcome.verdict}: {outcome.detail}"
            for task, outcome in failed[:_MOST_LISTED]
        ]
        if rest := failed[_MOST_LISTED:]:
            lines.append(f"  and tasks {', '.join(task.id for task, _ in rest)}")
        logger.warning(
            "%d of %d reference solutions fail their own tests. Mend the code or the tests:\n%s",
            len(failed),
            len(solved),
            "\n".join(lines),
        )
    return [task.id for task, _ in failed]


def _checked(
    rows: Iterable[tuple[Record, str | None]], settings: DataSettings
) -> Iterator[tuple[Record, str | None, ProgramTask]]:
    """Each row with its task, which has no id yet. Reading stops at the first bad record."""
    places: dict[str, str] = {}
    for record, split in rows:
        if record.has(*(names := field_names(settings, "id_field"))):
            if (task_id := record.key(*names)) in places:
                raise record.error(
                    f"the task id {task_id} is already used at {places[task_id]}; "
                    "give each task its own, or pick another field with --id-field."
                )
            places[task_id] = record.where
        task = read_task(record, "", settings)
        if record.has(*field_names(settings, "split_field")) and (
            not split or settings.split_field
        ):
            _read_split(record, settings)
        yield record, split, task


def _is_used(records: Sequence[Record], settings: DataSettings, setting: str) -> bool:
    """Whether any record fills a field. One that a flag names must at least be there."""
    names = field_names(settings, setting)
    if getattr(settings, setting) is not None and not any(r.find(*names) for r in records):
        raise records[0].missing(names, flag(setting))
    return any(record.has(*names) for record in records)


def _read_split(record: Record, settings: DataSettings) -> str:
    value = record.text(*field_names(settings, "split_field"), flag="--split-field")
    if (split := split_named(value, SPLITS)) is None:
        raise record.error(
            f"the split {value[:40]!r} is not known; use {', '.join(SPLITS[:-1])} or {SPLITS[-1]}, "
            "or pick another field with --split-field."
        )
    return split


def _natural_order(task: ProgramTask) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), task.id), task.id


def _fingerprint(tasks: Sequence[ProgramTask], splits: Mapping[str, str]) -> str:
    digest = hashlib.sha256()
    for task in tasks:
        cases = [text for case in task.cases for text in (case.stdin, case.expected)]
        parts = [task.id, splits[task.id], task.text, task.code or "", task.setup]
        # Line ends inside a table's cells change when the file passes through Windows.
        content = [[s.replace("\r\n", "\n") for s in group] for group in (parts, task.tests, cases)]
        digest.update(json.dumps(content).encode())
    return digest.hexdigest()[:16]
