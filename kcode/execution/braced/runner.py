"""Builds programs, runs them under their tests and on their cases, and gives the verdicts."""

import abc
import base64
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from kcode.errors import InputError
from kcode.execution.allowances import within
from kcode.execution.braced import reports
from kcode.execution.braced.reports import Failure, Test
from kcode.execution.pool import Job, Message, Pool, WorkerLost
from kcode.execution.program import Case, CaseResult, Check, Outcome, Program, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.worker.limits import ERROR_CHARACTERS, OUTPUT_BYTES
from kcode.execution.worker.text import clipped, printable
from kcode.execution.workers import require, start_pool, worker_count

_BATCH_PER_WORKER = 32  # Built programs wait in memory until they have run.


class Build(NamedTuple):
    """A program with its tests or, if there are none, as a script."""

    program: Program
    tests: Sequence[Test] = ()


class Runner(abc.ABC):
    """A language's toolchain. Making one starts it, and leaves in `cleanup` what ends it.

    Attributes:
        found: which toolchain it is.
        install: how to get one.
        trial: a program that must pass.
    """

    found: str
    install: ClassVar[str]
    trial: ClassVar[Program]
    _pool: Pool

    def __init__(self, settings: SandboxSettings, cleanup: contextlib.ExitStack) -> None:
        self._settings, self._cleanup = settings, cleanup

    @abc.abstractmethod
    def build(self, builds: Sequence[Build]) -> list[Message | Failure]:
        """For each, the request that runs it, or why there is none."""

    def require_packages(self, programs: Sequence[Program]) -> None:  # noqa: B027
        """Refuses tasks that need a package which is not installed."""

    def explained(self, errors: str) -> Failure | None:
        """The reason for a crash, from what was written to standard error."""
        return None

    def check(self) -> None:
        """Refuses a toolchain that starts but does not work."""
        [outcome] = self.run([self.trial])
        if outcome.verdict != Verdict.PASSED:
            fixes = {Verdict.TIMEOUT: "raise --timeout", Verdict.OUT_OF_MEMORY: "raise --memory-mb"}
            fix = fixes.get(outcome.verdict, self.install)
            raise InputError(f"{self.found} runs nothing in the sandbox ({outcome.detail}); {fix}.")

    def run(
        self, programs: Sequence[Program], on_result: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """As `Sandbox.run`."""
        if any(program.spoil for program in programs):
            raise ValueError("Only a Python program's answers can be spoiled.")
        outcomes: list[Outcome] = []

        def hear(index: int, outcome: Outcome) -> None:
            if on_result:
                on_result(len(outcomes) + index, outcome)

        size = _BATCH_PER_WORKER * worker_count(self._settings)
        while batch := programs[len(outcomes) : len(outcomes) + size]:
            tested = [Build(program, reports.tests_of(program)) for program in batch]
            with_tests = iter(self.build([build for build in tested if build.tests]))
            scripts = iter(self.build([Build(program) for program in batch if program.cases]))
            jobs = [
                self._judge(
                    build,
                    next(with_tests) if build.tests else None,
                    next(scripts) if build.program.cases else None,
                )
                for build in tested
            ]
            outcomes += self._pool.run([*map(within, jobs, (one.limits for one in batch))], hear)
        return outcomes

    def _launchers(self, settings: SandboxSettings, **launcher: Any) -> Pool:
        pool, confinement = start_pool(settings, launcher=launcher)
        self._cleanup.callback(pool.close)
        require(
            confinement.without("processes") if launcher["tools"] else confinement, pool, settings
        )
        return pool

    def _judge(
        self, build: Build, tested: Message | Failure | None, script: Message | Failure | None
    ) -> Job[Outcome]:
        program, tests = build
        total = len(tests) + len(program.cases)
        results = [CaseResult(None, source_index=index) for index in range(total)]
        seconds, first = 0.0, None
        try:
            if isinstance(tested, Failure):
                first = tested
            elif tested:
                reply = yield {"stdin": "", **tested, "output_bytes": OUTPUT_BYTES}
                seconds += reply["seconds"]
                first = self._note_tests(build, reply, results)
            for number, case in enumerate(program.cases, 1):
                if first and not program.keep_going:
                    break
                if not isinstance(script, dict):
                    first = first or script
                    break
                allowed = max(OUTPUT_BYTES, 2 * len(case.expected.encode(errors="replace")))
                reply = yield {**script, "stdin": case.stdin, "output_bytes": allowed}
                seconds += reply["seconds"]
                failure = self._case_failure(number, case, reply)
                first = first or failure
                if failure and failure.verdict == Verdict.SYNTAX_ERROR:
                    break
                verdict, detail, _ = failure or (Verdict.PASSED, "", "")
                answer = reports.digest(" ".join(reply["output"].split()))
                check = Check(not failure, case.stdin, answer)
                index = len(tests) + number - 1
                results[index] = CaseResult(verdict, detail, source_index=index, checks=(check,))
                if verdict == Verdict.TIMEOUT:
                    break
        except WorkerLost as lost:
            first = Failure(Verdict.ERROR, f"two workers were lost in running it ({lost})")
        if not program.keep_going:
            results = [result._replace(checks=()) for result in results]
        verdict, detail, error = first or (Verdict.PASSED, "", "")
        error = printable(clipped(error, ERROR_CHARACTERS)) or detail
        is_shared = not all(test.plain for test in tests)
        return Outcome(verdict, detail, seconds, tuple(results), error, is_shared)

    def _note_tests(
        self, build: Build, reply: Message, results: list[CaseResult]
    ) -> Failure | None:
        """How the process ended is blamed on the first test with no result, or else on the last."""
        if early := reports.early_failure(reply["errors"]):
            return early
        found = reports.results(build.tests, reply["errors"], build.program.language)
        ending = self._ending(reply)
        unended = next((index for index, result in enumerate(found) if not result), None)
        if unended is not None and not ending:
            ending = Failure(Verdict.ERROR, "exited with status 0 before the tests had ended")
        blamed = len(found) - 1 if unended is None else unended
        last = found[blamed]
        if ending and (not last or last.verdict == Verdict.PASSED):
            found[blamed] = reports.result(build.tests[blamed], ending.verdict, ending.detail)
        first = None
        for index, result in enumerate(found):
            results[index] = result or results[index]
            if result and result.verdict and result.verdict != Verdict.PASSED and not first:
                error = ending.error if ending and index == blamed else ""
                first = Failure(result.verdict, result.detail, error)
        return first

    def _case_failure(self, number: int, case: Case, reply: Message) -> Failure | None:
        if early := reports.early_failure(reply["errors"]):
            return early
        if ending := self._ending(reply):
            return ending._replace(detail=f"case {number}: {ending.detail}")
        if detail := case.mismatch(reply["output"]):
            texts = {"Input": case.stdin, "Expected output": case.expected}
            texts["Actual output"] = reply["output"]
            most = ERROR_CHARACTERS // len(texts) - 20  # Less a heading.
            error = "\n".join(f"{k}:\n{clipped(text.rstrip(), most)}" for k, text in texts.items())
            return Failure(Verdict.WRONG_ANSWER, f"case {number}: {detail}", error)
        return None

    def _ending(self, reply: Message) -> Failure | None:
        if reply["verdict"] == Verdict.PASSED:
            return None
        errors = reports.without_reports(reply["errors"]).strip()
        ending = Failure(Verdict(reply["verdict"]), reply["detail"])
        if reply["broke_limit"]:
            return ending
        verdict, detail, _ = self.explained(errors[-ERROR_CHARACTERS * 4 :]) or ending
        if verdict == Verdict.OUT_OF_MEMORY:
            return Failure(verdict, f"asked for more than {self._settings.limits.memory_mb} MB")
        return Failure(verdict, reports.one_line(detail), errors and f"{errors}\n{detail}")


def encoded(files: Mapping[str, str]) -> dict[str, str]:
    """Text files, as a launcher's request has them."""
    return {
        name: base64.b64encode(text.encode(errors="replace")).decode()
        for name, text in files.items()
    }


def source_of(program: Program) -> str:
    """Its code, without a byte order mark."""
    return program.code.removeprefix("\ufeff")
