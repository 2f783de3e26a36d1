"""The rewards that `--reward` names. Imports no JAX.

CoTran (arXiv 2306.06755) rewards compiling at about the reference's length, which any padded
program does. So each reward here also asks whether the output is a translation of this program.
"""

from __future__ import annotations

import itertools
import logging
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from kcode.environments.environment import Reward
from kcode.environments.rewards import earned_share, read_weights
from kcode.environments.translation.forms import compile_unit
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.errors import InputError
from kcode.execution.program import Run, Verdict
from kcode.judging.matching import strict_mismatch
from kcode.metrics.likeness import content, likeness

if TYPE_CHECKING:
    from kcode.environments.translation.environment import Build, Episodes, Translation

logger = logging.getLogger(__name__)

REWARDS = ("compiler", "compile", "tests", "codebleu", "equivalence")

_TRANSLATES = 0.15  # The least fidelity of a translation. Few unrelated programs have as much.
# What one language prints for a value, the other must spell out.
_RESPELLED = {"True", "False", "None", "true", "false", "null"}
_NEEDS: dict[str, tuple[str, Callable[[Problem], object]]] = {
    "compiler": ("a reference translation", lambda problem: problem.reference),
    "codebleu": ("a reference translation", lambda problem: problem.reference),
    "tests": ("a test with an expected output", lambda problem: problem.tests),
}
# What one language writes and the other does not, in the one-line form.
_MARKS = {
    "java": (
        *(";", r"\) \{", "public ", "static ", "void ", r"System \.", r"new \w+ [(\[<]", "&&"),
        *(r"\+\+", r"\b(?:int|long|double|String) \w+ [=,)]"),
    ),
    "python": (
        *("NEW_LINE", "INDENT", r"\bdef \w+ \(", r"\belif ", r"\bfor [\w ,]{1,40} in "),
        *(r"(?<!\. )\binput \(", r"(?<!\. )\bprint \("),
    ),
}


def fidelity(output: str, build: Build, problem: Problem, direction: Direction) -> float:
    """An output's `likeness` to its reference, or to its source if that is greater.

    It is 0 for text that does not compile and `is_untranslated`.
    """
    source, target = direction
    if not build.compilation.ok and is_untranslated(output, problem.source, source):
        return 0.0
    models = problem.source, problem.reference
    return max(
        likeness(build.source, target, compile_unit(line, language).source, language)
        for line, language in zip(models, direction, strict=True)
    )


def is_untranslated(output: str, source: str, language: str) -> bool:
    """Whether it keeps half the kinds of marks that its source has of that language.

    Kinds are counted, and not marks, so that neither padding nor dropping one kind hides a copy.
    """
    kept = [bool(re.search(mark, output)) for mark in _MARKS[language] if re.search(mark, source)]
    return 2 * sum(kept) >= len(kept) > 0


def recites(output: str, language: str, problem: Problem, checks: Sequence[Check]) -> bool:
    """Whether its literals spell out all that the source and the reference had to compute.

    Honest programs are full of single digits, so one counts only where it is printed.
    """
    answers = _words(" ".join(check.accepted[0] for check in checks if check.accepted))
    computed = answers - _words(f"{problem.source} {problem.reference}") - _RESPELLED
    literals = (
        word
        for before, word in itertools.pairwise(content(output, language))
        if word[0] in '"0123456789' and (word[1:] or before == "print")
    )
    return bool(computed) and computed <= _words(re.sub(r"\\.", " ", " ".join(literals)))


def compiler_verdict(build: Build, language: str) -> float:
    """2 for a program that compiles; else (1 + e/(h + 1))/2, for an error after e of h words.

    Only `content` is counted, so padding does not move an error towards the end.
    """
    if build.compilation.ok:
        return 2.0
    before = "\n".join(build.source.split("\n")[: (build.compilation.line or 1) - 1])
    return (1 + len(content(before, language)) / (len(content(build.source, language)) + 1)) / 2


def length_factor(length: int, reference: int) -> float:
    """CoTran's exp(−½·((h − r)/σ)²) with σ = r/3, for an output longer than the reference alone.

    A short one already loses `fidelity`, and must not gain by padding.

    >>> length_factor(length=2, reference=6), round(length_factor(length=8, reference=6), 4)
    (1.0, 0.6065)
    """
    return math.exp(-((3 * max(length - reference, 0) / reference) ** 2) / 2)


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
    direction, has_warned = environment.direction, False
    target = direction.target

    def fidelities(episodes: Episodes) -> list[float]:
        each = zip(episodes, environment.builds(episodes), strict=True)
        return [fidelity(one.code, build, one.task, direction) for one, build in each]

    def compiles(episodes: Episodes) -> list[float]:
        each = zip(environment.builds(episodes), fidelities(episodes), strict=True)
        return [compiler_verdict(build, target) * alike**2 for build, alike in each]

    def compiler(episodes: Episodes) -> list[float]:
        each = zip(episodes, environment.builds(episodes), compiles(episodes), strict=True)
        return [
            value * length_factor(build.length, compile_unit(one.task.reference, target).length)
            if one.task.reference
            else 0.0
            for one, build, value in each
        ]

    def codebleu(episodes: Episodes) -> list[float]:
        each = zip(_codebleus(environment, episodes), fidelities(episodes), strict=True)
        return [value * (alike >= _TRANSLATES) for value, alike in each]

    def behaviour(episodes: Episodes, tests: Sequence[Sequence[Check]]) -> list[float]:
        runs, builds = environment.runs(episodes, tests), environment.builds(episodes)
        verdicts = [compiler_verdict(build, target) for build in builds]
        each = zip(runs, tests, verdicts, fidelities(episodes), strict=True)
        return [
            0.0 if recites(build.source, target, one.task, checks) else _behaviour(*seen)
            for one, build, checks, seen in zip(episodes, builds, tests, each, strict=True)
        ]

    def tests(episodes: Episodes) -> list[float]:
        return behaviour(episodes, [one.task.tests for one in episodes])

    def equivalence(episodes: Episodes) -> list[float]:
        """No verdict is 0 for all of a problem's samples, so it favours none of them."""
        nonlocal has_warned
        seen = environment.observed([one.task for one in episodes])
        ids = [one.task.id for one in episodes]
        lacking = [key for key, checks in zip(ids, seen, strict=True) if not checks]
        if lacking and not has_warned:
            has_warned = True
            logger.warning(
                "Equivalence has no verdict on %d of this batch's %d programs, such as %s: the "
                "source fails, prints nothing or varies. Such programs always earn 0.",
                *(len(set(lacking)), len(set(ids)), lacking[0]),
            )
        values = behaviour(episodes, seen)
        full = [place for place, value in enumerate(values) if value == 1]
        compared = environment.compared([episodes[place] for place in full])
        for place, found in zip(full, compared, strict=True):
            values[place] = float(bool(found.equivalent))  # A constant follows no changed literal.
        return values

    return dict(zip(REWARDS, (compiler, compiles, tests, codebleu, equivalence), strict=True))


def first_version(environment: Translation, problems: Sequence[Problem]) -> dict[str, Reward]:
    """Those that ranked right. Where a problem has one test, printing its answer passed."""
    sound: dict[str, Reward] = {"codebleu": lambda episodes: _codebleus(environment, episodes)}
    if all(len(problem.tests) != 1 for problem in problems):
        sound["tests"] = lambda some: [float(one.passed) for one in environment.judge(some)]
    if all(any(check.stdin for check in problem.checks) for problem in problems):
        sound["equivalence"] = lambda some: [share or 0 for share in environment.equivalent(some)]
    return sound


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _codebleus(environment: Translation, episodes: Episodes) -> list[float]:
    pairs, score = ((one.code, one.task.reference) for one in episodes), environment.codebleu
    return [score([o], [line]) if o.can_succeed and line else 0.0 for o, line in pairs]


def _behaviour(runs: Sequence[Run], checks: Sequence[Check], verdict: float, alike: float) -> float:
    """1 for passing every check. Else under ½: 0.4 for the share that is right, 0.1 for compiling.

    Strict whatever `--match` says, as a model would learn what the lax rule lets through.
    """
    held = [
        run.verdict == Verdict.PASSED and not strict_mismatch(run.output, check.accepted)
        for run, check in zip(runs, checks, strict=False)
    ]
    answers = [tuple(run.output.split()) for run in runs]
    if len(runs) == len(checks) > 0 and all(held):
        # Where one answer does for every check, so does a program that only prints it.
        return float(len(set(answers)) > 1 or alike >= _TRANSLATES)
    if not checks or alike < _TRANSLATES:
        return 0.0
    ran = [(ok, answer, False) for ok, answer in zip(held, answers, strict=True)]
    return 0.05 * verdict + 0.4 * earned_share(
        ran + [(False, "", False)] * (len(checks) - len(ran))
    )
