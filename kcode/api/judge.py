"""The judge as a library, for those who train with something else. Imports no JAX."""

import contextlib
import dataclasses
import functools
import json
import logging
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from kcode.config.flags import read_keywords
from kcode.data.records import Record
from kcode.environments.cache import Cache
from kcode.environments.episode import Episode
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import examine
from kcode.errors import InputError, KcodeError
from kcode.execution.program import Outcome, Program
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.outlines import python
from kcode.judging.replies import message_text, reply_text

logger = logging.getLogger(__name__)

Reply = str | Sequence[Mapping[str, Any]]
_NOT_COLUMNS = ("completion_ids", "environments")  # TRL's other lists, with an item a completion.
_HERE = "\0"  # Where a task is said to be, until a call gives it a place.


class _Quiet(ProgramEnvironment):
    """The terminal is the caller's, so it shows no progress."""

    def _run(self, programs: Sequence[Program]) -> list[Outcome]:
        return self._sandbox.run(programs)


class Judge:
    """Runs programs against their tasks' tests, in a sandbox that stays warm between calls.

    Any thread may call it, and calls take turns. A pickled copy has its own sandbox.

    Args:
        settings: the sandbox's flags, such as `timeout`, `memory_mb`, `workers` and `python`.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings, self._lock = settings, threading.RLock()
        given = read_keywords(SandboxSettings, settings, program="kcode mbpp score")
        self._sandbox = sandbox = Sandbox(SandboxSettings.from_flat(given)).__enter__()
        self._close = weakref.finalize(self, sandbox.__exit__)
        self._environment, self._read = _Quiet(sandbox), Cache(functools.partial(_vetted, sandbox))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._settings), ()

    def close(self) -> None:
        """Ends the sandbox's processes, once a call in another thread has returned."""
        with self._lock:
            self._close()

    def run(self, programs: Iterable[Reply], tasks: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """An outcome for each program, with `verdict`, `detail`, `passed_tests` and `total_tests`.

        Args:
            programs: each is code, a model's reply, or chat messages.
            tasks: the task of each, as a record of a task file. It needs only its tests.
        """
        texts, records = _texts(programs, "programs"), _listed(tasks, "tasks")
        if len(texts) != len(records):
            raise InputError(
                f"There are {len(texts)} programs and {len(records)} tasks; give a task for each "
                "program, as [task] * len(programs) does."
            )
        with self._turn():
            episodes = [*map(self._episode, self._tasks(records), texts)]
            return [one.judged for one in self._environment.judge(episodes)]

    def reward(
        self,
        prompts: Sequence[Reply] | None = None,
        completions: Sequence[Reply] = (),
        **columns: Any,
    ) -> list[float]:
        """kcode's `tests` reward, from 0 to 1, as one of the `reward_funcs` of TRL's trainers.

        Args:
            prompts: what the model read. The tests that one shows earn nothing by themselves.
            columns: a list for each field of the tasks. Any other keyword is passed over.
        """
        if (
            not (texts := _texts(completions, "completions"))
            and prompts is not None
            and len(prompts)
        ):
            raise InputError("There are no completions; give them as completions=[...].")
        lists = {
            name: list(column)
            for name, column in (columns | ({} if prompts is None else {"prompt": prompts})).items()
            if isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping)
            if name not in _NOT_COLUMNS
        }
        for name in (name for name in lists if len(lists[name]) != len(texts)):
            raise InputError(
                f"`{name}` has {len(lists[name])} items for {len(texts)} completions; give one for "
                "each."
            )
        rows = [{name: lists[name][place] for name in lists} for place in range(len(texts))]
        with self._turn():
            episodes = [
                # A chat template may open the reasoning, which the completion then has to close.
                self._episode(task, "<think>" * task.text.rstrip().endswith("<think>") + text)
                for task, text in zip(self._asked(rows), texts, strict=True)
            ]
            return [*map(float, self._environment.rewards()["tests"](episodes))]

    def is_usable(self, row: Mapping[str, Any]) -> bool:
        """Whether `reward` takes this row of a data set. If not, it logs why."""
        with self._turn():
            try:
                self._asked([row])
            except _BadTask as error:
                logger.warning("%s", error)
                return False
        return True

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if not self._close.alive:
                raise KcodeError("This judge is closed; use it inside its `with`, or make another.")
            yield

    def _episode(self, task: ProgramTask, text: str) -> Episode[ProgramTask]:
        return Episode(task, self._environment.read(task, text))

    def _tasks(self, records: Sequence[Any]) -> list[ProgramTask]:
        """Each distinct one is read and vetted once."""
        keys: dict[int, str] = {}
        for place, record in enumerate(records):
            keys[id(record)] = keys.get(id(record)) or _as_json(record, place)
        tasks = []
        for place, found in enumerate(self._read([keys[id(record)] for record in records])):
            if isinstance(found, str):
                raise _BadTask(found.replace(_HERE, f"tasks[{place}]"))
            tasks.append(found)
        return tasks

    def _asked(self, rows: Sequence[Mapping[str, Any]]) -> list[ProgramTask]:
        """The tasks with their prompts as their texts, if each can earn a reward."""
        tasks = [
            _prompted(t, r.get("prompt")) for t, r in zip(self._tasks(rows), rows, strict=True)
        ]
        for task in dict.fromkeys(tasks):
            try:
                self._environment.rewardable([task], ["tests"])
            except InputError:
                raise _BadTask(
                    f"The prompt {task.text[:60]!r} shows all of its tests, so that repeating them "
                    "would earn the whole reward; show fewer, or add some."
                ) from None
        return tasks


class _BadTask(InputError):
    """The task is at fault, and not the machine or the call."""


def _vetted(sandbox: Sandbox, records: Sequence[str]) -> list[ProgramTask | str]:
    """The task of each record in JSON, or why it cannot be used."""
    read: list[ProgramTask | str] = []
    for record in records:
        try:
            read.append(read_task(Record(json.loads(record), _HERE), needs_text=False))
        except InputError as error:
            read.append(str(error))
    tasks = [task for task in read if not isinstance(task, str)]
    sandbox.require({task.language for task in tasks})
    findings = (
        f"{_HERE}{f' ({task.id})' * bool(task.id)}: {fault}" if fault else task
        for task, fault, _ in examine(tasks, sandbox)
    )
    return [one if isinstance(one, str) else next(findings) for one in read]


def _prompted(task: ProgramTask, prompt: Any) -> ProgramTask:
    """A plain prompt that ends with a function's first lines is continued by its completion."""
    if isinstance(prompt, list | tuple):
        return dataclasses.replace(task, text="\n".join(map(message_text, prompt)))
    if not isinstance(prompt, str):
        return task
    starts = [
        one.start() for one in re.finditer(r"(?m)^def (\w+)", prompt) if one[1] in task.called
    ]
    end = prompt[starts[-1] :] if starts else ""
    module = python.tree(f"{end.rstrip()}\n    pass") if end else None
    opening = task.opening or (end if module and len(module.body) == 1 else "")
    return dataclasses.replace(task, text=prompt, opening=opening)


def _as_json(record: Any, place: int) -> str:
    if not isinstance(record, Mapping):
        raise _BadTask(
            f"tasks[{place}] is of the type {type(record).__name__}; give a mapping, such as "
            '{"tests": ["assert f(1) == 2"]}.'
        )
    try:
        return json.dumps(dict(record), default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise _BadTask(f"tasks[{place}] cannot be a record of a task file: {error}.") from None


def _plain(value: Any) -> Any:
    """An array as a list, and a date, which Parquet files often have, as text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}, which JSON cannot; drop that field")


def _listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"`{name}` is of the type {type(items).__name__}; give a list of them.")
    return list(items)


def _texts(replies: Any, name: str) -> list[str]:
    texts = []
    for place, reply in enumerate(_listed(replies, name)):
        try:
            texts.append(reply_text(reply).encode(errors="replace").decode())
        except ValueError as error:
            raise InputError(f"{name}[{place}] is no reply; {error}.") from None
    return texts
