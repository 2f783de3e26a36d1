"""Gives the programs of a task more time or memory if its reference needs that on this machine."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from kcode.execution.measures import Measure, Measures
from kcode.execution.pool import Job, WorkerLost
from kcode.execution.program import Outcome, Program, Verdict
from kcode.execution.settings import Limits, SandboxSettings

FACTOR = 4  # Of the reference's time, and of the usual memory. These three are EvalPlus's.
CALL_SECONDS = 1.0
REFERENCE_SECONDS = 60.0
MOST_SECONDS = 120.0

OnResult = Callable[[int, Outcome], None]
Run = Callable[[Sequence[Program], OnResult], object]


class Allowances:
    """A reference is measured once: when it is run anyway, or else when a program breaks a limit.

    That program then runs again, so no verdict depends on which came first. Where tests have only
    inputs, the reference goes first, and each call has a limit. A limit that the settings give is
    the only one of its kind.
    """

    def __init__(self, settings: SandboxSettings, run: Run) -> None:
        self._run, self._usual, self._is_timed = run, settings.limits, not settings.timeout
        self._trial = self._usual._replace(seconds=settings.timeout or REFERENCE_SECONDS)
        self._most = Limits(
            settings.timeout or MOST_SECONDS, settings.memory_mb or FACTOR * self._usual.memory_mb
        )
        self._known: dict[int, Measure] = {}  # By `_task`.
        self._stored = Measures(settings)

    def run(self, programs: Sequence[Program], on_result: OnResult | None) -> list[Outcome]:
        """As `Sandbox.run`."""
        outcomes: dict[int, Outcome] = {}
        broken: dict[int, Outcome] = {}
        held = {index: one for index, one in enumerate(programs) if self._must_wait(one)}

        def finish(index: int, _: Program, outcome: Outcome) -> None:
            outcomes[index] = outcome
            if on_result:
                on_result(index, outcome)

        def hear(index: int, program: Program, outcome: Outcome) -> None:
            if self._may_get_more(program, outcome):
                held[index], broken[index] = program, outcome
            else:
                finish(index, program, outcome)

        self._round({index: one for index, one in enumerate(programs) if index not in held}, hear)
        references = {
            key: dataclasses.replace(program, code=program.reference, keep_going=False, spoil=0)
            for program in held.values()
            if (key := _task(program)) not in self._known
        }
        self._round(references, lambda *_: None)
        for index, outcome in broken.items():
            if not self._may_get_more(held[index], outcome):
                finish(index, held.pop(index), outcome)
        self._round(held, finish)
        return [outcomes[index] for index in range(len(programs))]

    def _must_wait(self, program: Program) -> bool:
        """For its reference's answers."""
        if not _has_inputs(program) or _task(program) in self._known:
            return False
        if stored := self._stored.load(program):
            self._known[_task(program)] = stored
        return not (stored or _is_reference(program))

    def _round(
        self, programs: Mapping[int, Program], hear: Callable[[int, Program, Outcome], None]
    ) -> None:
        """Runs each under its task's limits, and learns those from the references among them."""
        keys = sorted(programs, key=lambda key: -self._length(programs[key]))
        limited = [self._limited(programs[key]) for key in keys]
        large: dict[int, Program] = {}

        def note(place: int, outcome: Outcome) -> None:
            program = limited[place]
            if program.is_measured and _task(program) not in self._known:
                if outcome.verdict == Verdict.OUT_OF_MEMORY and self._can_grow(program):
                    more = (program.limits or self._trial)._replace(memory_mb=self._most.memory_mb)
                    large[keys[place]] = dataclasses.replace(program, limits=more)
                    return
                self._known[_task(program)] = measure = self._measure(program, outcome)
                if measure.record:
                    self._stored.store(program, measure)
            hear(keys[place], program, dataclasses.replace(outcome, record=()))

        if limited:
            self._run(limited, note)
        if large:
            keys, limited = list(large), list(large.values())
            self._run(limited, note)

    def _length(self, program: Program) -> int:
        """Its reference's whole seconds, so that a long run does not come last, and run alone."""
        known = program.reference and self._known.get(_task(program))
        return int(known.seconds) if known else 0

    def _limited(self, program: Program) -> Program:
        if program.reference and (known := self._known.get(_task(program))):
            return dataclasses.replace(program, limits=known.limits, record=known.record)
        if _is_reference(program):
            # Without its answers no program can be judged in time, and they are stored.
            seconds = (self._most if _has_inputs(program) else self._trial).seconds
            limits = self._usual._replace(seconds=seconds)
            return dataclasses.replace(program, limits=limits, is_measured=True)
        return dataclasses.replace(program, limits=self._usual)

    def _measure(self, reference: Program, outcome: Outcome) -> Measure:
        if outcome.verdict != Verdict.PASSED:
            return Measure(self._usual)
        record = tuple(
            tuple((digest, self._call_seconds(seconds)) for digest, seconds in calls)
            for calls in outcome.record
        )
        least = self._trial if record else self._usual  # A call's own limit ends a loop.
        seconds = min(max(round(FACTOR * outcome.needed, 1), least.seconds), self._most.seconds)
        limits = Limits(seconds, (reference.limits or self._usual).memory_mb)
        return Measure(limits, record, outcome.seconds)

    def _call_seconds(self, reference: float) -> float:
        return max(CALL_SECONDS, FACTOR * reference) if self._is_timed else 0

    def _can_grow(self, program: Program) -> bool:
        """The other languages' heaps are fixed when their toolchains start."""
        memory_mb = (program.limits or self._usual).memory_mb
        return program.language == "python" and memory_mb < self._most.memory_mb

    def _may_get_more(self, program: Program, outcome: Outcome) -> bool:
        """Whether it broke a limit that is, or may prove to be, higher for its task."""
        if not program.reference or outcome.verdict not in (Verdict.TIMEOUT, Verdict.OUT_OF_MEMORY):
            return False
        had, due = program.limits or self._usual, self._most
        if known := self._known.get(_task(program)):
            due = known.limits
        if outcome.verdict == Verdict.TIMEOUT:
            return had.seconds < due.seconds
        return self._can_grow(program) and had.memory_mb < due.memory_mb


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


def _has_inputs(program: Program) -> bool:
    is_mapped = any(test.startswith("import kcode_tests\n") for test in program.tests)
    return is_mapped and bool(program.reference)


def _is_reference(program: Program) -> bool:
    return program.code == program.reference != "" and not program.spoil


def _task(program: Program) -> int:
    """A hash, as a task can take megabytes."""
    own = (program.reference, program.prelude, program.setup, program.tests, program.cases)
    site = program.site and dataclasses.replace(program.site, has_same_header=True)
    return hash((*own, program.language, program.is_shared, site))
