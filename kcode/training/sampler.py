"""Rejection sampling, a round at a time. What is sampled is stored, so that it is sampled once."""

import abc
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic

import jax
import numpy as np

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, T
from kcode.errors import InputError
from kcode.judging.extraction import Completion
from kcode.judging.protocols import listed
from kcode.rollouts.endpoint.policy import EndpointPolicy
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.pool import Attempt, Pool
from kcode.rollouts.repair import repaired
from kcode.rollouts.rollout import rollout
from kcode.runs.consensus import Consensus
from kcode.runs.folder import ATTEMPTS, RunFolder
from kcode.training.interrupts import deferring_interrupts
from kcode.training.rl_settings import RlSettings

logger = logging.getLogger(__name__)

_WAVE = 256  # Samples that are stored together, and after which the next tasks are chosen.
_MOST_GROUPS = 2  # In a round, on average for each task.

# Who samples, and how it is asked.
Writer = Callable[[], tuple[EnginePolicy | EndpointPolicy, Environment[T]]]


class RejectionSampler(abc.ABC, Generic[T]):
    """Fills `pool`. A round must be asked for with the weights that it is to be sampled from.

    Args:
        tasks: those to sample.
        references: solutions that are known already.
    """

    def __init__(
        self,
        run: RunFolder,
        tasks: Sequence[T],
        references: Mapping[T, str],
        settings: RlSettings,
        seed: int,
    ) -> None:
        self._run, self._settings = run, settings
        self._seed, self._hosts, self._waves = seed, Consensus(), 0
        order = np.random.RandomState([seed, 6]).permutation(len(tasks))
        self.pool = Pool([tasks[place] for place in order], references, settings.keep_per_task)
        self.groups = min(settings.rollouts // settings.group_size, _MOST_GROUPS * len(tasks))

    def round(self, has_enough: Callable[[], bool]) -> dict[str, float]:
        """Samples the next round, and gives what to log of it.

        It ends early at a wave that finds nothing new, if there is something to learn from.
        """
        size, left, attempts = self._settings.group_size, self.groups, list[Attempt]()
        while self.pool.wanted(count := min(left, math.ceil(_WAVE / size)), size):
            attempts += (wave := self._wave(count))
            left -= len({one.task_id for one in wave})
            if not self.pool.add(wave) and has_enough():
                break
        verified = self.pool.verified()
        return {
            "samples": len(attempts),
            "passing_samples": sum(one.passed for one in attempts),
            "verified_programs": len(verified),
            "solved_tasks": len({task.id for task, _ in verified}),
        }

    def _wave(self, count: int) -> list[Attempt]:
        """Samples of the next `count` tasks that are wanted, and can be verified."""
        number, self._waves = self._waves, self._waves + 1
        name = f"{ATTEMPTS}/{number}.json"
        if (rows := self._hosts.first(lambda: self._run.read_json(name))) is None:
            keys = np.random.RandomState([self._seed, 7, number]).randint(2**32, size=count)
            with deferring_interrupts() as interrupted:  # The round's weights are saved already.
                rows = [one._asdict() for one in self._sampled(count, keys.tolist())]
                self._run.write_json(name, rows)
                if any(self._hosts.each(interrupted)):
                    logger.info("Saved the samples so far. The same command resumes.")
                    raise KeyboardInterrupt
        try:
            stored = [Attempt(**row) for row in rows]
        except TypeError:
            stored = []
        self.pool.drop(one.task_id for one in stored if one.completion is None)
        attempts = [one for one in stored if one.completion is not None]
        if {one.task_id for one in attempts} != {task.id for task in self._wanted(count)}:
            raise InputError(
                f"{self._run.path / name} is not of the tasks that this run samples there. Delete "
                "it to sample them again."
            )
        return attempts

    def _wanted(self, count: int) -> list[T]:
        return self.pool.wanted(count, self._settings.group_size)

    @abc.abstractmethod
    def _sampled(self, count: int, keys: Sequence[int]) -> list[Attempt]:
        """A judged group for each of the `count` tasks that are `_wanted`, with a key for each."""


class TaskSampler(RejectionSampler[T]):
    """Of an environment's tasks.

    Args:
        writer: is called when a sample is first needed.
        repair_turns: for a sample that fails a visible test.
    """

    def __init__(
        self,
        run: RunFolder,
        writer: Writer[T],
        tasks: Sequence[T],
        references: Mapping[T, str],
        settings: RlSettings,
        seed: int,
        repair_turns: int = 0,
    ) -> None:
        super().__init__(run, tasks, references, settings, seed)
        self._writer, self._repair_turns = functools.cache(writer), repair_turns

    def _sampled(self, count: int, keys: Sequence[int]) -> list[Attempt]:
        """All hosts decode together and share the judging. Only the first asks an endpoint."""
        policy, environment = self._writer()
        if ids := list(self._dropped(environment, count)):
            logger.warning(
                "%d train %s fail, print nothing or vary, so they are not sampled (%s).",
                *(len(ids), environment.noun, listed(ids)),
            )
        dropped = [Attempt(id, None, False) for id in ids]
        if not (tasks := self._wanted(count)):
            return dropped
        written = functools.partial(rollout, policy, environment, tasks, keys=keys[: len(tasks)])

        def attempts(judged: Sequence[Episode[T]]) -> list[Attempt]:
            mended = repaired(policy, environment, judged, self._repair_turns, key=keys[0])
            return tidied_attempts(environment, [*judged, *(one for one in mended if one.repairs)])

        if isinstance(policy, EnginePolicy) and jax.process_count() > 1:
            episodes = written(judge=False)
            found = self._hosts.shared(lambda own: attempts(environment.judge(own)), episodes)
        else:
            found = self._hosts.first(lambda: attempts(written()))
        return dropped + [Attempt(*one) for one in found]

    def _dropped(self, environment: Environment[T], count: int) -> Iterator[str]:
        """Drops tasks from the pool, until the next `count` can all be verified."""

        def unfit() -> list[str]:
            fit = environment.verifiable(tasks := self._wanted(count))
            return [task.id for task, is_fit in zip(tasks, fit, strict=True) if not is_fit]

        while ids := self._hosts.first(unfit):
            self.pool.drop(ids)
            yield from ids


def tidied_attempts(environment: Environment[T], judged: Sequence[Episode[T]]) -> list[Attempt]:
    """A pass is of the very text that will be learned. One that was cut off is left a failure."""
    codes: list[Completion] = [environment.tidied(one.task, one.code) for one in judged]
    hopeful = [i for i, ok in enumerate(environment.verified(judged)) if ok and codes[i].ended]
    again = environment.verified([Episode(judged[i].task, codes[i]) for i in hopeful])
    passing = set(itertools.compress(hopeful, again))
    return [
        Attempt(one.task.id, str(codes[i]), i in passing, one.repairs)
        for i, one in enumerate(judged)
    ]
