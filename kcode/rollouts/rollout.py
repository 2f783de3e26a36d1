"""The one path from tasks to episodes, for evaluation, generation, validation and RL alike."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Generic, Protocol

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, Prompt, T, Task, Turn

OnTurn = Callable[[int, int, Turn], None]  # Hears the prompt's place and the sample's number.
_Place = tuple[int, int]


class Policy(Protocol):
    """Whatever writes text for prompts."""

    def write(
        self,
        tasks: Sequence[Task],
        prompts: Sequence[Prompt],
        keys: Sequence[int] | None = None,
        on_turn: OnTurn = ...,
    ) -> list[list[Turn]]:
        """Each prompt's samples. They depend on its key, by default from its task's id, alone.

        `on_turn` may hear of any sample as soon as it is written, in the caller's thread.
        """


def rollout(
    policy: Policy,
    environment: Environment[T],
    tasks: Sequence[T],
    *,
    keys: Sequence[int] | None = None,
    judge: bool = True,
) -> list[Episode[T]]:
    """An episode for each sample of each task, in order, and with its outcome if `judge`.

    Programs are judged while others are still being written.
    """
    prompts = [environment.prompt(task) for task in tasks]

    def episode(place: int, turn: Turn) -> Episode[T]:
        return Episode(tasks[place], environment.extract(tasks[place], turn), (turn,))

    if not judge:
        written = policy.write(tasks, prompts, keys)
        return [episode(place, turn) for place, turns in enumerate(written) for turn in turns]
    early = _EarlyJudge(environment, pool := ThreadPoolExecutor(1))
    try:
        written = policy.write(
            tasks, prompts, keys, lambda i, j, turn: early.add((i, j), episode(i, turn))
        )
        judged = early.judged()
    finally:
        pool.shutdown(wait=False)  # After Ctrl-C, its batch ends when the sandbox is closed.
    turns = {(i, j): turn for i, own in enumerate(written) for j, turn in enumerate(own)}
    if rest := {at: episode(at[0], turn) for at, turn in turns.items() if at not in judged}:
        judged |= zip(rest, environment.judge([*rest.values()]), strict=True)
    return [judged[at] for at in turns]


class _EarlyJudge(Generic[T]):
    """Judges in another thread, a batch at a time: all that was written during the last one."""

    def __init__(self, environment: Environment[T], pool: Executor) -> None:
        self._environment, self._pool = environment, pool
        self._waiting: dict[_Place, Episode[T]] = {}
        self._judged: dict[_Place, Episode[T]] = {}
        self._batch: Future[None] | None = None

    def add(self, place: _Place, episode: Episode[T]) -> None:
        self._waiting[place] = episode
        if self._batch is None or self._batch.done():
            self.judged()  # If judging has failed, there is no use in writing more.
            self._batch, self._waiting = self._pool.submit(self._judge, self._waiting), {}

    def judged(self) -> dict[_Place, Episode[T]]:
        """Waits for the batch that is under way, and starts no other."""
        if self._batch:
            self._batch.result()
        return self._judged

    def _judge(self, batch: dict[_Place, Episode[T]]) -> None:
        self._judged |= zip(batch, self._environment.judge([*batch.values()]), strict=True)
