"""Keeps on disk what a reference answered and needed, for the tasks that have only inputs."""

import contextlib
import hashlib
import json
import os
import platform
import secrets
import sys
from pathlib import Path
from typing import NamedTuple

from kcode.execution.program import Program, Record
from kcode.execution.settings import Limits, SandboxSettings
from kcode.machine.cache import default_cache_dir

_FORMAT = 1


class Measure(NamedTuple):
    """What a task's programs may use, and its reference's `Outcome.record` and seconds."""

    limits: Limits
    record: Record = ()
    seconds: float = 0.0


class Measures:
    """A file that cannot be read or written costs only another run of the reference."""

    def __init__(self, settings: SandboxSettings) -> None:
        python = settings.python or sys.executable
        self._setting = [_FORMAT, platform.node(), python, settings.timeout, settings.memory_mb]

    def load(self, program: Program) -> Measure | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            (seconds, memory_mb), record, own = json.loads(self._path(program).read_bytes())
            calls = tuple(tuple((str(d), float(s)) for d, s in some) for some in record)
            return Measure(Limits(float(seconds), int(memory_mb)), calls, float(own))
        return None

    def store(self, program: Program, measure: Measure) -> None:
        path = self._path(program)
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(measure, separators=(",", ":")))
            os.replace(draft, path)

    def _path(self, program: Program) -> Path:
        task = [program.reference, program.prelude, program.setup, *program.tests]
        digest = hashlib.sha256(json.dumps([*self._setting, *task]).encode()).hexdigest()
        return default_cache_dir() / "references" / f"{digest[:32]}.json"
