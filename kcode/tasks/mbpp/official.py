"""MBPP's official splits, and how its tasks are recognised in a local file.

Field names and small ids prove nothing, since people model their own files on MBPP. So
`official_digests.json` holds a short hash of each task, made by `digests`, and none of the data.
"""

import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kcode.environments.programs.task import ProgramTask

SPLIT_IDS = {
    "prompt": range(1, 11),
    "test": range(11, 511),
    "validation": range(511, 601),
    "train": range(601, 975),
}
EDITION_SIZES = {"full": 974, "sanitized": 427, "plus": 378}


def official_split(task: ProgramTask) -> str | None:
    """The split of a task that has the id and the text of one in MBPP, or is one of MBXP's."""
    is_mbxp = task.language != "python" and re.match("MB[A-Z]+P/", task.id)
    if not is_mbxp and _digest(task.id, task.text) not in _known()["texts"]:
        return None
    number = task.id.rpartition("/")[2]
    return next((split for split, ids in SPLIT_IDS.items() if number in map(str, ids)), None)


def edition_of(tasks: Sequence[ProgramTask]) -> str | None:
    """The edition that holds all these tasks with these very tests, if one does."""
    if not all(map(official_split, tasks)):
        return None
    found = {_tests_digest(task) for task in tasks}
    return next((edition for edition in EDITION_SIZES if found <= _known()[edition]), None)


def digests(editions: Mapping[str, Sequence[ProgramTask]]) -> dict[str, str]:
    """The content of `official_digests.json`, given the tasks of each edition."""
    table = {name: {_tests_digest(task) for task in tasks} for name, tasks in editions.items()}
    table["texts"] = {_digest(task.id, task.text) for tasks in editions.values() for task in tasks}
    return {name: " ".join(sorted(found)) for name, found in table.items()}


@functools.cache
def _known() -> dict[str, frozenset[str]]:
    table = json.loads(Path(__file__).with_name("official_digests.json").read_bytes())
    return {name: frozenset(found.split()) for name, found in table.items()}


def _tests_digest(task: ProgramTask) -> str:
    return _digest(task.id, task.text, task.setup, *task.tests)


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps([part.split() for part in parts]).encode()).hexdigest()[:8]
