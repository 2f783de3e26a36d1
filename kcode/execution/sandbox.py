"""Runs generated programs under limits, and says how each program ended.

`docs/sandbox.md` lists what is promised and what is not. This side holds the expected outputs and
gives the verdicts; `kcode.execution.worker` is what runs in the other interpreter.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

from kcode.errors import InputError
from kcode.execution.confinement import Confinement
from kcode.execution.pool import Job, Pool, WorkerLost
from kcode.execution.program import Case, CaseResult, Outcome, Program, Verdict
from kcode.execution.runners import Runners
from kcode.execution.settings import SandboxSettings
from kcode.execution.worker.limits import ERROR_CHARACTERS, OUTPUT_BYTES
from kcode.execution.worker.text import clipped, printable
from kcode.execution.workers import confined_pool, start_pool

__all__ = ["Sandbox", "probe"]

_WORKERS_AT_OPENING = 8  # Any others wait until there is work for them, which may be never.


class Sandbox:
    """A context manager. Entering it checks the machine, so do that before any long work."""

    confinement: Confinement
    """What holds and by which mechanism. Set on entering."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self._pool: Pool | None = None
        self._runners = Runners(settings)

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

    def run(
        self, programs: Sequence[Program], on_result: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """The outcomes in order. `on_result(index, outcome)` is called as each program ends.

        Any thread may call this. If another leaves the `with` meanwhile, it raises `RuntimeError`.
        """
        pool = self._open_pool()
        return self._runners.run(
            programs, on_result, python=lambda some, hear: pool.run([*map(_judge, some)], hear)
        )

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
    """One process for the tests and one for each case, up to the first that fails."""
    sources = {"code": program.code, "setup": program.setup}
    seconds = 0.0
    results: list[CaseResult] = []

    def outcome(verdict: str, detail: str = "", error: str = "") -> Outcome:
        not_run = [CaseResult(None)] * (len(program.tests) + len(program.cases) - len(results))
        return Outcome(Verdict(verdict), detail, seconds, (*results, *not_run), error or detail)

    try:
        if program.tests:
            reply = yield {**sources, "tests": program.tests, "output_bytes": OUTPUT_BYTES}
            seconds += reply["seconds"]
            if reply["verdict"] != Verdict.PASSED:
                results += [CaseResult(Verdict(name), detail) for name, detail in reply["tests"]]
                return outcome(reply["verdict"], reply["detail"], reply["error"])
            results += [CaseResult(Verdict.PASSED)] * len(program.tests)
        for number, case in enumerate(program.cases, 1):
            allowed = max(OUTPUT_BYTES, 2 * len(case.expected.encode(errors="replace")))
            reply = yield {**sources, "stdin": case.stdin, "output_bytes": allowed}
            seconds += reply["seconds"]
            verdict, detail = Verdict(reply["verdict"]), reply["detail"]
            error = reply.get("error", "")
            if verdict == Verdict.SYNTAX_ERROR:
                return outcome(verdict, detail, error)
            if verdict == Verdict.PASSED and (detail := case.mismatch(reply["output"])):
                verdict, error = Verdict.WRONG_ANSWER, _comparison(case, reply["output"])
            if verdict != Verdict.PASSED:
                results.append(CaseResult(verdict, f"case {number}: {detail}"))
                return outcome(verdict, results[-1].detail, "" if error == detail else error)
            results.append(CaseResult(verdict))
    except WorkerLost as lost:
        return outcome(Verdict.ERROR, f"two workers were lost in running it ({lost})")
    return outcome(Verdict.PASSED)


def _comparison(case: Case, output: str) -> str:
    texts = {"Input": case.stdin, "Expected output": case.expected, "Actual output": output}
    most = ERROR_CHARACTERS // len(texts) - 20  # Less a heading.
    whole = "\n".join(f"{name}:\n{clipped(text.rstrip(), most)}" for name, text in texts.items())
    return printable(whole)
