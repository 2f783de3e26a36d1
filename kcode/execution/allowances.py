"""Gives the programs of a task more time or memory if its reference needs that on this machine."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from kcode.execution.pool import Job, WorkerLost
from kcode.execution.program import Outcome, Program, Verdict
from kcode.execution.settings import Limits, SandboxSettings

FACTOR = 4  # Of the reference's time, as in EvalPlus, and of the usual memory.
REFERENCE_SECONDS = 60.0
MOST_SECONDS = 120.0

OnResult = Callable[[int, Outcome], None]
Run = Callable[[Sequence[Program], OnResult], object]


class Allowances:
    """A reference is measured once: when it is run anyway, or else when a program breaks a limit.

    That program then runs again, so no verdict depends on which came first. A limit that the
    settings give is never raised.
    """

    def __init__(self, settings: SandboxSettings, run: Run) -> None:
        self._run, self._usual = run, settings.limits
        self._trial = self._usual._replace(seconds=settings.timeout or REFERENCE_SECONDS)
        self._most = Limits(
            settings.timeout or MOST_SECONDS, settings.memory_mb or FACTOR * self._usual.memory_mb
        )
        self._known: dict[int, Limits] = {}  # By `_task`.

    def run(self, programs: Sequence[Program], on_result: OnResult | None) -> list[Outcome]:
        """As `Sandbox.run`."""
        outcomes: dict[int, Outcome] = {}
        held: dict[int, tuple[Program, Outcome]] = {}

        def finish(index: int, outcome: Outcome) -> None:
            outcomes[index] = outcome
            if on_result:
                on_result(index, outcome)

        def hear(index: int, program: Program, outcome: Outcome) -> None:
            if self._may_get_more(program, outcome):
                held[index] = program, outcome
            else:
                finish(index, outcome)

        self._round(dict(enumerate(programs)), hear)
        references = {
            key: dataclasses.replace(program, code=program.reference, keep_going=False, spoil=0)
            for program, _ in held.values()
            if (key := _task(program)) not in self._known
        }
        self._round(references, lambda *_: None)
        again = {index: each[0] for index, each in held.items() if self._may_get_more(*each)}
        for index in held.keys() - again.keys():
            finish(index, held[index][1])
        self._round(again, lambda index, _, outcome: finish(index, outcome))
        return [outcomes[index] for index in range(len(programs))]

    def _round(
        self, programs: Mapping[int, Program], hear: Callable[[int, Program, Outcome], None]
    ) -> None:
        """Runs each under its task's limits, and learns those from the references among them."""
        keys, limited = list(programs), [*map(self._limited, programs.values())]
        large: dict[int, Program] = {}

        def note(place: int, outcome: Outcome) -> None:
            program = limited[place]
            if _is_reference(program) and _task(program) not in self._known:
                limits = program.limits or self._usual
                if outcome.verdict == Verdict.OUT_OF_MEMORY and self._can_grow(program):
                    more = limits._replace(memory_mb=self._most.memory_mb)
                    large[keys[place]] = dataclasses.replace(program, limits=more)
                    return
                self._known[_task(program)] = self._allowed(limits, outcome)
            hear(keys[place], program, outcome)

        if limited:
            self._run(limited, note)
        if large:
            keys, limited = list(large), list(large.values())
            self._run(limited, note)

    def _limited(self, program: Program) -> Program:
        first = self._trial if _is_reference(program) else self._usual
        limits = self._known.get(_task(program), first) if program.reference else first
        return dataclasses.replace(program, limits=limits)

    def _allowed(self, given: Limits, reference: Outcome) -> Limits:
        if reference.verdict != Verdict.PASSED:
            return self._usual
        seconds = min(round(FACTOR * reference.needed, 1), self._most.seconds)
        return given._replace(seconds=max(seconds, self._usual.seconds))

    def _can_grow(self, program: Program) -> bool:
        """The other languages' heaps are fixed when their toolchains start."""
        memory_mb = (program.limits or self._usual).memory_mb
        return program.language == "python" and memory_mb < self._most.memory_mb

    def _may_get_more(self, program: Program, outcome: Outcome) -> bool:
        """Whether it broke a limit that is, or may prove to be, higher for its task."""
        if not program.reference or outcome.verdict not in _BROKEN:
            return False
        had, due = program.limits or self._usual, self._known.get(_task(program), self._most)
        if outcome.verdict == Verdict.TIMEOUT:
            return had.seconds < due.seconds
        return self._can_grow(program) and had.memory_mb < due.memory_mb


_BROKEN = (Verdict.TIMEOUT, Verdict.OUT_OF_MEMORY)


def within(job: Job[Outcome], limits: Limits | None) -> Job[Outcome]:
    """The job with each of its runs under these limits, and with `Outcome.needed` filled in."""
    needed = 0.0
    try:
        request = next(job)
        while True:
            try:
                reply = yield {**request, "limits": limits}
            except WorkerLost as lost:
                request = job.throw(lost)
            else:
                needed = max(needed, reply.get("needed", 0))
                request = job.send(reply)
    except StopIteration as end:
        return dataclasses.replace(end.value, needed=needed)


def _is_reference(program: Program) -> bool:
    return program.code == program.reference != "" and not program.spoil


def _task(program: Program) -> int:
    """A hash, as a task can take megabytes."""
    own = (program.reference, program.prelude, program.setup, program.tests, program.cases)
    return hash((*own, program.language, program.is_shared))
