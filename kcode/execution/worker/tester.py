"""Runs the setup and each test, in the tests' own process or in the program's."""

from __future__ import annotations

import builtins
import copy
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import pytests
from .batches import Answers
from .checks import Checks, is_from_program
from .handles import Mirror
from .isolation import Isolation
from .sharing import SharedChecks, Sharing

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.


def run(job: dict[str, Any], can_stay: Callable[[], bool] = lambda: False) -> None:
    """`job` has a `Plan`'s fields and a `Program`'s, and the sources by name as `files`.

    Returns only if the process `can_stay` for another run, and otherwise ends it.
    """
    checks = (SharedChecks if job["is_shared"] else Checks)(job)
    place = (Sharing if job["is_shared"] else Isolation)(job, checks)
    steps = tuple((name, checks.bound(code), tests) for name, code, tests in job["steps"])
    place.load()
    sys.modules["__main__"] = sys.modules["test_solution"] = place.module
    sys.modules["kcode_tests"] = _Tools(job, checks)  # type: ignore[assignment]
    namespace = vars(place.module)
    for name, code, functions in steps:
        checks.name = name
        if name == "test 1":
            checks.tell("begin")
        earlier = pytests.prepare(namespace) if functions else {}
        try:
            place.before_test()
            exec(code, namespace)
        except BaseException as error:
            if name == "setup" or not _is_own_exit(error):
                checks.fail(error)
        if functions and not checks.failure:
            pytests.run(place, earlier, checks)
        elif not functions:
            place.after_test()
        namespace["__name__"] = "__main__"
        if name == "setup":
            if checks.failure:
                checks.end()
            continue
        if not functions or checks.failure:
            checks.end_test(waits=True)
        checks.tell("next", waits=name == steps[-1][0])
    if not (isinstance(place, Isolation) and place.is_tame and can_stay()):
        checks.end(sorted(checks.reached))
    place.close()
    checks.tell("stay", time.process_time(), waits=True)
    checks.tell("end", sorted(checks.reached))


def _is_own_exit(error: BaseException) -> bool:
    """A test script may end with `sys.exit(0)`."""
    return type(error) is SystemExit and not is_from_program(error) and error.code in (None, 0)


class _Tools:
    """The module `kcode_tests`, for tests that kcode writes from inputs and a reference."""

    def __init__(self, job: dict[str, Any], checks: Checks) -> None:
        self._record = iter(job.get("record", ()))
        self._tell = functools.partial(checks.tell, "record") if job.get("is_measured") else None
        self._answers: Answers | None = None

    def map(self, function: Any, calls: Sequence[Any]) -> Iterator[Any]:
        """The function's answer to a copy of each tuple of arguments, which are plain data."""
        known, self._answers = next(self._record, ()), None
        if not isinstance(type(function), Mirror):
            return map(lambda arguments: function(*copy.deepcopy(arguments)), calls)  # noqa: C417
        self._answers = Answers(function, calls, known, self._tell)
        return self._answers

    def is_references(self, answer: Any) -> bool:
        """Whether it is the latest answer, and known to be the very one of the reference."""
        return self._answers is not None and answer is self._answers.own
