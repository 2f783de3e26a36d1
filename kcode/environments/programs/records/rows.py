"""The rows of a file as tasks with ids, less the rows that cannot be used."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kcode.data.records import Record
from kcode.environments.programs.records.fields import Fields
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import nothing_usable, warn_of
from kcode.errors import InputError

_MOST_BEFORE_A_TASK = 1000  # After so many bad rows and no good one, this is no task file.


class Rows(NamedTuple):
    """`tasks` and their `records` are by id, in the file's order. So is why rows were `left_out`.

    `keys` has what orders and fingerprints each row: its `task_id` or `id`, else its position.
    """

    tasks: dict[str, ProgramTask]
    records: dict[str, Record]
    keys: dict[str, str]
    left_out: dict[str, str]


def read_rows(
    records: Iterable[Record], fields: Fields, read: Callable[[Record], ProgramTask], quiet: bool
) -> Rows:
    """Unless no row can be used, one that `read` refuses is only left out."""
    names = fields.names("id_field")
    own, others = names[:2], names[2:]
    rows: list[tuple[Record, ProgramTask | str]] = []
    places: dict[str, str] = {}
    has_task = False
    for record in records:
        if record.has(*own):
            if (task_id := record.key(*own)) in places:
                raise record.error(
                    f"the task id {task_id} is already used at {places[task_id]}; "
                    "give each task its own, or pick another field with --id-field."
                )
            places[task_id] = record.where
        try:
            rows.append((record, record.fault or read(record)))
            has_task = has_task or not record.fault
        except InputError as error:
            rows.append((record, str(error)))
        if not has_task and len(rows) == _MOST_BEFORE_A_TASK:
            break
    if rows and not has_task:
        raise nothing_usable([str(cause) for _, cause in rows])

    keys = [str(position) for position in range(1, len(rows) + 1)]
    if places:  # A row that is no task, such as one of totals, need not have an id.
        keys = [
            record.key(*own) if record.has(*own) or not isinstance(task, str) else f"row {key}"
            for (record, task), key in zip(rows, keys, strict=True)
        ]
    ids = keys if places else _problem_ids([record for record, _ in rows], others, keys)
    found = Rows({}, {}, dict(zip(ids, keys, strict=True)), {})
    for task_id, (record, task) in zip(ids, rows, strict=True):
        if isinstance(task, str):
            found.left_out[task_id] = task
        else:
            found.tasks[task_id] = dataclasses.replace(task, id=task_id)
            found.records[task_id] = record
    if not quiet:
        warn_of(found.left_out, len(rows))
    return found


def _problem_ids(records: Sequence[Record], names: Sequence[str], keys: list[str]) -> list[str]:
    """These may repeat, as APPS's do across its splits. Each then has its position after it."""
    ids = [record.key(*names) if record.has(*names) else "" for record in records]
    counts = collections.Counter(ids)
    if set(counts) <= {""}:
        return keys
    return [
        one if one and counts[one] == 1 else f"{one or 'row'} {key}"
        for one, key in zip(ids, keys, strict=True)
    ]
