"""Compiles and runs translations, and scores them."""

import collections
import dataclasses
import functools
import re
import reprlib
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

from kcode.console import progress_bar
from kcode.environments.cache import Cache
from kcode.environments.environment import Environment, Reward
from kcode.environments.episode import Behaviour, Episode, Failure, Prompt, Turn
from kcode.environments.translation import rewards, summary
from kcode.environments.translation.equivalence import observed_checks
from kcode.environments.translation.forms import compile_unit, formatted, to_source
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.environments.translation.variants import changed, observed_variants
from kcode.execution.program import CaseResult, Compilation, Outcome, Run, Script, Verdict
from kcode.execution.toolchains import Toolchains
from kcode.judging.extraction import Completion
from kcode.judging.matching import lax_match, strict_mismatch
from kcode.judging.summary import Columns
from kcode.metrics.bleu import bleu
from kcode.metrics.codebleu import codebleu
from kcode.metrics.pass_at_k import interval

UNTESTED = "untested"  # A row's verdict on a program that compiles, and has no test.
_HOLDS_CODE = re.compile(r"^[\s;]*+[^#]", re.MULTILINE)  # Not only comments and semicolons.

Episodes = Sequence[Episode[Problem]]


class Build(NamedTuple):
    """An output's length and its first error's place, in Java tokens or Python lines."""

    compilation: Compilation
    source: str = ""
    length: int = 0
    error: int | None = 0  # None if it compiles, and 0 if the failure has no place.


class Comparison(NamedTuple):
    """How a translation behaves beside its source.

    Attributes:
        agreement: the share of inputs on which it prints the same. None if the source gives none.
        followed: for each variant of a source with one answer, whether it still prints the same.
    """

    compilation: Compilation
    agreement: float | None = None
    followed: tuple[bool, ...] = ()

    @property
    def equivalent(self) -> bool | None:
        """A translation may restate a literal, so only one that follows none is a constant."""
        if self.agreement is None:
            return None
        return self.agreement == 1 and (any(self.followed) or not self.followed)

    @property
    def standing(self) -> float:
        """1 if it passes every check that could be made."""
        if not self.compilation.ok or self.agreement is None:
            return float(self.compilation.ok)
        if self.equivalent is False and self.followed:
            return 0.25  # A constant is no better than a wrong answer.
        return 0.25 + 0.5 * self.agreement + 0.25 * self.agreement * (_mean(self.followed) or 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslationOutcome(Outcome):
    """Its verdict follows the strict rule."""

    build: Build
    passes_lax: bool = False


class Translation(Environment[Problem]):
    """Programs in the one-line form, to be written in the other language.

    Args:
        toolchains: open, for the target language, and for the source's if `equivalent` is used.
        match: the rule behind `pass_rate` and the rows' verdicts, strict or lax.
        end: what parts the two programs for a causal model. A one-line program has no line break.
    """

    noun, verdict = "programs", "equivalence"

    def __init__(
        self, toolchains: Toolchains, direction: Direction, match: str = "strict", end: str = ""
    ) -> None:
        self.direction, self._toolchains, self._match, self._end = direction, toolchains, match, end
        self._builds, self._runs = Cache(self._build), Cache(self._run_once)
        # The inputs that `equivalent` compares on, with what each source prints for them.
        self.observed = Cache(functools.partial(observed_checks, toolchains, direction.source))
        self._variants = Cache(functools.partial(observed_variants, toolchains, direction.source))
        self._rewards = rewards.built_in(self)

    def prompt(self, task: Problem) -> Prompt:
        return Prompt(task.source + self._end, stops=tuple(self._end))

    def extract(self, task: Problem, turn: Turn) -> Completion:
        return Completion(turn.text.strip(), turn.ended)

    def judge(self, episodes: Episodes) -> list[Episode[Problem]]:
        """Runs each output on its problem's tests, up to the first that it fails."""
        builds, tests = self.builds(episodes), [one.task.tests for one in episodes]
        runs = self._run(builds, tests, lambda run, check: bool(_failure(run, check)))
        outcomes = (self._outcome(*each) for each in zip(builds, tests, runs, strict=True))
        return [dataclasses.replace(one, outcome=next(outcomes)) for one in episodes]

    def builds(self, episodes: Episodes) -> list[Build]:
        codes = [one.code for one in episodes]
        built = iter(self._builds([str(code) for code in codes if code.can_succeed]))
        return [next(built) if code.can_succeed else _refused(code.ended) for code in codes]

    def equivalent(self, episodes: Episodes) -> list[float | None]:
        """The share of inputs on which each output prints what its source does.

        It is 0 for an output that times out on any of them, and None where the source gives no
        verdict.
        """
        tests = self.observed([one.task for one in episodes])
        return [_agreement(*each) for each in zip(self.runs(episodes, tests), tests, strict=True)]

    def compared(self, episodes: Episodes) -> list[Comparison]:
        """Runs each output beside its source, if the toolchains have that language."""
        compilations = [build.compilation for build in self.builds(episodes)]
        if self.direction.source not in self._toolchains.languages:
            return list(map(Comparison, compilations))
        return [
            Comparison(compilation, share, self._followed(one) if share == 1 else ())
            for one, compilation, share in zip(
                episodes, compilations, self.equivalent(episodes), strict=True
            )
        ]

    def verified(self, episodes: Episodes) -> list[bool]:
        """The source's own behaviour is the test, so it takes no reference and no output."""
        return [reward == 1 for reward in self._rewards[self.verdict](episodes)]

    def verifiable(self, tasks: Sequence[Problem]) -> list[bool]:
        return list(map(bool, self.observed(tasks)))

    def record(self, task: Problem, code: str) -> dict[str, Any]:
        """A pair, as `--data` takes it."""
        sides = zip(self.direction, (task.source, code), strict=True)
        programs = {name: formatted(line, name) for name, line in sides}
        return {"source_id": task.id, **programs, "tests": task.checks}

    def failures(self, episodes: Episodes, sees_all: bool = False) -> list[Failure | None]:
        """The compiler's error, or else the first difference from the source, which hides none."""
        tests = self.observed([one.task for one in episodes])
        errors = map(_complaint, self.builds(episodes), self.runs(episodes, tests), tests)
        return [
            Failure(self._shown(one.code), error) if error else None
            for one, error in zip(episodes, errors, strict=True)
        ]

    def behaviours(self, episodes: Episodes, sees_all: bool = False) -> list[Behaviour]:
        """The source is run on its tests' inputs, so those must not be hidden."""
        if not sees_all:
            return super().behaviours(episodes)
        return [Behaviour(one.standing) for one in self.compared(episodes)]

    def runs(self, episodes: Episodes, tests: Sequence[Sequence[Check]]) -> list[list[Run]]:
        """Runs each output that compiles on each of its `tests`, up to the first timeout."""
        return self._run(self.builds(episodes), tests, lambda r, _: r.verdict == Verdict.TIMEOUT)

    def codebleu(self, outputs: Sequence[str], references: Sequence[str]) -> float:
        language = self.direction.target
        ours, theirs = ([to_source(x, language) for x in side] for side in (outputs, references))
        return codebleu(outputs, references, ours, theirs, language).score

    def summarize(self, episodes: Episodes) -> dict[str, Any]:
        """A rate is over the problems that it can be measured on, and None if there are none."""
        rows = [self.row(episode) for episode in episodes]
        tested = [row for row in rows if row["passes_strict"] is not None]
        verdicts = collections.Counter(row["verdict"] for row in rows)
        pairs = [(one.code, one.task.reference) for one in episodes if one.task.reference]
        sides = [output for output, _ in pairs], [reference for _, reference in pairs]
        return {
            "programs": len(rows),
            **_rate("compile_rate", [row["compiles"] for row in rows]),
            "tested_programs": len(tested),
            "match": self._match,
            **_rate("pass_rate", [row[f"passes_{self._match}"] for row in tested]),
            "strict_pass_rate": _mean([row["passes_strict"] for row in tested]),
            "lax_pass_rate": _mean([row["passes_lax"] for row in tested]),
            "referenced_programs": len(pairs),
            "bleu": bleu(*sides) if pairs else None,
            "codebleu": self.codebleu(*sides) if pairs else None,
            "exact_match": _mean([o.ended and o.split() == line.split() for o, line in pairs]),
            "error_position": _mean([row["error_position"] for row in rows]),
            "outcomes": {str(name): verdicts[str(name)] for name in (*Verdict, UNTESTED)},
            "outputs_at_length_limit": sum(not one.code.ended for one in episodes),
        }

    def row(self, episode: Episode[Problem]) -> dict[str, Any]:
        outcome = cast(TranslationOutcome, episode.judged)
        verdict, detail, build = str(outcome.verdict), outcome.detail, outcome.build
        if build.compilation.ok and not outcome.tests:
            verdict = UNTESTED
        elif self._match == "lax" and outcome.passes_lax:
            verdict, detail = str(Verdict.PASSED), ""
        elif self._match == "lax" and episode.passed:
            verdict, detail = str(Verdict.WRONG_ANSWER), "the lax rule accepts no blank output"
        return {
            "id": episode.task.id,
            "prediction": str(episode.code),
            "compiles": build.compilation.ok,
            "verdict": verdict,
            "detail": detail,
            "passes_strict": episode.passed if outcome.tests else None,
            "passes_lax": outcome.passes_lax if outcome.tests else None,
            "error_position": 1.0 if build.error is None else build.error / (build.length + 1),
        }

    def table(self, columns: Columns, data: str, split: str) -> str:
        return summary.score_table(columns, data, split, self.direction)

    def examples(self, episodes: Episodes) -> str:
        return summary.examples([(one.task, self.row(one)) for one in episodes], self.direction)

    def rewards(self) -> Mapping[str, Reward]:
        return self._rewards

    def first_rewards(self, tasks: Sequence[Problem]) -> Mapping[str, Reward]:
        return rewards.first_version(self, tasks)

    def rewardable(self, tasks: Sequence[Problem], names: Collection[str]) -> Sequence[Problem]:
        rewards.check_coverage(names, tasks)
        return tasks

    def as_source(self, code: Completion) -> Completion:
        return Completion(formatted(code, self.direction.target), code.ended)

    def _shown(self, code: Completion) -> str:
        """A program as the model reads and writes one."""
        return str(code)

    def _followed(self, episode: Episode[Problem]) -> tuple[bool, ...]:
        [checks] = self.observed([episode.task])
        if len({check.accepted for check in checks}) > 1:
            return ()  # No constant agrees on those inputs.
        [variants] = self._variants([(episode.task.source, checks[0])])
        builds = self._builds([changed(episode.code, old, new) for old, new, _ in variants])
        tests = [[variant.check] for variant in variants]
        runs = self._run(builds, tests, lambda run, check: True)
        return tuple(_agreement(*each) == 1 for each in zip(runs, tests, strict=True))

    def _build(self, lines: list[str]) -> list[Build]:
        units = [compile_unit(line, self.direction.target) for line in lines]
        results = self._toolchains.compile(self.direction.target, [unit.source for unit in units])
        builds = []
        for unit, result in zip(units, results, strict=True):
            error = None if result.ok else unit.position(result.line) if result.line else 0
            build = Build(result, unit.source, unit.length, error)
            builds.append(build if _HOLDS_CODE.search(unit.source) else _refused(ended=True))
        return builds

    def _run(
        self,
        builds: Sequence[Build],
        tests: Sequence[Sequence[Check]],
        stops: Callable[[Run, Check], bool],
    ) -> list[list[Run]]:
        """Runs each program that compiles on one input after another, until a run `stops` it."""
        runs: list[list[Run]] = [[] for _ in builds]
        going = [index for index, build in enumerate(builds) if build.compilation.ok]
        while going := [index for index in going if len(runs[index]) < len(tests[index])]:
            checks = {index: tests[index][len(runs[index])] for index in going}
            jobs = [(builds[index].source, check.stdin) for index, check in checks.items()]
            for index, result in zip(going, self._runs(jobs), strict=True):
                runs[index].append(result)
            going = [index for index in going if not stops(runs[index][-1], checks[index])]
        return runs

    def _run_once(self, jobs: list[tuple[str, str]]) -> list[Run]:
        scripts = [Script(source, (stdin,)) for source, stdin in jobs]
        with progress_bar("running", len(jobs)) as advance:
            return [
                only for (only,) in self._toolchains.run(self.direction.target, scripts, advance)
            ]

    def _outcome(self, build: Build, checks: Sequence[Check], runs: Sequence[Run]) -> Outcome:
        ran = [_failure(run, checks[i]) or CaseResult(Verdict.PASSED) for i, run in enumerate(runs)]
        tests = (*ran, *[CaseResult(None)] * (len(checks) - len(ran)))
        if not runs:
            ok, _, message = dataclasses.astuple(build.compilation)
            verdict, message = (Verdict.PASSED, "") if ok else (Verdict.SYNTAX_ERROR, message)
            return TranslationOutcome(verdict, message, tests=tests, error=message, build=build)
        # The lax rule looks at the first test alone, and forgives a crash in Python.
        first, forgiven, last = runs[0], self.direction.target == "python", ran[-1]
        ended = first.verdict == Verdict.PASSED or (forgiven and first.verdict != Verdict.TIMEOUT)
        return TranslationOutcome(
            last.verdict or Verdict.PASSED,
            f"test {len(runs)}: " * bool(last.detail and checks[1:]) + last.detail,
            tests=tests,
            error=last.detail,
            build=build,
            passes_lax=ended and lax_match(first.output, checks[0].accepted),
        )


def _refused(ended: bool) -> Build:
    reason = "the output is empty" if ended else "the output was cut off at the length limit"
    return Build(Compilation(False, None, reason))


def _failure(run: Run, check: Check) -> CaseResult | None:
    if run.verdict != Verdict.PASSED:
        return CaseResult(run.verdict, run.detail)
    mismatch = strict_mismatch(run.output, check.accepted)
    return CaseResult(Verdict.WRONG_ANSWER, mismatch) if mismatch else None


def _complaint(build: Build, runs: Sequence[Run], checks: Sequence[Check]) -> str:
    for run, check in zip(runs, checks, strict=False):
        if failure := _failure(run, check):
            given = f"On the input {reprlib.repr(check.stdin)}: " * bool(check.stdin)
            return given + (failure.detail or str(failure.verdict))
    return build.compilation.message * (not build.compilation.ok)


def _agreement(runs: Sequence[Run], checks: Sequence[Check]) -> float | None:
    if not checks:
        return None
    if not runs or runs[-1].verdict == Verdict.TIMEOUT:
        return 0.0
    return _mean([not _failure(*each) for each in zip(runs, checks, strict=True)])


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _rate(name: str, values: Sequence[bool]) -> dict[str, Any]:
    return {name: _mean(values), f"{name}_interval": list(interval(values)) if values else None}
