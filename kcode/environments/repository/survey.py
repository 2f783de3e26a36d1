"""Runs a suite as it is, to find the tests that pass every time, and the functions they reach."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Mapping

from kcode.console import progress_bar
from kcode.errors import InputError
from kcode.execution.program import Verdict
from kcode.execution.suite import SKIPPED, Function, Suite, TestRun
from kcode.execution.worker.suite.session import last_error

logger = logging.getLogger(__name__)

ROUNDS, CHANCY_ROUNDS = 3, 16  # The second is for a quick test that reads a clock, or draws.
QUICK_SECONDS = 0.05
_MOST_LISTED = 10


@dataclasses.dataclass(frozen=True)
class Survey:
    """By id, the first run of each test that always passes, in the suite's order, and the others.

    Attributes:
        failing, flaky, uncollected: each has why. The last is by file.
        early: the functions that run before any test does.
    """

    passing: Mapping[str, TestRun]
    failing: Mapping[str, str]
    flaky: Mapping[str, str]
    skipped: int
    uncollected: Mapping[str, str]
    early: set[Function]


def survey(suite: Suite, name: str) -> Survey:
    """Warns of the tests that cannot be used, and raises if none can."""
    tests, errors, early = suite.collect()
    uncollected = {file: last_error(error) for file, error in errors.items()}
    with progress_bar("running the suite", ROUNDS * len(files := _by_file(tests))) as advance:
        first = suite.trials(files, 0, traces=True, on_group=advance)
        runs = {test: [run] for test, run in first.items()}
        for seed in range(1, CHANCY_ROUNDS):
            again = _by_file(test for test in tests if _is_open(runs[test]))
            ran = suite.trials(again, seed, on_group=advance if seed < ROUNDS else lambda: None)
            for test, run in ran.items():
                runs[test].append(run)
    passing, failing, flaky, skipped = {}, {}, {}, 0
    for test in tests:
        failures = [run for run in runs[test] if run.verdict != Verdict.PASSED]
        if not failures:
            passing[test] = first[test]._replace(seconds=min(run.seconds for run in runs[test]))
        elif len(failures) < len(runs[test]):
            flaky[test] = failures[0].detail
        elif failures[0].verdict == SKIPPED:
            skipped += 1
        else:
            failing[test] = failures[0].detail
    troubles = [
        f"{len(causes):,} {what}:{listing(causes)}"
        for what, causes in [
            ("files cannot be collected", uncollected),
            ("tests fail", failing),
            ("tests are flaky", flaky),
        ]
        if causes
    ]
    if not passing:
        causes = "\n".join(troubles) or f"pytest finds {len(tests)} tests, and runs none."
        raise InputError(
            f"No test of {name} passes in the sandbox. {causes}\nMend those, give --python the "
            "environment in which they pass, or say with --tests where the tests are. They see no "
            "hidden or git-ignored file, and can start no process."
        )
    for trouble in troubles:
        logger.warning("%s", trouble.replace(":", ", and are left out:", 1))
    return Survey(passing, failing, flaky, skipped, uncollected, early)


def listing(causes: Mapping[str, str]) -> str:
    """The first few, each on a new line."""
    lines = [f"{name}: {cause}" for name, cause in list(causes.items())[:_MOST_LISTED]]
    lines += [f"and {len(causes) - len(lines):,} more, which --json lists"] * (
        len(causes) > len(lines)
    )
    return "".join(f"\n  {line}" for line in lines)


def _is_open(runs: list[TestRun]) -> bool:
    """Whether a test is to be run once more."""
    first = runs[0]
    if first.verdict == Verdict.TIMEOUT or len({run.verdict for run in runs}) > 1:
        return False
    return len(runs) < ROUNDS or (first.is_chancy and runs[1].seconds < QUICK_SECONDS)


def _by_file(tests: Iterable[str]) -> list[list[str]]:
    files = collections.defaultdict(list)
    for test in tests:
        files[test.partition("::")[0]].append(test)
    return list(files.values())
