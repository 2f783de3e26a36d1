"""Compiles and runs translations, and scores them. Imports no JAX."""

import collections
import contextlib
import re
import statistics
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kcode.console import progress_bar
from kcode.environments.translation.equivalence import observed_checks
from kcode.environments.translation.forms import compile_unit, to_source
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.execution.program import Compilation, Run, Script, Verdict
from kcode.execution.toolchains import Toolchains
from kcode.judging.matching import lax_match, strict_mismatch
from kcode.judging.rewards import Completion
from kcode.judging.scoring import Judgement
from kcode.metrics.bleu import bleu
from kcode.metrics.codebleu import codebleu
from kcode.metrics.pass_at_k import interval

UNTESTED = "untested"  # The verdict on a program that compiles, and has no test.
_HOLDS_CODE = re.compile(r"^[\s;]*+[^#]", re.MULTILINE)  # Not only comments and semicolons.
_CACHE_SIZE = 2**25  # Characters, in each of three caches.

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Build(NamedTuple):
    """An output's length and its first error's place, in Java tokens or Python lines."""

    compilation: Compilation
    source: str = ""
    length: int = 0
    error: int | None = 0  # None if it compiles, and 0 if the failure has no place.


class Trial(NamedTuple):
    """How an output did on its tests. `verdict` and `detail` follow the strict rule."""

    verdict: str
    detail: str = ""
    passes_lax: bool = False


class Judge:
    """Judges outputs in the one-line form, and remembers what compiling and running them gave.

    `match` is the rule behind `pass_rate` and the rows' verdicts: strict or lax.
    """

    def __init__(self, toolchains: Toolchains, direction: Direction, match: str = "strict") -> None:
        self.direction, self._toolchains, self._match = direction, toolchains, match
        self._builds: _Cache[str, Build] = _Cache()
        self._runs: _Cache[tuple[str, str], Run] = _Cache()
        self._observed: _Cache[Problem, tuple[Check, ...]] = _Cache()

    def builds(self, outputs: Sequence[Completion]) -> list[Build]:
        built = iter(self._builds.get([str(o) for o in outputs if o.can_succeed], self._build))
        return [next(built) if o.can_succeed else _refused(o.ended) for o in outputs]

    def compiles(self, outputs: Sequence[Completion]) -> list[Compilation]:
        return [build.compilation for build in self.builds(outputs)]

    def trials(
        self, outputs: Sequence[Completion], problems: Sequence[Problem], shown: bool = False
    ) -> list[Trial]:
        """Runs each output on its problem's tests, up to the first that it fails."""
        builds, tests = self.builds(outputs), [_tests(problem) for problem in problems]
        runs = self._run(builds, tests, lambda run, check: bool(_failure(run, check)), shown)
        return [self._trial(*each) for each in zip(builds, tests, runs, strict=True)]

    def equivalent(
        self, outputs: Sequence[Completion], problems: Sequence[Problem]
    ) -> list[float | None]:
        """The share of inputs on which each output prints what its source does.

        It is 0 for an output that times out on any of them, and None where the source gives no
        verdict.
        """
        tests = self.observed(problems)
        runs = self._run(self.builds(outputs), tests, lambda run, _: run.verdict == Verdict.TIMEOUT)
        return [_agreement(*each) for each in zip(runs, tests, strict=True)]

    def observed(self, problems: Sequence[Problem]) -> list[tuple[Check, ...]]:
        """The inputs that `equivalent` compares on, with what each source prints for them."""
        return self._observed.get(
            problems, lambda new: observed_checks(self._toolchains, self.direction.source, new)
        )

    def codebleu(self, outputs: Sequence[str], references: Sequence[str]) -> float:
        language = self.direction.target
        ours, theirs = ([to_source(x, language) for x in side] for side in (outputs, references))
        return codebleu(outputs, references, ours, theirs, language).score

    def score(self, outputs: Sequence[Completion], problems: Sequence[Problem]) -> Judgement:
        """A rate is over the problems that it can be measured on, and None if there are none."""
        builds, trials = self.builds(outputs), self.trials(outputs, problems, shown=True)
        rows = [self._row(*each) for each in zip(problems, outputs, builds, trials, strict=True)]
        tested = [row for row in rows if row["passes_strict"] is not None]
        verdicts = collections.Counter(row["verdict"] for row in rows)
        scores = {
            "programs": len(rows),
            **_rate("compile_rate", [row["compiles"] for row in rows]),
            "tested_programs": len(tested),
            "match": self._match,
            **_rate("pass_rate", [row[f"passes_{self._match}"] for row in tested]),
            "strict_pass_rate": _mean([row["passes_strict"] for row in tested]),
            "lax_pass_rate": _mean([row["passes_lax"] for row in tested]),
            **self._likeness(outputs, problems),
            "error_position": _mean([row["error_position"] for row in rows]),
            "outcomes": {str(name): verdicts[str(name)] for name in (*Verdict, UNTESTED)},
            "outputs_at_length_limit": sum(not output.ended for output in outputs),
        }
        return Judgement(scores, rows)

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
        shown: bool = False,
    ) -> list[list[Run]]:
        """Runs each program that compiles on one input after another, until a run `stops` it."""

        def run(jobs: list[tuple[str, str]]) -> list[Run]:
            scripts = [Script(source, (stdin,)) for source, stdin in jobs]
            quiet = contextlib.nullcontext(lambda: None)
            with progress_bar("running", len(jobs)) if shown else quiet as advance:
                done = self._toolchains.run(self.direction.target, scripts, advance)
            return [only for (only,) in done]

        runs: list[list[Run]] = [[] for _ in builds]
        going = [index for index, build in enumerate(builds) if build.compilation.ok]
        while going := [index for index in going if len(runs[index]) < len(tests[index])]:
            checks = {index: tests[index][len(runs[index])] for index in going}
            jobs = [(builds[index].source, check.stdin) for index, check in checks.items()]
            for index, result in zip(going, self._runs.get(jobs, run), strict=True):
                runs[index].append(result)
            going = [index for index in going if not stops(runs[index][-1], checks[index])]
        return runs

    def _trial(self, build: Build, tests: Sequence[Check], runs: Sequence[Run]) -> Trial:
        if not build.compilation.ok:
            return Trial(Verdict.SYNTAX_ERROR, build.compilation.message)
        if not tests:
            return Trial(UNTESTED)
        # The lax rule looks at the first test alone, and forgives a crash in Python.
        first, forgiven = runs[0], self.direction.target == "python"
        ended = first.verdict == Verdict.PASSED or (forgiven and first.verdict != Verdict.TIMEOUT)
        verdict, detail = _failure(runs[-1], tests[len(runs) - 1]) or (Verdict.PASSED, "")
        if detail and len(tests) > 1:
            detail = f"test {len(runs)}: {detail}"
        return Trial(verdict, detail, ended and lax_match(first.output, tests[0].accepted))

    def _row(self, problem: Problem, output: str, build: Build, trial: Trial) -> dict[str, Any]:
        verdict, detail, tested = trial.verdict, trial.detail, bool(_tests(problem))
        if self._match == "lax" and trial.passes_lax:
            verdict, detail = Verdict.PASSED, ""
        elif self._match == "lax" and verdict == Verdict.PASSED:
            verdict, detail = Verdict.WRONG_ANSWER, "the lax rule accepts no blank output"
        return {
            "id": problem.id,
            "prediction": str(output),
            "compiles": build.compilation.ok,
            "verdict": str(verdict),
            "detail": detail,
            "passes_strict": trial.verdict == Verdict.PASSED if tested else None,
            "passes_lax": trial.passes_lax if tested else None,
            "error_position": 1.0 if build.error is None else build.error / (build.length + 1),
        }

    def _likeness(
        self, outputs: Sequence[Completion], problems: Sequence[Problem]
    ) -> dict[str, Any]:
        pairs = [(o, p.reference) for o, p in zip(outputs, problems, strict=True) if p.reference]
        sides = [output for output, _ in pairs], [reference for _, reference in pairs]
        return {
            "referenced_programs": len(pairs),
            "bleu": bleu(*sides) if pairs else None,
            "codebleu": self.codebleu(*sides) if pairs else None,
            "exact_match": _mean([o.ended and o.split() == line.split() for o, line in pairs]),
        }


def _tests(problem: Problem) -> list[Check]:
    """The checks whose output can be judged."""
    return [check for check in problem.checks if check.accepted]


class _Cache(Generic[Key, Value]):
    """Computes in one batch what it lacks. Over its size, it forgets what was least lately used."""

    def __init__(self) -> None:
        self._entries: collections.OrderedDict[Key, tuple[Value, int]] = collections.OrderedDict()
        self._size = 0

    def get(
        self, keys: Sequence[Key], compute: Callable[[list[Key]], Sequence[Value]]
    ) -> list[Value]:
        if new := [key for key in dict.fromkeys(keys) if key not in self._entries]:
            for key, value in zip(new, compute(new), strict=True):
                self._entries[key] = value, (size := len(repr((key, value))))
                self._size += size
        for key in keys:
            self._entries.move_to_end(key)
        values = [self._entries[key][0] for key in keys]
        while self._size > _CACHE_SIZE:
            _, (_, size) = self._entries.popitem(last=False)
            self._size -= size
        return values


def _refused(ended: bool) -> Build:
    reason = "the output is empty" if ended else "the output was cut off at the length limit"
    return Build(Compilation(False, None, reason))


def _failure(run: Run, check: Check) -> tuple[Verdict, str] | None:
    if run.verdict != Verdict.PASSED:
        return run.verdict, run.detail
    mismatch = strict_mismatch(run.output, check.accepted)
    return (Verdict.WRONG_ANSWER, mismatch) if mismatch else None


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
