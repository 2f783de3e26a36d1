"""Asks for a function's body in its file, and judges it by the repository's own tests."""

import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kcode.data.keys import masked
from kcode.environments.environment import Reward
from kcode.environments.episode import Behaviour, Episode, Failure, Prompt, Turn
from kcode.environments.programs.environment import Episodes, ProgramEnvironment, standing
from kcode.environments.programs.task import ProgramTask
from kcode.environments.repository import answers, vetting
from kcode.environments.repository.copies import shape_of
from kcode.environments.repository.prompts import prompt_of
from kcode.environments.repository.task import RepositoryTask
from kcode.execution.program import Outcome, Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.worker.text import clipped
from kcode.judging.extraction import Completion, fenced
from kcode.judging.summary import Columns
from kcode.metrics.likeness import likeness

_LEAST_CHARACTERS, _TOKEN_CHARACTERS = 8000, 6
_ERROR_CHARACTERS = 600
_FRAME = re.compile(r'^(  File ".*", line \d+, in (.*)\n)(?:    .*\n)*', re.MULTILINE)


class RepositoryEnvironment(ProgramEnvironment):
    """For `RepositoryTask`s. An episode's `code` is the whole function, as it stands in its file.

    A model's own policy cuts each prompt to its budget, and gives a model that has sentinels the
    code after the function too.

    Args:
        sandbox: an open one.
        ks: the k of each pass@k, or nothing for the usual ones.
        chat: whether to ask in a message.
        prompt_tokens: the policy's budget, if that may hold more than 8,000 characters.
    """

    takes_whole_programs = False

    def __init__(
        self, sandbox: Sandbox, ks: Sequence[int] = (), chat: bool = False, prompt_tokens: int = 0
    ) -> None:
        super().__init__(sandbox, ks)
        most = max(_LEAST_CHARACTERS, _TOKEN_CHARACTERS * prompt_tokens)
        self._prompt = functools.lru_cache(1024)(
            lambda task, failure=None: prompt_of(task, chat, most, failure)
        )

    def prompt(self, task: ProgramTask) -> Prompt:
        return self._prompt(task)

    def revised(self, task: ProgramTask, prompt: Prompt, failure: Failure) -> Prompt:
        return self._prompt(task, failure)

    def extract(self, task: ProgramTask, turn: Turn) -> Completion:
        if turn.prompt.chat:
            return self.read(task, turn.text, turn.ended)
        return Completion(answers.continued(_own(task), turn.text), turn.ended)

    def read(self, task: ProgramTask, reply: str, ended: bool = True) -> Completion:
        return answers.function_in(_own(task), reply, ended)

    def demonstration(self, task: ProgramTask, solution: str) -> tuple[Prompt, str]:
        if (prompt := self.prompt(task)).chat:
            return prompt, fenced(answers.bare(solution))
        return prompt, solution.removeprefix(task.opening).rstrip()

    def tidied(self, task: ProgramTask, code: Completion) -> Completion:
        return Completion(answers.tidied(_own(task), code), code.ended)

    def behaviours(self, episodes: Episodes, sees_all: bool = False) -> list[Behaviour]:
        """Of those that do as well on the visible tests, copies of one function vote as one."""
        seen = self._run_through(episodes, self._visible(episodes, sees_all))
        behaviours = []
        for place, one in enumerate(episodes):
            shape, outcome = shape_of(str(one.code)), seen.get(place)
            rank = (bool(shape) + one.code.ended) / 4
            if outcome:
                rank = 1.0 if outcome.verdict == Verdict.PASSED else standing(outcome)
            behaviours.append(Behaviour(rank, (shape,)))
        return behaviours

    def failures(self, episodes: Episodes, sees_all: bool = False) -> list[Failure | None]:
        seen = self._run_through(episodes, self._visible(episodes, sees_all))
        return [
            Failure(answers.bare(one.code), shown_error(one.task, seen[place].error))
            if place in seen and seen[place].verdict != Verdict.PASSED
            else None
            for place, one in enumerate(episodes)
        ]

    def rewards(self) -> Mapping[str, Reward]:
        return {"tests": self._tests_reward, "compile": self._compile_reward}

    def first_rewards(self, tasks: Sequence[ProgramTask]) -> Mapping[str, Reward]:
        return self.rewards()

    def rewardable(
        self, tasks: Sequence[ProgramTask], names: Collection[str]
    ) -> Sequence[ProgramTask]:
        return tasks

    def row(self, episode: Episode[ProgramTask]) -> dict[str, Any]:
        replies = [turn.text for turn in episode.turns if turn.prompt.chat]
        return super().row(episode) | ({"reply": replies[-1]} if replies else {})

    def examples(self, episodes: Episodes) -> str:
        bare = [dataclasses.replace(e, code=Completion(answers.bare(e.code))) for e in episodes]
        return super().examples(bare)

    def table(self, columns: Columns, data: str, split: str, *notes: str) -> str:
        plain = {name: {**scores, "shared_tasks": 0} for name, scores in columns.items()}
        return super().table(plain, data, split, *notes)  # Here every task shares its process.

    def _tests_reward(self, episodes: Episodes) -> list[float]:
        """1 for a pass, and else half of the share that it passes of what a blank fails."""
        tasks = {place: one.task for place, one in enumerate(episodes) if one.code.can_succeed}
        blanks = [Episode(one.task, Completion(_own(one.task).blanks[0])) for one in episodes]
        ran, idle = self._run_through(episodes, tasks), self._run_through(blanks, tasks)
        rewards = [0.0] * len(episodes)
        for place, outcome in ran.items():
            pairs = zip(outcome.tests, idle[place].tests, strict=True)
            passes = [own.verdict == "passed" for own, blank in pairs if blank.verdict != "passed"]
            share = sum(passes) / max(len(passes), 1)
            rewards[place] = 1.0 if outcome.verdict == Verdict.PASSED else share / 2
        return rewards

    def _compile_reward(self, episodes: Episodes) -> list[float]:
        """That, and for a failure that parses up to a quarter more, as it is like the reference."""
        rewards = self._tests_reward(episodes)
        for place, one in enumerate(episodes):
            if rewards[place] < 1 and one.code.ended and shape_of(str(one.code)):
                own, real = (
                    c.removeprefix(one.task.opening) for c in (one.code, str(one.task.code))
                )
                rewards[place] += likeness(own, "python", real, "python") / 4
        return rewards

    def _marks(self, episode: Episode[ProgramTask]) -> Sequence[bool]:
        return [test in _own(episode.task).visible for test in episode.task.tests]

    def _visible(self, episodes: Episodes, sees_all: bool) -> dict[int, ProgramTask]:
        return {
            place: task if sees_all else dataclasses.replace(task, tests=task.visible)
            for place, task in enumerate(_own(one.task) for one in episodes)
            if sees_all or task.visible
        }

    def _run(self, programs: Sequence[Program]) -> list[Outcome]:
        return vetting.run(programs, self._sandbox, "running")


def shown_error(task: ProgramTask, error: str) -> str:
    """Without keys, and without the lines of other functions, which may be held out."""
    names = {task.entry_point, *(test.partition("[")[0].rpartition(":")[2] for test in task.tests)}
    own = _FRAME.sub(lambda frame: frame[0] if frame[2] in names else frame[1], error)
    return clipped(masked(own)[0], _ERROR_CHARACTERS)


def _own(task: ProgramTask) -> RepositoryTask:
    assert isinstance(task, RepositoryTask)
    return task
