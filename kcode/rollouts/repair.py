"""Repair: further turns that see the failing visible test and its error. No hidden test does."""

import statistics
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, T
from kcode.metrics.paired import paired
from kcode.rollouts.selection import sampler_of

if TYPE_CHECKING:
    from kcode.rollouts.selection import Sampler


def repaired(
    policy: "Sampler",
    environment: Environment[T],
    episodes: Sequence[Episode[T]],
    turns: int,
    *,
    key: int = 0,
    sees_all: bool = False,
    is_told: bool = True,
) -> list[Episode[T]]:
    """Judged episodes, each after up to `turns` more. One stops when its visible tests pass.

    Turns are sampled, since a greedy model that is shown its program tends to copy it.

    Args:
        key: with an episode's task and place, decides its samples.
        sees_all: whether no test is hidden.
        is_told: if false, a turn sees only the task, and so just samples again.
    """
    episodes, sampler, going = list(episodes), sampler_of(policy, 1), list(range(len(episodes)))
    for turn in range(turns):
        found = environment.failures([episodes[place] for place in going], sees_all)
        failures = {place: one for place, one in zip(going, found, strict=True) if one}
        if not (going := list(failures)):
            break
        tasks = [episodes[place].task for place in going]
        prompts = [environment.prompt(task) for task in tasks]
        if is_told:
            prompts = list(map(environment.revised, tasks, prompts, failures.values()))
        keys = [zlib.crc32(f"{key}/{episodes[i].task.id}/{i}/{turn}".encode()) for i in going]
        written = sampler.write(tasks, prompts, keys)
        for place, task, (new,) in zip(going, tasks, written, strict=True):
            code, so_far = environment.extract(task, new), episodes[place].turns
            shown = failures[place] if is_told else None
            episodes[place] = Episode(task, code, (*so_far, new), repairs=shown)
    judged = iter(environment.judge([one for one in episodes if one.outcome is None]))
    return [one if one.outcome else next(judged) for one in episodes]


def scored_repair(
    policy: "Sampler", environment: Environment[T], judged: Sequence[Episode[T]], turns: int
) -> tuple[dict[str, Any], dict[int, Episode[T]]]:
    """Repair's scores beside those of as many plain samples, and what it changed, by place.

    A task that hides no test is left out, since repair would have seen its verdict.
    """
    if not (places := [i for i, one in enumerate(judged) if environment.hides_tests(one)]):
        return {}, {}
    first = [judged[place] for place in places]
    told = repaired(policy, environment, first, turns)
    untold = repaired(policy, environment, first, turns, is_told=False)
    old, new = _passes(untold), _passes(told)
    difference = paired(old, new)
    scores = {
        "repaired_pass_rate": statistics.fmean(map(statistics.fmean, new)),
        "resampled_pass_rate": statistics.fmean(map(statistics.fmean, old)),
        "repair": {
            "turns": turns,
            "tasks": len(new),
            "difference": difference.difference,
            "interval": list(difference.interval),
            "p_value": difference.p_value,
        },
    }
    return scores, {place: one for place, one in zip(places, told, strict=True) if one.repairs}


def _passes(episodes: Sequence[Episode[T]]) -> list[list[float]]:
    tasks: dict[str, list[float]] = {}
    for episode in episodes:
        tasks.setdefault(episode.task.id, []).append(episode.passed)
    return list(tasks.values())
