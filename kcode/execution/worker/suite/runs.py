"""In the worker: answers a request to list a repository's tests, or to run some of them."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from .. import child, scratch
from ..jail import Allowance, Jail
from ..limits import MESSAGE_BYTES, OUTPUT_BYTES
from ..verdicts import verdict_of
from . import layout
from .paused import Paused
from .session import STAGES, TESTS
from .view import View, read_index

_COLLECTING = 120.0, 4096  # The least CPU seconds and megabytes for coming to a stage.


class _Failed(Exception):
    """pytest did not come to a stage. Its argument is the reply."""


class Suite:
    """A `Runtime`.

    Args:
        root: the repository itself, which no test can read.
        snapshot: the descriptor of a file that holds a copy of it.
    """

    def __init__(self, root: str, test_paths: list[str], snapshot: int) -> None:
        self._root, self._test_paths, self._snapshot = root, test_paths, snapshot
        self._roots = layout.import_roots(root, paths := read_index(snapshot))
        self._hidden = [root, *layout.installed_copies(self._roots, paths)]
        self._found: dict[int, dict[str, Any]] = {}
        self._stages: dict[tuple[Any, ...], int] = {}

    def needs(self) -> dict[str, Any]:
        return {"allowance": Allowance(has_view=True), "hidden_paths": self._hidden}

    def begin(self, jail: Jail, cleanup: contextlib.ExitStack) -> None:
        self._view = view = View(jail.view, os.path.basename(self._root), self._snapshot)
        jail.is_overfull = lambda: view.is_overfull() or scratch.is_overfull(jail.scratch)
        self._paused = []
        for stage in STAGES:
            self._paused.append(Paused(jail, view, self._roots, self._test_paths, stage))
            cleanup.callback(self._paused[-1].close)

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        """Without `tests`, what collection found. Any reply may be a `failure` instead."""
        try:
            found = self._reached(TESTS, jail)
            if "tests" not in request:
                return found
            if not self._stages:
                # Before Python 3.10, a module's first line is that of its first statement.
                self._stages = {
                    (path, 1 if name == "<module>" else first, name): stage
                    for path, first, name, stage in found["ran"]
                }
            stage = imported = found["latest"]
            if edit := request["edit"]:
                stage = min(
                    stage, self._stages.get((edit["path"], edit["first"], edit["name"]), TESTS)
                )
                imported = self._stages.get((edit["path"], 1, "<module>"), TESTS)
            reply = self._run({**request, "is_imported": imported < stage}, stage, jail)
            if reply.get("imports_again"):
                return self._run({**request, "is_imported": False}, imported, jail)
            return reply
        except _Failed as failed:
            return dict(failed.args[0])

    def _reached(self, stage: int, jail: Jail) -> dict[str, Any]:
        if stage not in self._found:
            usual = jail.seconds, jail.memory_mb
            jail.count_memory_from_now()
            jail.allow(max(usual[0], _COLLECTING[0]), max(usual[1], _COLLECTING[1]))
            self._view.restore()
            ending = child.supervise(jail, self._paused[stage].begin, most_output=MESSAGE_BYTES)
            if ending.report.endswith(b"\n") and not ending.breach:
                self._found[stage] = json.loads(ending.report.splitlines()[-1])
                self._view.adopt()
            else:
                why = verdict_of(ending._replace(report=b""), b"?", jail)[1]
                self._found[stage] = {"failure": f"It {why}.", "why": why}
            jail.allow(*usual)
        if "failure" in self._found[stage]:
            raise _Failed(self._found[stage])
        return self._found[stage]

    def _run(self, job: dict[str, Any], stage: int, jail: Jail) -> dict[str, Any]:
        """The `results` of the tests that ended, and why the run was cut short if it was."""
        self._reached(stage, jail)
        self._view.restore()
        if edit := job["edit"]:
            self._view.edit(edit["path"], edit["first"], edit["last"], edit["code"])
        job["key"] = key = os.urandom(16).hex()
        most = MESSAGE_BYTES if job["traces"] else OUTPUT_BYTES
        ending = child.supervise(jail, lambda own: self._paused[stage].fork(job, own), b"", most)
        lines = ending.report.split(b"\n")[:-1]
        told = [json.loads(line)[1] for line in lines if line.startswith(f'["{key}"'.encode())]
        reply = {"seconds": ending.seconds, "needed": ending.needed, "stage": stage, "results": []}
        if told and isinstance(told[-1], dict):
            return {**reply, **told[-1]}
        has_stopped = bool(told) and told[-1][0] != "passed" and not job["keep_going"]
        if ending.breach or ending.status or not (has_stopped or len(told) == len(job["tests"])):
            reply["verdict"], reply["detail"] = verdict_of(ending._replace(report=b""), b"?", jail)
        return {**reply, "results": told}
