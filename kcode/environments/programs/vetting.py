"""Finds the tasks whose tests cannot tell right from wrong, by running those tests."""

import builtins
import dataclasses
import logging
import re
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kcode.environments.programs.signatures import called
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.program import Outcome, Program, Verdict
from kcode.execution.worker.spoiling import WAYS
from kcode.judging.assertions import idle_statement, may_be_passed_over, mentioned, states_an_answer

if TYPE_CHECKING:
    from kcode.execution.sandbox import Sandbox

logger = logging.getLogger(__name__)

_MOST_LISTED = 10
_RUN_AT_ONCE = 1024
_EMPTY = "an empty program passes the tests; have them call the program, and assert."
_CONSTANTS = ("object()", "None", "0", "0.0", "False", "''", "[]", "{}", "()")
_UNREACHED = re.compile(r"test ([0-9]+), line ([0-9]+)")


class Finding(NamedTuple):
    """The task as it is to be run, why it cannot be used if so, and its reference's outcome."""

    task: ProgramTask
    fault: str = ""
    reference: Outcome | None = None


@dataclasses.dataclass(frozen=True)
class Vetted:
    """By id: the tasks that can be used, why the others cannot, and whose references fail."""

    tasks: Mapping[str, ProgramTask]
    left_out: Mapping[str, str]
    failing: Sequence[str] = ()

    def kept(self, tasks: Sequence[ProgramTask]) -> list[ProgramTask]:
        """Those of `tasks` that can be used, as they are to be run. There must be one."""
        if not (kept := [self.tasks[task.id] for task in tasks if task.id in self.tasks]):
            raise nothing_usable([self.left_out[task.id] for task in tasks])
        return kept

    def notes(self) -> dict[str, Any]:
        """What stands beside a score."""
        return {
            "failing_references": list(self.failing),
            "left_out_as_unusable": len(self.left_out),
            "unusable": dict(self.left_out),
        }


def vet(
    tasks: Sequence[ProgramTask],
    sandbox: "Sandbox",
    unread: Mapping[str, str] | None = None,
    is_published: bool = False,
) -> Vetted:
    """`examine`, with warnings. `unread` has the rows of the same file that gave no task."""
    findings = examine(list(dict.fromkeys(tasks)), sandbox, is_published)
    usable = {task.id: task for task, fault, _ in findings if not fault}
    faults = {task.id: f"{task.place}: {fault}" for task, fault, _ in findings if fault}
    if faults and not usable:
        raise nothing_usable(list(faults.values()))
    warn_of(faults, len(findings))
    solved = [(task, outcome) for task, fault, outcome in findings if outcome and not fault]
    failed = {
        task.id: f"task {task.id} ({task.where}): {outcome.verdict}: {outcome.detail}"
        for task, outcome in solved
        if not _passed(outcome)
    }
    if failed:
        logger.warning(
            "%d of %d reference solutions fail their own tests. Mend the code or the tests:\n%s",
            *(len(failed), len(solved), _listed(failed)),
        )
    return Vetted(usable, {**(unread or {}), **faults}, list(failed))


def examine(
    tasks: Sequence[ProgramTask], sandbox: "Sandbox", is_published: bool = False
) -> list[Finding]:
    """One for each task. Of a set that `is_published`, and so known, only the references run."""
    sandbox.require({task.language for task in tasks})
    # A package that these need, such as lodash, is missed by running one task.
    scripted = {task.prelude: task for task in tasks if task.language == "javascript"}
    sandbox.run([task.program("") for prelude, task in scripted.items() if prelude])
    findings: dict[int, Finding] = {}
    for start in range(0, len(tasks), _RUN_AT_ONCE):
        places = range(start, min(start + _RUN_AT_ONCE, len(tasks)))
        trials = {place: _trials(tasks[place], is_published) for place in places}
        outcomes: Mapping[int, Any] = dict.fromkeys(places)
        while outcomes:
            programs = {}
            for place, outcome in outcomes.items():
                try:
                    programs[place] = trials[place].send(outcome)
                except StopIteration as end:
                    findings[place] = end.value
            outcomes = dict(zip(programs, sandbox.run(list(programs.values())), strict=True))
    return [findings[place] for place in range(len(tasks))]


def warn_of(left_out: Mapping[str, str], total: int) -> None:
    """Logs the tasks that are left out, given each one's cause by id."""
    if left_out:
        count = len(left_out)
        logger.warning("Leaving out %d of %d tasks:\n%s", count, total, _listed(left_out))


def nothing_usable(causes: Sequence[str]) -> InputError:
    """The error for tasks that were all left out, with the first one's cause."""
    others = f" Nor can the other {len(causes) - 1:,} be used." if causes[1:] else ""
    return InputError(causes[0] + others)


def _trials(task: ProgramTask, is_published: bool) -> Generator[Program, Outcome, Finding]:
    """Yields each program to run, and is sent its outcome."""
    is_doubted = not (is_published or task.is_generated)
    if task.language != "python":
        if is_doubted and _passed((yield task.program(""))):
            return Finding(task, _EMPTY)
        is_mbxp = task.is_generated and task.opening  # Known, and minutes of compiling.
        return Finding(
            task, "", None if is_mbxp or not task.code else (yield task.program(task.code))
        )
    if is_doubted and (fault := idle_statement(task.tests)):
        return Finding(task, fault)

    reference = None
    if task.code is not None:
        program = dataclasses.replace(task.program(task.code), keep_going=is_doubted)
        reference = yield program
        may_need_sharing = reference.verdict in (Verdict.WRONG_ANSWER, Verdict.ERROR)
        if may_need_sharing and task.tests and not reference.is_shared:
            shared = yield dataclasses.replace(program, is_shared=True)
            if _passed(shared):
                task, reference = dataclasses.replace(task, is_shared=True), shared
    return Finding(task, (yield from _fault(task, reference)) if is_doubted else "", reference)


def _fault(task: ProgramTask, reference: Outcome | None) -> Generator[Program, Outcome, str]:
    if _passed((yield task.program(""))):
        return _EMPTY
    names = called(task) - (set(vars(builtins)) - set(task.names))
    names = names or mentioned(task.tests)
    wrong = [task.program(_stand_in(names, answer)) for answer in _CONSTANTS]
    if (yield from _takes_wrong_answers(task, reference, wrong)):
        return "wrong answers pass the tests; have them assert what the answers are."
    if reference is None:  # Any program gets through asserts that all hold.
        if all(re.fullmatch(r"assert\b[^\n;]*\s*", test) for test in task.tests):
            return ""
        holding = tuple(map(_holding, task.tests))
        reference = yield dataclasses.replace(wrong[0], tests=holding, keep_going=True)
    for found in filter(None, map(_UNREACHED.match, reference.unreached)):
        if not may_be_passed_over(task.tests[int(found[1]) - 1], int(found[2])):
            return f"the assert at {found[0]} is never reached; call it, or remove it."
    return ""


def _takes_wrong_answers(
    task: ProgramTask, reference: Outcome | None, constants: Sequence[Program]
) -> Generator[Program, Outcome, bool]:
    """Spoiling misses some work, such as calls of a callback, so a constant must pass too."""
    if reference and _passed(reference):
        if (yield from _passes_spoiled(task.program(str(task.code)))):
            for constant in constants:
                if _passed((yield constant)):
                    return True
        return False
    if _passed((yield constants[0])) and _passed((yield constants[1])):
        return True
    # A constant that passes takes the reference's place.
    for constant in () if states_an_answer(task.tests) else constants[2:]:
        if _passed((yield constant)):
            return (yield from _passes_spoiled(constant))
    return False


def _passes_spoiled(program: Program) -> Generator[Program, Outcome, bool]:
    for way in WAYS:
        if not _passed((yield dataclasses.replace(program, spoil=way))):
            return False
    return True


def _holding(test: str) -> str:
    """With each assert on its line, but true, and with no arguments worked out."""
    test = re.sub(r"\.assert(?!Raises|Warns|Logs)[A-Z]\w*\(", ".assertTrue(1); 0 and print(", test)
    return re.sub(r"\bassert\b", "assert True or ", test)


def _stand_in(names: set[str], answer: str) -> str:
    return "".join(f"def {name}(*_, **__): return {answer}\n" for name in sorted(names))


def _passed(outcome: Outcome) -> bool:
    return outcome.verdict == Verdict.PASSED


def _listed(lines: Mapping[str, str]) -> str:
    shown, rest = list(lines.values())[:_MOST_LISTED], list(lines)[_MOST_LISTED:]
    more = f"and tasks {', '.join(rest[:100])}{', ...' * bool(rest[100:])}"
    return "\n".join(f"  {line}" for line in shown + [more] * bool(rest))
