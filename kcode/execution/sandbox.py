"""Runs generated programs under limits, and says how each program ended.

`docs/sandbox.md` lists what is promised and what is not. This side holds the expected outputs and
gives the verdicts; `kcode.execution.worker` is what runs in the other interpreter.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from kcode.errors import InputError
from kcode.execution.allowances import Allowances, OnResult, within
from kcode.execution.confinement import Confinement
from kcode.execution.pool import Job, Message, Pool, WorkerLost
from kcode.execution.program import Case, CaseResult, Check, Outcome, Program, Repository, Verdict
from kcode.execution.runners import Runners
from kcode.execution.settings import SandboxSettings
from kcode.execution.suite import Suite
from kcode.execution.worker.limits import ERROR_CHARACTERS, OUTPUT_BYTES
from kcode.execution.worker.text import clipped, printable
from kcode.execution.workers import confined_pool, start_pool

__all__ = ["Sandbox", "probe"]

_WORKERS_AT_OPENING = 8  # Any others wait until there is work for them, which may be never.
_OPTIONS = ("tests", "names", "is_shared", "keep_going", "spoil", "is_measured", "record")
_FINAL = (Verdict.SYNTAX_ERROR, Verdict.TIMEOUT)  # After these, no case is worth running.


class Sandbox:
    """A context manager. Entering it checks the machine, so do that before any long work."""

    confinement: Confinement
    """What holds and by which mechanism. Set on entering."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self._pool: Pool | None = None
        self._runners = Runners(settings)
        self._allowances = Allowances(settings, self._run)

    def __enter__(self) -> Self:
        self._pool, self.confinement = confined_pool(self.settings, at_once=_WORKERS_AT_OPENING)
        return self

    def __exit__(self, *exception: object) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()
        self._runners.close()

    def require(self, languages: Iterable[str]) -> None:
        """Starts these languages' toolchains now, so that a missing one is found before long work.

        Otherwise each starts with its first program.
        """
        self._open_pool()
        self._runners.require(languages)

    def suite(self, repository: Repository, files: Callable[[], Sequence[str]]) -> Suite:
        """A repository's tests. Ask for them before running a program whose `site` is there.

        The first call copies the `files`, and the sandbox sees no later change to them.
        """
        self._open_pool()
        return self._runners.suite(repository, files)

    def run(
        self, programs: Sequence[Program], on_result: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """The outcomes in order. `on_result(index, outcome)` is called as each program ends.

        Any thread may call this. If another leaves the `with` meanwhile, it raises `RuntimeError`.
        """
        self._open_pool()
        return self._allowances.run(programs, on_result)

    def _run(self, programs: Sequence[Program], on_result: OnResult) -> list[Outcome]:
        pool = self._open_pool()

        def python(some: Sequence[Program], hear: OnResult | None) -> list[Outcome]:
            return pool.run([within(_judge(one), one.limits) for one in some], hear)

        return self._runners.run(programs, on_result, python)

    def _open_pool(self) -> Pool:
        if (pool := self._pool) is None:
            raise RuntimeError("The sandbox is not open; use `with Sandbox(settings) as sandbox`.")
        return pool


def probe(settings: SandboxSettings | None = None) -> Confinement:
    """Each confinement, whether it holds and its fix. If no worker starts, none holds."""
    try:
        pool, confinement = start_pool(settings or SandboxSettings())
    except InputError as error:
        return Confinement.none(str(error))
    pool.close()
    return confinement


def _judge(program: Program) -> Job[Outcome]:
    """One run for the tests and one for each case, up to the first that fails or runs too long."""
    sources = {"code": program.code, "setup": program.setup, "prelude": program.prelude}
    outcome, count = Outcome(Verdict.PASSED), len(program.tests)
    results = [CaseResult(None, source_index=i) for i in range(count + len(program.cases))]
    try:
        if program.tests:
            outcome = _tested((yield sources | {name: getattr(program, name) for name in _OPTIONS}))
            results[:count] = outcome.tests
        verdict, seconds = outcome.verdict, outcome.seconds
        for number, case in enumerate(program.cases, 1):
            if verdict != Verdict.PASSED and (not program.keep_going or verdict in _FINAL):
                break
            allowed = max(OUTPUT_BYTES, 2 * len(case.expected.encode(errors="replace")))
            reply = yield {**sources, "stdin": case.stdin, "output_bytes": allowed}
            result, error = _case_result(program, number, reply)
            verdict, seconds = result.verdict or Verdict.SYNTAX_ERROR, seconds + reply["seconds"]
            if outcome.verdict == Verdict.PASSED != verdict:
                detail = result.detail or reply["detail"]
                outcome = replace(outcome, verdict=verdict, detail=detail, error=error or detail)
            outcome = replace(outcome, seconds=seconds)
            results[number - 1 - len(program.cases)] = result
    except WorkerLost as lost:
        detail = f"two workers were lost in running it ({lost})"
        outcome = replace(outcome, verdict=Verdict.ERROR, detail=detail, error=detail)
    return replace(outcome, tests=tuple(results))


def _tested(reply: Message) -> Outcome:
    if package := reply.get("missing"):
        raise InputError(
            f"These tests need {package}, which the sandbox's Python lacks; "
            f"install {package} in the environment that --python names."
        )
    results = tuple(
        CaseResult(verdict and Verdict(verdict), detail, False, name, index, _checks(checks))
        for index, name, verdict, detail, checks in reply["tests"]
    )
    return Outcome(
        Verdict(reply["verdict"]),
        reply["detail"],
        reply["seconds"],
        results,
        reply.get("error") or reply["detail"],
        reply.get("is_shared", False),
        tuple(reply.get("unreached", ())),
        record=reply.get("record", ()),
    )


def _checks(checks: list[list[Any]]) -> tuple[Check, ...]:
    return tuple(Check(held, sys.intern(source), answer) for held, source, answer in checks)


def _case_result(program: Program, number: int, reply: Message) -> tuple[CaseResult, str]:
    """And its whole error. A case is not run if the code does not compile."""
    case, index = program.cases[number - 1], len(program.tests) + number - 1
    verdict, detail, error = Verdict(reply["verdict"]), reply["detail"], reply["error"]
    if verdict == Verdict.SYNTAX_ERROR:
        return CaseResult(None, source_index=index), error
    output = reply["output"] + "\n?" * bool(program.spoil)
    if verdict == Verdict.PASSED and (detail := case.mismatch(output)):
        verdict, error = Verdict.WRONG_ANSWER, _comparison(case, output)
    has_held, checks = verdict == Verdict.PASSED, []
    if program.keep_going:
        words = " ".join(output.split()).encode(errors="replace")
        checks = [Check(has_held, case.stdin, hashlib.blake2b(words, digest_size=6).hexdigest())]
    detail = "" if has_held else f"case {number}: {detail}"
    return CaseResult(verdict, detail, source_index=index, checks=tuple(checks)), error


def _comparison(case: Case, output: str) -> str:
    texts = {"Input": case.stdin, "Expected output": case.expected, "Actual output": output}
    most = ERROR_CHARACTERS // len(texts) - 20  # Less a heading.
    whole = "\n".join(f"{name}:\n{clipped(text.rstrip(), most)}" for name, text in texts.items())
    return printable(whole)
