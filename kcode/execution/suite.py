"""Runs a repository's tests on a throwaway view of it, as they are or with a function replaced."""

import contextlib
import dataclasses
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple, Self

from kcode.errors import InputError
from kcode.execution.allowances import OnResult, within
from kcode.execution.pool import Job, Message, WorkerLost
from kcode.execution.program import CaseResult, Outcome, Program, Repository, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.worker.suite.view import INDEX_SIZE
from kcode.execution.workers import require, start_pool

SKIPPED = "skipped"


class Function(NamedTuple):
    """Some code of a repository, by its file, its first line and its name."""

    path: str
    line: int
    name: str


class Collection(NamedTuple):
    """The ids of the tests, why some files gave none, and what ran before any test did."""

    tests: list[str]
    errors: dict[str, str]
    early: set[Function]


class TestRun(NamedTuple):
    """How one test ended: with a `Verdict`, or `SKIPPED`.

    If it was traced, it says what it `reached`, and whether that reads clocks or random numbers.
    """

    verdict: str
    detail: str
    error: str = ""
    seconds: float = 0.0
    reached: Sequence[Function] = ()
    is_chancy: bool = False


class Suite:
    """A context manager, which holds a snapshot of some files, and workers that have copied it.

    Args:
        files: paths from the repository's root, with each folder before what it holds. A link
            among them must lead to another of them.
    """

    def __init__(
        self, settings: SandboxSettings, repository: Repository, files: Sequence[str]
    ) -> None:
        self._settings = dataclasses.replace(settings, python=settings.python or repository.python)
        self._repository, self._files = repository, files

    def __enter__(self) -> Self:
        root, test_paths = self._repository.root, self._repository.test_paths
        with contextlib.ExitStack() as stack:
            snapshot = stack.enter_context(tempfile.TemporaryFile())  # No kill leaves it behind.
            _write_snapshot(root, self._files, snapshot)
            role = {"root": root, "test_paths": test_paths, "snapshot": snapshot.fileno()}
            self._pool, confinement = start_pool(self._settings, suite=role)
            stack.callback(self._pool.close)
            require(confinement, self._pool, self._settings)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def collect(self) -> Collection:
        """What pytest finds."""

        def job() -> Job[Message]:
            return self._checked((yield {}))

        (found,) = self._pool.run([job()])
        early = {Function(path, line, name) for path, line, name, _ in found["ran"]}
        return Collection(found["tests"], found["errors"], early)

    def trials(
        self,
        groups: Sequence[Sequence[str]],
        seed: int,
        traces: bool = False,
        on_group: Callable[[], None] = lambda: None,
    ) -> dict[str, TestRun]:
        """Runs the tests of each group in turn, with nothing replaced, and `random` so seeded."""
        jobs = [self._trial(list(group), seed, traces) for group in groups]
        ran = self._pool.run(jobs, lambda *_: on_group())
        return {test: run for group in ran for test, run in group.items()}

    def run(self, programs: Sequence[Program], on_result: OnResult | None = None) -> list[Outcome]:
        """As `Sandbox.run`, for programs that have a `site`."""
        return self._pool.run([within(self._judge(one), one.limits) for one in programs], on_result)

    def _trial(self, tests: list[str], seed: int, traces: bool) -> Job[dict[str, TestRun]]:
        """A test is blamed for the end of a process only if it was the first in it."""
        job = {"edit": None, "keep_going": True, "seed": seed, "traces": traces}
        runs: dict[str, TestRun] = {}
        while rest := tests[len(runs) :]:
            reply = self._checked((yield job | {"tests": rest}))
            ended = [*map(_test_run, reply["results"])]
            runs |= zip(rest, ended or [TestRun(reply["verdict"], reply["detail"])], strict=False)
        return runs

    def _judge(self, program: Program) -> Job[Outcome]:
        assert program.site is not None
        edit = {**vars(program.site), "repository": None, "code": program.code}
        job = {"edit": edit, "tests": program.tests, "keep_going": program.keep_going}
        try:
            reply = self._checked((yield job | {"seed": 0, "traces": False}))
        except WorkerLost as lost:
            detail = f"two workers were lost in running it ({lost})"
            reply = {"verdict": "error", "detail": detail, "results": [], "seconds": 0.0}
        runs = [*map(_test_run, reply["results"])]
        results = [
            CaseResult(None, name=test, source_index=i) for i, test in enumerate(program.tests)
        ]
        first = None
        for place, (test, run) in enumerate(zip(program.tests, runs, strict=False)):
            verdict = Verdict.ERROR if run.verdict == SKIPPED else Verdict(run.verdict)
            detail = "" if verdict == Verdict.PASSED else f"{test}: {run.detail}"
            results[place] = results[place]._replace(verdict=verdict, detail=detail)
            first = first or (Outcome(verdict, detail, error=run.error) if detail else None)
        if not first and "verdict" in reply:
            first = Outcome(
                Verdict(reply["verdict"]), reply["detail"], error=reply.get("error", "")
            )
        first = first or Outcome(Verdict.PASSED)
        error = first.error or first.detail
        return Outcome(first.verdict, first.detail, reply["seconds"], (*results,), error, True)

    def _checked(self, reply: Message) -> Message:
        if "failure" not in reply:
            return reply
        python = self._settings.python or "kcode's own Python"
        raise InputError(
            f"pytest cannot collect the tests of {self._repository.root} with {python}: "
            f"{reply['why']}\n\n{reply['failure']}\n\nMend that, or give --python the environment "
            "in which they pass, with pytest installed. Tests see no hidden or git-ignored file."
        )


def _test_run(told: list[Any]) -> TestRun:
    *ending, reached, is_chancy = told
    return TestRun(*ending)._replace(reached=[*map(Function._make, reached)], is_chancy=is_chancy)


def _write_snapshot(root: str, files: Sequence[str], snapshot: IO[bytes]) -> None:
    index: dict[str, Any] = {}
    for name in files:
        path = os.path.join(root, name)
        try:
            if stat.S_ISLNK(mode := os.lstat(path).st_mode):
                index[name] = os.path.relpath(os.path.realpath(path), os.path.dirname(path))
            elif stat.S_ISDIR(mode):
                index[name] = None
            else:
                start = snapshot.tell()
                with open(path, "rb") as file:
                    shutil.copyfileobj(file, snapshot)
                index[name] = start, snapshot.tell() - start, stat.S_IMODE(mode) & 0o777
        except OSError as error:
            raise InputError(
                f"{path} cannot be copied: {error.strerror}. Mend that, or ignore it in git."
            ) from None
    snapshot.write(INDEX_SIZE.pack(snapshot.write(json.dumps(index).encode())))
    snapshot.flush()
