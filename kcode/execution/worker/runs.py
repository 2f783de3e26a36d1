"""In the worker: answers a request to run Python under tests, or as a script."""

from __future__ import annotations

import _socket
import os
import sys
from typing import Any

from . import child, cores, host, judge, pytests, resident, tester
from .events import Events
from .forker import Forker, Missing
from .jail import Jail
from .limits import ERROR_CHARACTERS, OUTPUT_BYTES
from .plan import Plan, Uncompilable, named_sources, plan
from .text import clipped, printable
from .verdicts import PASSED, reported_failure, verdict_of

_TASKS: dict[str, Any] = {
    "host": host.run,
    "test": tester.run,
    "reside": resident.reside,
    "script": judge.run_script,
}
_NO_TOKEN = b"\0"  # No report of the program's own is a pass.


class Python:
    """Make it before the first request is read."""

    def __init__(self, jail: Jail) -> None:
        self._jail = jail
        self.programs, self._tests = Forker(jail, _TASKS, host.rehearsed), Forker(jail, _TASKS)
        self._pytest = Forker(jail, _TASKS, pytests.within_session)
        self._resident = resident.Resident(self._tests)

    def close(self) -> None:
        """Ends the forkers."""
        for forker in (self.programs, self._tests, self._pytest):
            forker.close()

    def run_case(self, request: dict[str, Any]) -> dict[str, Any]:
        """The output is judged by kcode."""
        job = {name: request[name] for name in ("code", "prelude", "setup")}
        stdin = request["stdin"].encode(errors="replace")
        ending = child.supervise(
            self._jail,
            lambda streams: [self.programs.start("script", job, streams)],
            stdin,
            request["output_bytes"],
        )
        verdict, detail = verdict_of(ending, b"", self._jail)
        error = "" if ending.breach else self._error(_reported_parts(ending))
        output = ending.output.decode(errors="replace") if verdict == "passed" else ""
        reply = {"verdict": verdict, "detail": detail, "seconds": ending.seconds}
        return {**reply, "output": output, "error": error, "needed": ending.needed}

    def run_tests(self, request: dict[str, Any]) -> dict[str, Any]:
        """Or `missing`, the name of a package that the interpreter lacks."""
        tests, names = tuple(request["tests"]), tuple(request["names"])
        try:
            planned = plan(request["prelude"], request["setup"], tests, names, request["is_shared"])
        except Uncompilable as error:
            results: list[list[Any]] = [[index, "", None, "", []] for index in range(len(tests))]
            return {"verdict": "error", "detail": str(error), "seconds": 0.0, "tests": results}
        events = Events(planned, key := os.urandom(16))
        try:
            ending = self._run(request, planned, events, key)
        except Missing:
            return {"missing": "pytest"}

        parts = events.error_parts
        if events.failure:
            first = self._worded(*events.failure)
        elif events.is_complete and not ending.breach:
            first = PASSED
        else:
            first, parts = verdict_of(ending, _NO_TOKEN, self._jail), _reported_parts(ending)
        results = events.results(None if first is PASSED else first)
        for result in results:
            if result[2] not in (None, "passed") and tuple(result[2:4]) != first:
                result[2:4] = self._worded(*result[2:4])
        reply = {"verdict": first[0], "detail": first[1], "seconds": ending.seconds}
        reply |= {"tests": results, "is_shared": planned.is_shared, "needed": ending.needed}
        if first is not PASSED:
            return {**reply, "error": self._error(parts)}
        unreached = events.unreached() if request["keep_going"] else []
        return {**reply, "unreached": unreached, "record": events.record}

    def _run(self, request: dict[str, Any], plan: Plan, events: Events, key: bytes) -> child.Ending:
        files = {judge.CODE: request["code"], **named_sources(request["setup"], request["tests"])}
        job = {name: request[name] for name in ("prelude", "names", "keep_going", "spoil")}
        job |= {"key": key, "files": files, "is_shared": plan.is_shared, "twins": plan.twins}
        job |= {"steps": [*map(tuple, plan.steps)], "asserts": [*map(tuple, plan.asserts)]}
        job |= {"modules": plan.modules, "is_tame": plan.is_tame}
        if not plan.is_shared:
            job |= {name: request[name] for name in ("is_measured", "record")}
        own = {name: request[name] for name in ("code", "prelude")}
        own |= {"definitions": plan.definitions, "twins": plan.twins}

        def start(streams: list[int]) -> list[child.Process]:
            *usual, told = streams
            if plan.is_shared:
                forker = self._pytest if plan.needs == "pytest" else self.programs
                return [forker.start("test", job, streams)]
            ends = [end.detach() for end in _socket.socketpair()]
            nothing = os.open(os.devnull, os.O_RDWR)
            try:
                tests = self._start_tests(plan, job, [*[nothing] * 4, told, ends[0]], events)
                return [self.programs.start("host", own, [*usual, nothing, ends[1]]), tests]
            finally:
                for descriptor in (*ends, nothing):
                    os.close(descriptor)

        hurries = not request["keep_going"]
        with cores.gathered():
            return child.supervise(
                self._jail, start, b"", OUTPUT_BYTES, listener=events, hurries=hurries
            )

    def _start_tests(
        self, plan: Plan, job: dict[str, Any], streams: list[int], events: Events
    ) -> child.Process:
        if plan.needs == "pytest":
            return self._pytest.start("test", job, streams)
        if not plan.needs:
            return self._resident.start(job, streams, events)
        self._resident.dismiss()
        return self._tests.start("test", job, streams, plan.needs)

    def _worded(self, verdict: str, detail: str) -> tuple[str, str]:
        report = f"{verdict} {detail}".replace("\0", " ").encode(errors="backslashreplace")
        return reported_failure(report, self._jail) or ("error", "")

    def _error(self, parts: list[str]) -> str:
        """The traceback, in which a library's file is named from its folder in `sys.path`."""
        text = "".join(reversed(parts)).rstrip().encode(errors="backslashreplace").decode()
        if os.sep in text:
            for folder in sorted(filter(os.path.isabs, sys.path), key=len, reverse=True):
                text = text.replace(folder + os.sep, "")
            text = text.replace(self._jail.scratch, ".")
        return printable(clipped(text, ERROR_CHARACTERS))


def _reported_parts(ending: child.Ending) -> list[str]:
    return ending.report.decode(errors="replace").split("\0")[1:]
