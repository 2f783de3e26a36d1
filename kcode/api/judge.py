"""The judge as a library, for those who train with something else. Imports no JAX."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from kcode.api.batches import Batched
from kcode.api.rows import Row, listed, row_of, texts_of
from kcode.config.flags import read_keywords
from kcode.data.records import Record
from kcode.environments.cache import Cache
from kcode.environments.episode import Episode
from kcode.environments.programs.environment import Episodes, ProgramEnvironment
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import examine
from kcode.environments.repository import task_file, vetting
from kcode.environments.repository.environment import RepositoryEnvironment
from kcode.environments.repository.task import RepositoryTask
from kcode.errors import InputError, KcodeError
from kcode.execution.program import Outcome, Program
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.outlines import python
from kcode.judging.replies import message_text
from kcode.judging.values import unpacked

logger = logging.getLogger(__name__)

Reply = str | Sequence[Mapping[str, Any]]
_NOT_COLUMNS = ("completion_ids", "environments")  # TRL's other lists, with an item a completion.
_HERE = "\0"  # Where a task is said to be, until a call gives it a place.
_CLOSED = "This judge is closed; use it inside its `with`, or make another."


class Judge:
    """Runs programs against their tasks' tests, in a sandbox that stays warm between calls.

    Any thread may call it, and calls made at once share the workers. A pickled copy has its own
    sandbox, and so has a forked process.

    Args:
        settings: the sandbox's flags, such as `timeout`, `memory_mb`, `workers` and `python`.
    """

    def __init__(self, **settings: Any) -> None:
        given = read_keywords(SandboxSettings, settings, program="kcode mbpp score")
        self._given, self._settings = settings, SandboxSettings.from_flat(given)
        self._opened = {os.getpid(): _Open(self._settings)}
        self._close = weakref.finalize(self, _close_own, self._opened)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._given), ()

    def close(self) -> None:
        """Ends the sandbox's processes, once the programs that are running have ended."""
        self._close()

    def run(self, programs: Iterable[Reply], tasks: Iterable[Mapping[str, Any]]) -> list[Outcome]:
        """An outcome for each program, with `verdict`, `detail`, `passed_tests` and `total_tests`.

        Args:
            programs: each is code, a model's reply, or chat messages.
            tasks: the task of each, as a record of a task file. It needs only its tests.
        """
        texts, records = texts_of(programs, "programs"), listed(tasks, "tasks")
        if len(texts) != len(records):
            raise InputError(
                f"There are {len(texts)} programs and {len(records)} tasks; give a task for each "
                "program, as [task] * len(programs) does."
            )
        rows: dict[int, Row] = {}
        for place, record in enumerate(records):
            rows[id(record)] = rows.get(id(record)) or row_of(record, f"tasks[{place}]")
        return self._own().outcomes([*zip((rows[id(one)] for one in records), texts, strict=True)])

    def reward(
        self,
        prompts: Sequence[Reply] | None = None,
        completions: Sequence[Reply] | None = None,
        **columns: Any,
    ) -> list[float]:
        """kcode's `tests` reward, from 0 to 1, as one of the `reward_funcs` of TRL's trainers.

        Args:
            prompts: what the model read. The tests that one shows earn nothing by themselves.
            columns: a list for each field of the tasks, or `task` with each one's whole record.
                Any other keyword is passed over.
        """
        texts = texts_of(completions, "completions")
        lists = {} if prompts is None else {"prompt": listed(prompts, "prompts")}
        for name, column in columns.items():
            is_column = isinstance(column, Iterable) and not isinstance(column, str | Mapping)
            if is_column and name not in _NOT_COLUMNS:
                lists.setdefault(name, list(column))
        for name in (name for name in lists if len(lists[name]) != len(texts)):
            raise InputError(
                f"`{name}` has {len(lists[name])} items for {len(texts)} completions; give one for "
                "each."
            )
        rows = [
            row_of({name: lists[name][place] for name in lists}, f"tasks[{place}]")
            for place in range(len(texts))
        ]
        return self._own().rewards([*zip(rows, texts, strict=True)])

    def is_usable(self, row: Mapping[str, Any]) -> bool:
        """Whether `reward` takes this row of a data set. If not, it logs why."""
        try:
            self._own().asked([row_of(row, "The row")])
        except _BadTask as error:
            logger.warning("%s", str(error).replace("tasks[0]", "Leaving out a row", 1))
            return False
        return True

    def _own(self) -> "_Open":
        """Two processes that wrote to one worker would get each other's verdicts."""
        if not self._close.alive:
            raise KcodeError(_CLOSED)
        if (process := os.getpid()) not in self._opened:
            new = _Open(self._settings)
            if self._opened.setdefault(process, new) is not new:  # Another thread was first.
                new.close()
        return self._opened[process]


class _Quiet(ProgramEnvironment):
    """The terminal is the caller's, so it shows no progress."""

    def _run(self, programs: Sequence[Program]) -> list[Outcome]:
        return self._sandbox.run(programs)


class _QuietRepository(RepositoryEnvironment):
    def _run(self, programs: Sequence[Program]) -> list[Outcome]:
        return vetting.run(programs, self._sandbox, label="")


class _BadTask(InputError):
    """The task is at fault, and not the machine or the call."""


class _Open:
    """One process's sandbox, with the tasks and outcomes that it has seen."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._sandbox = Sandbox(settings).__enter__()
        self._lock, self._is_closed = threading.RLock(), False
        self._environments = _Quiet(self._sandbox), _QuietRepository(self._sandbox)
        self._read, self._reader = Cache(self._vetted), task_file.Reader()
        self.outcomes, self.rewards = Batched(self._outcomes), Batched(self._rewards)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._sandbox.__exit__()

    def asked(self, rows: Sequence[Row]) -> list[ProgramTask]:
        """The tasks with their prompts as their texts, if each can earn a reward."""
        with self._turn():
            tasks = self._tasks([*map(_record_in, rows)])
        for place, row in enumerate(rows):
            try:
                tasks[place] = _prompted(tasks[place], row.fields.get("prompt"))
                self._environment(tasks[place]).rewardable([tasks[place]], ["tests"])
            except InputError:
                raise _BadTask(
                    f"tasks[{place}]: the prompt {tasks[place].text[:60]!r} shows all of its tests,"
                    " so that repeating them would earn the whole reward; show fewer, or add some."
                ) from None
            except ValueError as error:
                raise _BadTask(f"tasks[{place}]: the prompt is not one; {error}.") from None
        return tasks

    def _outcomes(self, attempts: Sequence[tuple[Row, str]]) -> list[Outcome]:
        with self._turn():
            tasks = self._tasks([row for row, _ in attempts])
            episodes = [*map(self._episode, tasks, (text for _, text in attempts))]
            return [one.judged for one in self._each(episodes, lambda own: own.judge)]

    def _rewards(self, attempts: Sequence[tuple[Row, str]]) -> list[float]:
        with self._turn():
            episodes = [
                # A chat template may open the reasoning, which the completion then has to close.
                self._episode(task, "<think>" * task.text.rstrip().endswith("<think>") + text)
                for task, (_, text) in zip(
                    self.asked([row for row, _ in attempts]), attempts, strict=True
                )
            ]
            return [*map(float, self._each(episodes, lambda own: own.rewards()["tests"]))]

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise KcodeError(_CLOSED)
            yield

    def _episode(self, task: ProgramTask, text: str) -> Episode[ProgramTask]:
        return Episode(task, self._environment(task).read(task, text))

    def _environment(self, task: ProgramTask) -> ProgramEnvironment:
        return self._environments[isinstance(task, RepositoryTask)]

    def _each(
        self,
        episodes: Episodes,
        method: Callable[[ProgramEnvironment], Callable[[Episodes], Sequence[Any]]],
    ) -> list[Any]:
        """What each one's own environment makes of it."""
        found: dict[ProgramEnvironment, Iterator[Any]] = {
            own: iter(method(own)([one for one in episodes if self._environment(one.task) is own]))
            for own in self._environments
        }
        return [next(found[self._environment(one.task)]) for one in episodes]

    def _tasks(self, rows: Sequence[Row]) -> list[ProgramTask]:
        """Each distinct one is read and vetted once."""
        tasks = []
        for place, found in enumerate(self._read(rows)):
            if isinstance(found, str):
                raise _BadTask(found.replace(_HERE, f"tasks[{place}]"))
            tasks.append(found)
        return tasks

    def _vetted(self, rows: Sequence[Row]) -> list[ProgramTask | str]:
        """The task of each row, or why it cannot be used."""
        read: list[ProgramTask | str] = []
        for row in rows:
            try:
                is_own = task_file.is_repository_task(record := Record(row.fields, _HERE))
                read.append(
                    self._reader.read(record) if is_own else read_task(record, needs_text=False)
                )
            except InputError as error:  # The command line's flags are no way out here.
                read.append(re.sub(r", or pick another field with --[\w-]+", "", str(error)))
        functions = [task for task in read if isinstance(task, RepositoryTask)]
        others = [task for task in read if not isinstance(task, str | RepositoryTask)]
        findings = (
            (finding[:2] for finding in examine(others, self._sandbox)),
            zip(functions, vetting.faults(functions, self._sandbox, label=""), strict=True),
        )

        def vetted(read: ProgramTask) -> ProgramTask | str:
            task, fault = next(findings[isinstance(read, RepositoryTask)])
            return f"{_HERE}{f' ({task.id})' * bool(task.id)}: {fault}" if fault else task

        return [one if isinstance(one, str) else vetted(one) for one in read]


def _close_own(opened: Mapping[int, _Open]) -> None:
    if own := opened.get(os.getpid()):
        own.close()


def _record_in(row: Row) -> Row:
    """A column `task` keeps a record's own `prompt` apart from the trainer's."""
    record = unpacked(row.fields.get("task"))
    return row_of(record, "`task`") if isinstance(record, dict) else row


def _prompted(task: ProgramTask, prompt: Any) -> ProgramTask:
    """A plain prompt that ends with a function's first lines is continued by its completion."""
    if prompt is None:
        return task
    if isinstance(prompt, list) and all(isinstance(message, dict) for message in prompt):
        return dataclasses.replace(task, text="\n".join(map(message_text, prompt)))
    if not isinstance(prompt, str):
        raise ValueError("make it a string, or a list of chat messages")
    starts = [
        one.start() for one in re.finditer(r"(?m)^def (\w+)", prompt) if one[1] in task.called
    ]
    end = prompt[starts[-1] :] if starts else ""
    module = python.tree(f"{end.rstrip()}\n    pass") if end else None
    opening = task.opening or (end if module and len(module.body) == 1 else "")
    return dataclasses.replace(task, text=prompt, opening=opening)
