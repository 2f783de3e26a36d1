"""How rewards combine, and how a user's own becomes a function of episodes."""

import collections
import dataclasses
import logging
import math
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kcode.config.user_functions import import_function
from kcode.environments.environment import Environment, Reward
from kcode.environments.episode import Episode, T
from kcode.errors import InputError, KcodeError
from kcode.judging.protocols import listed

logger = logging.getLogger(__name__)

OwnReward = Callable[[list[Any], list[Any]], Sequence[float]]  # Of `(outputs, examples)`.


@dataclasses.dataclass(frozen=True)
class Rewards:
    """A weighted sum of named rewards, each of which is checked as it answers.

    Attributes:
        parts: each one's weight and function.
        after: is called whenever they have run.
    """

    parts: Mapping[str, tuple[float, Reward]]
    after: Callable[[], None] = lambda: None

    def __call__(self, episodes: Sequence[Episode[T]]) -> list[Episode[T]]:
        """The episodes with their rewards."""
        total, each = np.zeros(len(episodes)), {}
        try:
            for name, (weight, reward) in self.parts.items():
                each[name] = _checked(name, reward, episodes)
                total += weight * each[name]
        finally:
            self.after()
        return [
            dataclasses.replace(
                episode, reward=float(total[i]), rewards={k: float(v[i]) for k, v in each.items()}
            )
            for i, episode in enumerate(episodes)
        ]


def named_rewards(
    words: Sequence[str],
    environment: Environment[Any],
    passed: Mapping[str, OwnReward],
    after: Callable[[], None] = lambda: None,
    earlier: Mapping[str, Reward] | None = None,
) -> Rewards:
    """What `--reward` names: the environment's, those `passed` from Python, and a module's.

    Those that are `earlier` take the place of the environment's.
    """

    def adapted(own: OwnReward) -> Reward:
        return lambda episodes: own(
            [environment.as_source(one.code) for one in episodes], [one.task for one in episodes]
        )

    known = {**environment.rewards(), **(earlier or {})}
    parts = {
        name: (weight, known.get(name) or adapted(import_reward(name, passed)))
        for name, weight in read_weights(words, list(known)).items()
    }
    return Rewards(parts, after)


def earned_share(checks: Iterable[tuple[bool, Hashable, bool]]) -> float:
    """How much a program that fails has got right, from each check's (held, answer, is shown).

    That is right/(right + failed). A check that holds is not counted if the prompt showed it, or
    if it got the program's commonest answer, so neither an echo nor a constant earns anything.

    >>> earned_share([(True, "yes", False), (True, "yes", False), (False, "yes", False)])
    0.0
    >>> earned_share([(True, 2, True), (True, 4, False), (False, 7, False)])
    0.5
    """
    checks = list(checks)
    given = collections.Counter(answer for _, answer, _ in checks if answer != "")
    hidden = collections.Counter(answer for _, answer, shown in checks if not shown)
    usual = max(given, key=lambda answer: (hidden[answer], given[answer]), default="")
    usual = usual if given[usual] > 1 or len(given) == 1 else None
    right = sum(held and not shown and answer != usual for held, answer, shown in checks)
    return right / (right + max(sum(not held for held, _, _ in checks), 1))


def without(tasks: Sequence[T], unfit: Sequence[T], reason: str, way_out: str) -> list[T]:
    """Leaves some tasks out of RL, and says so. `reason` goes on from "The train"."""
    ids = dict.fromkeys(task.id for task in unfit)
    if not (kept := [task for task in tasks if task.id not in ids]):
        raise InputError(f"The train {reason}. {way_out}.")
    if ids:
        logger.warning("%d train %s, and are left out (%s).", len(ids), reason, listed(list(ids)))
    return kept


def read_weights(words: Sequence[str], known: Sequence[str]) -> dict[str, float]:
    """The weight of each reward that `--reward` names.

    >>> read_weights(["tests", "mine:short=-0.5"], ["tests"])
    {'tests': 1.0, 'mine:short': -0.5}
    """
    weights: dict[str, float] = {}
    for word in words or [""]:
        name, equals, number = (part.strip() for part in word.partition("="))
        name = name if ":" in name else name.lower().replace("_", "-")
        if name not in known and ":" not in name:
            raise InputError(
                f"--reward={word} is not known; use {', '.join(known)} or module:function."
            )
        if name in weights:
            raise InputError(f"--reward names {name} twice; give it one weight, as in {name}=2.")
        try:
            weights[name] = float(number) if equals else 1.0
        except ValueError:
            weights[name] = math.nan
        if not math.isfinite(weights[name]):
            raise InputError(f"--reward={word} has no finite weight; write it as {name}=0.5.")
    return weights


def import_reward(name: str, passed: Mapping[str, OwnReward]) -> OwnReward:
    """The function of `module:function`, which `kcode.train` may have been handed."""
    if name in passed:
        return passed[name]
    try:
        reward = import_function(name)
    except Exception as error:  # The user's module may raise anything as it loads.
        raise InputError(
            f"--reward={name} did not load ({type(error).__name__}: {error}). Give a module in "
            "the working directory or on PYTHONPATH, a colon, and a function in it."
        ) from error
    if not callable(reward):
        raise InputError(f"--reward={name} is not a function of (outputs, examples).")
    return reward


def _checked(name: str, reward: Reward, episodes: Sequence[Episode[Any]]) -> np.ndarray:
    try:
        values = _called(reward, episodes)
    except KcodeError:
        raise
    except Exception as error:
        for episode in episodes:
            try:
                _called(reward, [episode])
            except Exception as own:
                raise KcodeError(f"The reward {name} raised {own!r} {_on(episode)}.") from own
        ids = ", ".join(dict.fromkeys(str(episode.task.id) for episode in episodes))
        raise KcodeError(
            f"The reward {name} raised {error!r} on the examples {ids}, and on none of them alone."
        ) from error
    try:
        numbers = np.array(list(values), float)
    except (TypeError, ValueError, OverflowError):
        numbers = np.zeros(())
    if numbers.shape != (len(episodes),):
        raise KcodeError(
            f"The reward {name} returned {reprlib.repr(values)} for {len(episodes)} outputs; it "
            "must return one number for each."
        )
    # Training is in float32, where the square of a larger number is not finite.
    for index in np.flatnonzero(~(np.abs(numbers) < 1e18))[:1]:
        raise KcodeError(
            f"The reward {name} returned {numbers[index]} {_on(episodes[index])}; "
            "it must be finite, and below 1e18 in size."
        )
    return numbers


def _called(reward: Reward, episodes: Sequence[Episode[Any]]) -> Any:
    """A reward that yields its values raises only as it is read."""
    values = reward(episodes)
    return list(values) if isinstance(values, Iterator) else values


def _on(episode: Episode[Any]) -> str:
    return f"on example {episode.task.id}, for the output {episode.code[:200]!r}"
