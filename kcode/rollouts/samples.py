"""Programs and replies that were written elsewhere, as episodes to judge. Imports no JAX."""

import collections
import contextlib
import json
import logging
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from kcode.config.command import Call
from kcode.data.records import Record, stream_records
from kcode.environments.episode import Episode, T
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.records.fields import FIELD_NAMES
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import Vetted, nothing_usable
from kcode.errors import InputError
from kcode.judging.extraction import Completion
from kcode.judging.outlines import python
from kcode.judging.replies import reply_text
from kcode.runs.spool import Spool

logger = logging.getLogger(__name__)

# The first of these that a record has holds its sample, or a list of its samples.
_ONE = ("completion", "response", "reply", "generation")
_SEVERAL = ("completions", "responses", "generations")
_CHATS = ("messages", "conversations")
_LISTED = "generations.json"  # What a record calls one of that file's lists.


def passed_records(call: Call) -> list[Record] | None:
    """Those that the caller passed in place of a file, if any."""
    if call.samples is None:
        return None
    return [Record(fields, f"Program {number}") for number, fields in enumerate(call.samples, 1)]


class Samples:
    """Samples that have been checked, and wait on disk. Each becomes an episode as it is read.

    Attributes:
        counts: how many each task has, by its id.
        unread: the same for the rows of the data that gave no task.
    """

    def __init__(self, environment: ProgramEnvironment, tasks: Mapping[str, ProgramTask]) -> None:
        self._environment, self._tasks, self._spool = environment, tasks, Spool()
        self._order: Sequence[str] = ()
        self.counts, self.unread = collections.Counter[str](), collections.Counter[str]()

    def add(self, key: str | int, field: str, texts: Sequence[str]) -> None:
        """`key` is a task's id, or its place in an order that `follow` is yet to give."""
        self._spool.extend([key, field, text] for text in texts)
        if isinstance(key, str):
            self.counts[key] += len(texts)

    def follow(self, order: Sequence[str], counts: Sequence[int]) -> None:
        self._order = order
        self.counts.update(dict(zip(order, counts, strict=False)))

    def __iter__(self) -> Iterator[Episode[ProgramTask]]:
        return self.of(self._tasks)

    def left_out(self, vetted: Vetted) -> dict[str, int]:
        """A note of how many samples are of tasks that cannot be used."""
        if count := sum(self.counts[key] + self.unread[key] for key in vetted.left_out):
            logger.warning("Leaving out %d samples of tasks that cannot be used.", count)
        return {"samples_left_out": count}

    def of(self, tasks: Mapping[str, ProgramTask]) -> Iterator[Episode[ProgramTask]]:
        """Those of some tasks, in the file's order."""
        for key, field, text in self._spool:
            if (key := key if isinstance(key, str) else self._order[key]) in tasks:
                task = tasks[key]
                is_whole = field in ("solution", _LISTED) and self._environment.takes_whole_programs
                is_whole = is_whole and bool(python.tree(text))
                code = text if field == "judged" or is_whole else self._environment.read(task, text)
                yield Episode(task, Completion(code))


def read_samples(
    call: Call,
    file: str,
    environment: ProgramEnvironment,
    tasks: Mapping[str, ProgramTask],
    data: str,
    *,
    orders: Sequence[Sequence[str]] = (),
    limit: int | None = None,
    left_out: Mapping[str, str] = MappingProxyType({}),
) -> Samples:
    """Reads all of `--samples` once, so that a bad record is refused before anything runs.

    bigcode-evaluation-harness's lists have no ids. `orders` are those that they may stand for.
    `left_out` says, by id, why rows of the data gave no task.
    """
    samples, prefix = Samples(environment, tasks), environment.id_prefix
    path, passed = Path(file).expanduser(), passed_records(call)
    orders, counts = orders or [list(tasks)], list[int]()
    quoted = [*orders]  # Those whose tasks' texts are in the lists so far.
    for record in stream_records(path, lambda _: None, _LISTED) if passed is None else passed:
        if _LISTED in record.fields:
            texts, place = _texts(record, _LISTED), len(counts)
            quoted = [o for o in quoted if place < len(o) and _quotes(texts, tasks.get(o[place]))]
            samples.add(place, _LISTED, texts)
            counts.append(len(texts))
            continue
        key = record.key(*FIELD_NAMES["id_field"])
        spellings = key, key.removeprefix(prefix), prefix + key
        if not (known := [one for one in spellings if one in tasks or one in left_out]):
            raise record.error(
                f"the task id {key} is not in {data}, whose ids are such as "
                f"{', '.join(list(tasks)[:3])}. Give the --data that the samples are for."
            )
        # Outside EvalPlus's files, a `solution` beside an output is usually the reference.
        is_evalplus = "/" in key or environment.code_field == "solution"
        fields = (*["solution"] * is_evalplus, *_ONE, *_SEVERAL, *_CHATS)
        if (found := record.find(*fields)) is None:
            raise record.missing(_ONE)
        field = next(name for name in fields if record.find(name) == found)
        # `evaluate` has found the program already, by its own rules for where an output ends.
        is_judged = field == environment.code_field and record.has("ended_by")
        samples.add(known[0], "judged" if is_judged else field, _texts(record, field))
    if counts:
        whole = [order for order in orders if len(order) == len(counts)]
        limited = [order for order in orders if limit == len(counts) < len(order)]
        if not (fitting := quoted or whole or limited):
            sizes = " or ".join(dict.fromkeys(str(len(order)) for order in orders))
            raise InputError(
                f"{path} has {len(counts)} lists of samples, without ids, for {sizes} tasks of "
                f"{data}. Give the --data that they are for, or if they are for the first tasks "
                f"in order, --limit={len(counts)}."
            )
        first, last = fitting[0][0], fitting[0][len(counts) - 1]
        logger.info("The lists of samples are taken for tasks %s to %s, in order.", first, last)
        samples.follow(fitting[0], counts)
    if not samples.counts:
        raise InputError(f"{path} holds no samples; add lines with `task_id` and `completion`.")
    samples.unread.update({key: samples.counts.pop(key) for key in left_out if samples.counts[key]})
    if not samples.counts:
        raise nothing_usable([left_out[key] for key in samples.unread])
    return samples


def sampled(tasks: Iterable[T], samples: Samples, limit: int | None) -> list[T]:
    """The first `limit` of the tasks that have a sample."""
    kept = [task for task in tasks if task.id in samples.counts][:limit]
    if kept and (left_out := len(samples.counts) - len(kept)):
        logger.info("Leaving out the samples of %d tasks, by --split or --limit.", left_out)
    return kept


def _quotes(texts: Sequence[str], task: ProgramTask | None) -> bool:
    """The harness keeps each sample's prompt at its start."""
    return not task or "".join(task.text.split()) in "".join(texts[0].split())


def _texts(record: Record, field: str) -> list[str]:
    value, is_several = record.get(field), field in (*_SEVERAL, _LISTED)
    if isinstance(value, str) and (is_several or field in _CHATS):
        with contextlib.suppress(ValueError, RecursionError):  # A table's cell holds it as JSON.
            value = json.loads(value)
    try:
        if is_several and not (isinstance(value, list) and value):
            raise ValueError("make it a list of one sample or more")
        if field in _CHATS and isinstance(value, str):
            raise ValueError("make it a list of chat messages, in JSON")
        texts = [*map(reply_text, value if is_several else [value])]
    except ValueError as error:
        name = "the list" if field == _LISTED else f"`{record.find(field)}`"
        raise record.error(f"{name} is {reprlib.repr(value)}; {error}.") from None
    return [Record({field: text}, record.where).text(field) for text in texts]
