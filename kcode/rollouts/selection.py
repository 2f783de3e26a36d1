"""Selection: keep the samples that pass the visible tests, and let their behaviour vote.

That is AlphaCode's filtering and clustering (arXiv 2203.07814). No hidden test takes part.
"""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic

from kcode.environments.environment import Environment
from kcode.environments.episode import Behaviour, Episode, T
from kcode.metrics.pass_at_k import interval
from kcode.rollouts.rollout import rollout

if TYPE_CHECKING:
    from kcode.rollouts.endpoint.policy import EndpointPolicy
    from kcode.rollouts.engine_policy import EnginePolicy

    Sampler = EnginePolicy | EndpointPolicy

_TEMPERATURE = 0.8
_WAVES, _WAVE_SAMPLES = 5, 3
_SETTLING_LEAD = 2

Votes = collections.Counter[Behaviour]  # In the order in which they first came.


def selected(behaviours: Sequence[Behaviour]) -> int:
    """The place of the first sample in the largest group among those of the best standing.

    >>> selected([Behaviour(0), Behaviour(1, ("a",)), Behaviour(1, ("b",)), Behaviour(1, ("b",))])
    2
    """
    return behaviours.index(_winner(collections.Counter(behaviours)))


def candidates(
    policy: "Sampler", environment: Environment[T], task: T, count: int
) -> list[Episode[T]]:
    """The policy's own unjudged episode and, unless that passes all, `count - 1` sampled ones."""
    episodes = rollout(policy, environment, [task], judge=False)
    if count > 1 and environment.behaviours(episodes, sees_all=True)[0].standing < 1:
        episodes += rollout(sampler_of(policy, count - 1), environment, [task], judge=False)
    return episodes


def until_settled(policy: "Sampler", environment: Environment[T], task: T) -> list[Episode[T]]:
    """Candidates, a few at a time, until a group that passes all of the task's tests leads."""
    episodes = rollout(policy, environment, [task], judge=False)
    sampler = sampler_of(policy, _WAVE_SAMPLES)
    for wave in range(_WAVES):
        episodes += rollout(sampler, environment, [task], keys=[wave], judge=False)
        seen = environment.behaviours(episodes, sees_all=True)
        sizes = collections.Counter(one for one in seen if one.standing == 1).values()
        largest, second, *_ = sorted([*sizes, 0, 0], reverse=True)
        if largest - second >= _SETTLING_LEAD:
            break
    return episodes


class SelectionScore(Generic[T]):
    """How often a task's selected sample passes every test. It keeps no sample."""

    def __init__(self, environment: Environment[T]) -> None:
        self._environment = environment
        self._votes: dict[str, Votes] = collections.defaultdict(collections.Counter)
        self._first_passes: dict[tuple[str, Behaviour], bool] = {}

    def add(self, judged: Sequence[Episode[T]]) -> None:
        """A task that hides no test is left out, since selection would have seen its verdict."""
        judged = [one for one in judged if self._environment.hides_tests(one)]
        for one, behaviour in zip(judged, self._environment.behaviours(judged), strict=True):
            self._votes[one.task.id][behaviour] += 1
            self._first_passes.setdefault((one.task.id, behaviour), one.passed)

    def scores(self) -> dict[str, Any]:
        winners = {task: _winner(votes) for task, votes in self._votes.items()}
        if not (passes := [self._first_passes[pair] for pair in winners.items()]):
            return {}
        return {
            "selected_pass_rate": statistics.fmean(passes),
            "selected_pass_rate_interval": list(interval(passes)),
            "selected_tasks": len(passes),
            "selected_by_tests": sum(one.standing == 1 for one in winners.values()),
        }


def _winner(votes: Votes) -> Behaviour:
    return max(votes, key=lambda one: (one.standing, votes[one], -one.answers.count(None)))


def sampler_of(policy: "Sampler", count: int) -> "Sampler":
    """The policy as one that draws `count` samples, which are not its own."""
    sampling = dataclasses.replace(
        policy.decoding,
        temperature=policy.decoding.temperature or _TEMPERATURE,
        num_samples=count,
        num_beams=1,
        length_penalty=1.0,
    )
    return dataclasses.replace(policy, decoding=sampling, seed=policy.seed + 1)
