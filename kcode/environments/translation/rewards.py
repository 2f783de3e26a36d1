"""The rewards that `--reward` names. Imports no JAX."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kcode.environments.translation.forms import compile_unit, formatted
from kcode.environments.translation.problem import Direction, Problem
from kcode.errors import InputError
from kcode.execution.program import Verdict
from kcode.judging.rewards import Completion, Reward, Rewards, import_reward, read_weights

if TYPE_CHECKING:  # So that a flag's help can list `REWARDS` without loading the parsers.
    from kcode.environments.translation.judge import Judge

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


def build_rewards(words: Sequence[str], judge: Judge, problems: Sequence[Problem]) -> Rewards:
    """The rewards that `words` name, once it is known that they can work on `problems`."""
    weights = read_weights(words, REWARDS)
    for name in (name for name in weights if name in _NEEDS):
        _check_coverage(name, problems)
    return Rewards({name: (weight, _reward(name, judge)) for name, weight in weights.items()})


def _check_coverage(name: str, problems: Sequence[Problem]) -> None:
    need, has = _NEEDS[name]
    lacking = sum(not has(problem) for problem in problems)
    if lacking == len(problems):
        raise InputError(
            f"--reward={name} needs {need}, and none of the {lacking} training programs has one; "
            "add them to the data, or use --reward=compile or --reward=equivalence."
        )
    if lacking:
        logger.warning(
            "--reward=%s is always 0 for %d of the %d training programs, which lack %s.",
            *(name, lacking, len(problems), need),
        )


def _reward(name: str, judge: Judge) -> Reward:
    if name not in REWARDS:
        return functools.partial(_own, import_reward(name), judge.direction.target)
    if name == "equivalence":
        return _Equivalence(judge)
    known = {"compiler": _compiler, "compile": _compile, "tests": _tests, "codebleu": _codebleu}
    return functools.partial(known[name], judge)


def _compile(judge: Judge, outputs: Sequence[Completion], _: Sequence[Problem]) -> list[float]:
    return [compile_reward(build.length, build.error) for build in judge.builds(outputs)]


def _compiler(
    judge: Judge, outputs: Sequence[Completion], problems: Sequence[Problem]
) -> list[float]:
    references = {problem.reference for problem in problems} - {""}
    lengths = {line: compile_unit(line, judge.direction.target).length for line in references}
    return [
        compiler_reward(build.length, r, build.error) if (r := lengths.get(p.reference)) else 0.0
        for build, p in zip(judge.builds(outputs), problems, strict=True)
    ]


def _tests(judge: Judge, outputs: Sequence[Completion], problems: Sequence[Problem]) -> list[float]:
    """Strict whatever `--match` says, as a model would learn what the lax rule lets through."""
    return [float(trial.verdict == Verdict.PASSED) for trial in judge.trials(outputs, problems)]


def _codebleu(
    judge: Judge, outputs: Sequence[Completion], problems: Sequence[Problem]
) -> list[float]:
    return [
        judge.codebleu([output], [p.reference]) if output.can_succeed and p.reference else 0.0
        for output, p in zip(outputs, problems, strict=True)
    ]


def _own(
    reward: Reward, language: str, outputs: Sequence[Completion], problems: Sequence[Problem]
) -> Sequence[float]:
    return reward([Completion(formatted(o, language), o.ended) for o in outputs], problems)


class _Equivalence:
    """No verdict is 0 for all of a problem's samples, so it favours none of them."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._warned = judge, False

    def __call__(self, outputs: Sequence[Completion], problems: Sequence[Problem]) -> list[float]:
        shares = self._judge.equivalent(outputs, problems)
        lacking = {p.id: None for p, share in zip(problems, shares, strict=True) if share is None}
        if lacking and not self._warned:
            self._warned = True
            logger.warning(
                "--reward=equivalence has no verdict on %d of this batch's %d programs, such as "
                "%s: the source fails, prints nothing or varies. Such programs always earn 0.",
                *(len(lacking), len({problem.id for problem in problems}), next(iter(lacking))),
            )
        return [share or 0.0 for share in shares]
