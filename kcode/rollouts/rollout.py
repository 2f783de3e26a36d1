"""The one path from tasks to episodes, for evaluation, generation, validation and RL alike."""

from collections.abc import Sequence
from typing import Protocol

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, Prompt, T, Task, Turn


class Policy(Protocol):
    """Whatever writes text for prompts."""

    def write(
        self, tasks: Sequence[Task], prompts: Sequence[Prompt], keys: Sequence[int] | None = None
    ) -> list[list[Turn]]:
        """Each prompt's samples. They depend on its key, by default from its task's id, alone."""


def rollout(
    policy: Policy,
    environment: Environment[T],
    tasks: Sequence[T],
    *,
    keys: Sequence[int] | None = None,
    judge: bool = True,
) -> list[Episode[T]]:
    """An episode for each sample of each task, in order, and with its outcome if `judge`."""
    written = policy.write(tasks, [environment.prompt(task) for task in tasks], keys)
    episodes = [
        Episode(task, environment.extract(task, turn), (turn,))
        for task, turns in zip(tasks, written, strict=True)
        for turn in turns
    ]
    return environment.judge(episodes) if judge else episodes
