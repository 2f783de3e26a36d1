"""The rewards that `--reward` names. Imports no JAX."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from kcode.environments.environment import Reward
from kcode.environments.rewards import read_weights
from kcode.environments.translation.forms import compile_unit
from kcode.environments.translation.problem import Direction, Problem
from kcode.errors import InputError

if TYPE_CHECKING:
    from kcode.environments.translation.environment import Episodes, Translation

logger = logging.getLogger(__name__)

REWARDS = ("compiler", "compile", "tests", "codebleu", "equivalence")

_NEEDS: dict[str, tuple[str, Callable[[Problem], object]]] = {
    "compiler": ("a reference translation", lambda problem: problem.reference),
    "codebleu": ("a reference translation", lambda problem: problem.reference),
    "tests": ("a test with an expected output", lambda p: any(c.accepted for c in p.checks)),
}


def compile_reward(length: int, error: int | None) -> float:
    """2 for a program that compiles; else e/(h + 1), for a first error at place e of h."""
    return 2.0 if error is None else error / (length + 1)


def compiler_reward(length: int, reference: int, error: int | None, spread: float = 1 / 3) -> float:
    """`compile_reward` · exp(−½·((h − r)/σ)²), with r the reference's length and σ = spread · r.

    CoTran's program has a spread of 1/3, and its paper (arXiv 2306.06755) 1/4.

    >>> round(compiler_reward(length=2, reference=7, error=None), 6)
    0.201338
    """
    deviations = (length - reference) / (spread * reference)
    return compile_reward(length, error) * math.exp(-(deviations**2) / 2)


def languages(words: Sequence[str], direction: Direction) -> set[str]:
    """The toolchains that these rewards and the scores need."""
    return set(direction) if "equivalence" in read_weights(words, REWARDS) else {direction.target}


def check_coverage(names: Collection[str], problems: Sequence[Problem]) -> None:
    """Refuses a reward that could work on none of the problems."""
    for name in (name for name in names if name in _NEEDS):
        need, has = _NEEDS[name]
        if (lacking := sum(not has(problem) for problem in problems)) == len(problems):
            raise InputError(
                f"--reward={name} needs {need}, and none of the {lacking} training programs has "
                "one; add them to the data, or use --reward=compile or --reward=equivalence."
            )
        if lacking:
            logger.warning(
                "--reward=%s is always 0 for %d of the %d training programs, which lack %s.",
                *(name, lacking, len(problems), need),
            )


def built_in(environment: Translation) -> dict[str, Reward]:
    """Each of `REWARDS`."""
    target, has_warned = environment.direction.target, False

    def compiler(episodes: Episodes) -> list[float]:
        references = {one.task.reference for one in episodes} - {""}
        lengths = {line: compile_unit(line, target).length for line in references}
        return [
            compiler_reward(b.length, r, b.error) if (r := lengths.get(one.task.reference)) else 0.0
            for b, one in zip(environment.builds(episodes), episodes, strict=True)
        ]

    def compiles(episodes: Episodes) -> list[float]:
        return [compile_reward(build.length, build.error) for build in environment.builds(episodes)]

    def tests(episodes: Episodes) -> list[float]:
        """Strict whatever `--match` says, as a model would learn what the lax rule lets through."""
        return [float(episode.passed) for episode in environment.judge(episodes)]

    def codebleu(episodes: Episodes) -> list[float]:
        pairs, score = ((one.code, one.task.reference) for one in episodes), environment.codebleu
        return [score([o], [line]) if o.can_succeed and line else 0.0 for o, line in pairs]

    def equivalence(episodes: Episodes) -> list[float]:
        """No verdict is 0 for all of a problem's samples, so it favours none of them."""
        nonlocal has_warned
        shares, ids = environment.equivalent(episodes), [one.task.id for one in episodes]
        lacking = [key for key, share in zip(ids, shares, strict=True) if share is None]
        if lacking and not has_warned:
            has_warned = True
            logger.warning(
                "--reward=equivalence has no verdict on %d of this batch's %d programs, such as "
                "%s: the source fails, prints nothing or varies. Such programs always earn 0.",
                *(len(set(lacking)), len(set(ids)), lacking[0]),
            )
        return [share or 0.0 for share in shares]

    return dict(zip(REWARDS, (compiler, compiles, tests, codebleu, equivalence), strict=True))
