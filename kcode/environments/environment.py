"""What every kind of task offers to evaluation, scoring, selection and training."""

import abc
import dataclasses
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Generic

from kcode.environments.episode import Behaviour, Episode, Failure, Prompt, T, Turn
from kcode.judging.extraction import Completion, extract_code, fenced
from kcode.judging.summary import Columns

Reward = Callable[[Sequence[Episode[Any]]], Sequence[float]]  # One number for each episode.


class Environment(abc.ABC, Generic[T]):
    """A kind of task: how one is asked, and how an answer is read, judged and summarised."""

    noun: ClassVar[str] = "tasks"  # What messages call them.
    verdict: ClassVar[str] = "tests"  # The reward that `verified` goes by.

    @abc.abstractmethod
    def prompt(self, task: T) -> Prompt: ...

    def extract(self, task: T, turn: Turn) -> Completion:
        """The program in an output."""
        text = turn.prompt.opening + turn.text
        return extract_code(text, turn.ended) if turn.prompt.chat else Completion(text, turn.ended)

    @abc.abstractmethod
    def judge(self, episodes: Sequence[Episode[T]]) -> list[Episode[T]]:
        """The episodes with their outcomes. Equal programs are run once."""

    @abc.abstractmethod
    def summarize(self, episodes: Sequence[Episode[T]]) -> dict[str, Any]:
        """The scores of judged episodes, as `--json` gives them."""

    @abc.abstractmethod
    def row(self, episode: Episode[T]) -> dict[str, Any]:
        """A judged episode as a line of `samples.jsonl`, which `score` can read back."""

    @abc.abstractmethod
    def table(self, columns: Columns, data: str, split: str) -> str:
        """Scores as a person reads them, with a column for each set."""

    @abc.abstractmethod
    def examples(self, episodes: Sequence[Episode[T]]) -> str:
        """A few judged episodes as a person reads them."""

    @abc.abstractmethod
    def rewards(self) -> Mapping[str, Reward]:
        """The built-in rewards, by name. Each runs only what it needs of an unjudged episode."""

    def verified(self, episodes: Sequence[Episode[T]]) -> list[bool]:
        """Whether each is right, and so fit to be learned from."""
        return [one.passed for one in self.judge(episodes)]

    def verifiable(self, tasks: Sequence[T]) -> list[bool]:
        """Whether any program for each could be `verified`, where only a run can tell."""
        return [True] * len(tasks)

    def record(self, task: T, code: str) -> dict[str, Any]:
        """A verified program as a line of `verified.jsonl`."""
        return {"task_id": task.id, "text": task.text, "completion": code}

    def behaviours(self, episodes: Sequence[Episode[T]], sees_all: bool = False) -> list[Behaviour]:
        """What selection goes by. If it `sees_all`, no test of a task is hidden."""
        return [Behaviour(float(one.code.can_succeed), (one.code,)) for one in episodes]

    def hides_tests(self, episode: Episode[T]) -> bool:
        """Whether its verdict rests on more than `behaviours` sees, and can score a selection."""
        return False

    def failures(
        self, episodes: Sequence[Episode[T]], sees_all: bool = False
    ) -> list[Failure | None]:
        """What repair is shown of each episode, or None where no visible test fails."""
        return [None] * len(episodes)

    def comment(self, task: T) -> str:
        """What begins a comment line in a program for the task."""
        return "#"

    def revised(self, task: T, prompt: Prompt, failure: Failure) -> Prompt:
        """`prompt`, showing a failure too. Where that is over the budget, it shows none."""
        code = failure.code.strip("\n")
        if prompt.chat:
            text = f"{prompt.text}\n\nThis attempt:\n```\n{code}\n```\nfails with:\n{failure.error}"
            text += "\nWrite the corrected program."
        else:
            text = f"This attempt:\n{code}\nfails with:\n{failure.error}\nThe corrected program:\n"
            text = textwrap.indent(text, f"{self.comment(task)} ", lambda line: True) + prompt.text
        return dataclasses.replace(
            prompt, text=text, shorten=prompt.shorten or (lambda _: prompt.text)
        )

    def tidied(self, task: T, code: Completion) -> Completion:
        """A program as it is kept to be learned from. Those that tidy alike are duplicates."""
        return code

    def first_rewards(self, tasks: Sequence[T]) -> Mapping[str, Reward]:
        """For runs that began under version 1 of the rewards: those that rank these tasks right."""
        return self.rewards()

    def rewardable(self, tasks: Sequence[T], names: Collection[str]) -> Sequence[T]:
        """The tasks to learn from under these rewards. It says which can earn nothing."""
        return tasks

    def as_source(self, code: Completion) -> Completion:
        """A program as a user's own reward gets it."""
        return code

    def demonstration(self, task: T, solution: str) -> tuple[Prompt, str]:
        """The prompt and the output that teach a solution in SFT."""
        prompt = self.prompt(task)
        return prompt, fenced(solution) if prompt.chat else solution.removeprefix(prompt.opening)
