"""In the worker: reads what `Checks` tells, and makes each test's result of it."""

from __future__ import annotations

import json
from typing import Any

from .checks import signature
from .limits import MESSAGE_BYTES
from .plan import Plan


class Events:
    """A `child.Listener`. Whatever is not signed with `key`, in its turn, is ignored."""

    def __init__(self, plan: Plan, key: bytes) -> None:
        self.is_over = self.is_decided = self.has_begun = self.stays = False
        self.seconds = 0.0
        """If the tests' process `stays`, the CPU time of all its runs."""
        self.failure: tuple[str, str] | None = None
        self.error_parts: list[str] = []
        self.summary: list[Any] = []
        self.record: list[Any] = []
        self._plan, self._key, self._count, self._unread = plan, key, 0, bytearray()
        self._steps = [step for step in plan.steps if step.name != "setup"]
        self._waiting = [list(step.functions) or [""] for step in self._steps]
        self._results: list[list[Any]] = []
        self._checks: list[list[Any]] = []
        self._step = 0

    @property
    def is_complete(self) -> bool:
        """Whether the run came to its end by way of every test."""
        return bool(self.summary) and self._step == len(self._steps)

    def hear(self, data: bytes) -> None:
        """Takes the next bytes from the pipe."""
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in filter(None, lines):
                mark, _, text = bytes(line).partition(b" ")
                if mark == signature(self._key, self._count, text):
                    self._count += 1
                    self._note(*json.loads(text))
        del self._unread[MESSAGE_BYTES:]  # No event is that long.

    def results(self, first: tuple[str, str] | None) -> list[list[Any]]:
        """Each test's source index, name, verdict or None, detail and checks, for that failure."""
        results = list(self._results)
        unended = [(index, name) for index, names in enumerate(self._waiting) for name in names]
        results += [[index, name, None, "", []] for index, name in unended]
        done = len(self._results)
        if unended:
            results[done][4] = self._checks
        if first and self.has_begun and all(each[2] == "passed" for each in self._results):
            results[min(done, len(results) - 1)][2:4] = first  # Or the last, for a late breach.
        return [[*each[:4], self._listed(each)] for each in results]

    def unreached(self) -> list[str]:
        """The asserts of the tests that a whole run never came to."""
        reached = set(self.summary[0])
        return [
            f"{each.step}, line {each.line}: {each.text}"
            for index, each in enumerate(self._plan.asserts)
            if index not in reached and not each.is_optional and each.step != "setup"
        ]

    def _listed(self, result: list[Any]) -> list[list[Any]]:
        """A script that ended early has failed the asserts that it did not reach."""
        index, name, verdict, _, checks = result
        listed = [
            [held, self._plan.asserts[number].text, answer] for number, held, answer in checks
        ]
        if checks and verdict != "passed" and not name:
            step, last = self._steps[index].name, max(number for number, *_ in checks)
            later = (each for each in self._plan.asserts[last + 1 :] if each.step == step)
            listed += [[False, each.text, ""] for each in later if not each.is_optional]
        if checks and verdict != "passed" and all(held for held, *_ in listed):
            listed.append([False, "", ""])
        return listed

    def _note(self, kind: str, *values: Any) -> None:
        if kind == "check":
            self._checks.append(list(values))
        elif kind == "result":
            name, verdict, detail = values
            waiting = self._waiting[self._step]
            name = name or "".join(waiting[:1])
            self._results.append([self._step, name, verdict, detail, self._checks])
            self._checks, waiting[:1] = [], []
        elif kind == "skipped":
            self._checks, self._waiting[self._step][:1] = [], []
        elif kind == "collected":
            self._waiting[self._step] = values[0]
        elif kind == "next":
            self._results += [
                [self._step, name, None, "", []] for name in self._waiting[self._step]
            ]
            self._waiting[self._step] = []
            self._step += 1
        elif kind == "begin":
            self.has_begun, self._checks = True, []
        elif kind == "failure":
            self.failure, self.is_decided = self.failure or (values[0], values[1]), True
        elif kind == "error":
            self.error_parts.append(values[0])
        elif kind == "record":
            self.record.append(values[0])
        elif kind == "stay":
            self.stays, self.seconds = True, values[0]
        elif kind == "end":
            self.is_over, self.summary = True, list(values)
