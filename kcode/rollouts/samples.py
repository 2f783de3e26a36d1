"""Programs that were written elsewhere, as episodes to judge. Imports no JAX."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kcode.config.command import Call
from kcode.data.records import Record, read_records
from kcode.environments.episode import Episode, T
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.judging.extraction import Completion

logger = logging.getLogger(__name__)


def passed_records(call: Call) -> list[Record] | None:
    """Those that the caller passed in place of a file, if any."""
    if call.samples is None:
        return None
    return [Record(fields, f"Program {number}") for number, fields in enumerate(call.samples, 1)]


def read_samples(
    call: Call,
    file: str,
    environment: ProgramEnvironment,
    tasks: Mapping[str, ProgramTask],
    data: str,
) -> list[Episode[ProgramTask]]:
    """An episode for each record of `task_id` and a program, in their order."""
    episodes, prefix = [], environment.id_prefix
    path, passed = Path(file).expanduser(), passed_records(call)
    for record in read_records(path) if passed is None else passed:
        key = record.key("task_id", "id")
        spellings = key, key.removeprefix(prefix), prefix + key
        if (task := next((tasks[one] for one in spellings if one in tasks), None)) is None:
            raise record.error(
                f"the task id {key} is not in {data}, whose ids are such as "
                f"{', '.join(list(tasks)[:3])}. Give the --data that the samples are for."
            )
        episodes.append(Episode(task, Completion(environment.read_code(record, task))))
    if not episodes:
        raise InputError(f"{path} holds no samples; add lines with `task_id` and `completion`.")
    return episodes


def sampled(tasks: Iterable[T], episodes: Sequence[Episode[T]], limit: int | None) -> list[T]:
    """The first `limit` of the tasks that have an episode."""
    ids = {episode.task.id for episode in episodes}
    kept = [task for task in tasks if task.id in ids][:limit]
    if kept and (left_out := len(ids) - len(kept)):
        logger.info("Leaving out the samples of %d tasks, by --split or --limit.", left_out)
    return kept
