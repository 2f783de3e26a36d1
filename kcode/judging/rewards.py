"""What a reward is, and how several combine."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kcode.config.call import current_call
from kcode.config.user_functions import import_function
from kcode.errors import InputError, KcodeError


class Completion(str):
    """What a model wrote. `ended` is false if it was cut off at the length limit."""

    ended: bool

    def __new__(cls, text: str, ended: bool = True) -> Self:
        self = super().__new__(cls, text)
        self.ended = ended
        return self

    @property
    def can_succeed(self) -> bool:
        """An empty program compiles, and so may the first half of one. Neither is a success."""
        return self.ended and bool(self.strip())


# One number for each output, given each output's example. An example has an `id`.
Reward = Callable[[Sequence[Completion], Sequence[Any]], Sequence[float]]


class Scores(NamedTuple):
    total: np.ndarray  # [outputs]: the weighted sum.
    components: dict[str, np.ndarray]  # Each [outputs], before weighting.


class Rewards:
    """A weighted sum of named rewards, each of which is checked as it answers.

    >>> rewards = Rewards({"length": (0.5, lambda outputs, _: [len(text) for text in outputs])})
    >>> rewards([Completion("abc")], [None]).total.tolist()
    [1.5]
    """

    def __init__(self, parts: Mapping[str, tuple[float, Reward]]) -> None:
        self._parts, self._after = dict(parts), current_call().after_rewards

    def __call__(self, outputs: Sequence[Completion], examples: Sequence[Any]) -> Scores:
        total, components = np.zeros(len(outputs)), {}
        try:
            for name, (weight, reward) in self._parts.items():
                components[name] = _checked(name, reward, outputs, examples)
                total += weight * components[name]
        finally:
            for notice in self._after:
                notice()
        return Scores(total, components)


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


def import_reward(name: str) -> Reward:
    """The function of `module:function`, which `kcode.train` may have been handed."""
    if name in (passed := current_call().rewards):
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


def _checked(
    name: str, reward: Reward, outputs: Sequence[Completion], examples: Sequence[Any]
) -> np.ndarray:
    try:
        values = _called(reward, outputs, examples)
    except KcodeError:
        raise
    except Exception as error:
        for output, example in zip(outputs, examples, strict=True):
            try:
                _called(reward, [output], [example])
            except Exception as own:
                raise KcodeError(
                    f"The reward {name} raised {own!r} {_on(output, example)}."
                ) from own
        ids = ", ".join(dict.fromkeys(str(example.id) for example in examples))
        raise KcodeError(
            f"The reward {name} raised {error!r} on the examples {ids}, and on none of them alone."
        ) from error
    try:
        numbers = np.array(list(values), float)
    except (TypeError, ValueError, OverflowError):
        numbers = np.zeros(())
    if numbers.shape != (len(outputs),):
        raise KcodeError(
            f"The reward {name} returned {reprlib.repr(values)} for {len(outputs)} outputs; it "
            "must return one number for each."
        )
    # Training is in float32, where the square of a larger number is not finite.
    for index in np.flatnonzero(~(np.abs(numbers) < 1e18))[:1]:
        raise KcodeError(
            f"The reward {name} returned {numbers[index]} {_on(outputs[index], examples[index])}; "
            "it must be finite, and below 1e18 in size."
        )
    return numbers


def _called(reward: Reward, outputs: Sequence[Completion], examples: Sequence[Any]) -> Any:
    """The reward gets lists of its own. One that yields its values raises only as it is read."""
    values = reward(list(outputs), list(examples))
    return list(values) if isinstance(values, Iterator) else values


def _on(output: Completion, example: Any) -> str:
    return f"on example {example.id}, for the output {output[:200]!r}"
