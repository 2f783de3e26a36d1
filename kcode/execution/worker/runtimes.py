"""The workers that run something other than Python."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Protocol

from . import child, jvm, opencl, scripts
from .jail import Jail
from .verdicts import verdict_of


class Runtime(Protocol):
    """Prepared once in the worker, before its jail."""

    def needs(self) -> dict[str, Any]:
        """The arguments of its `Jail`."""

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        """The reply to one request."""


def load(role: dict[str, dict[str, Any]], memory_mb: int) -> Runtime:
    """`role` has one kind of runtime, with its arguments."""
    [(kind, arguments)] = role.items()
    return _Java(arguments["home"], memory_mb) if kind == "java" else _OpenCl(arguments)


class _Java:
    def __init__(self, home: str, memory_mb: int) -> None:
        self._jvm = jvm.Jvm(home, memory_mb)

    def needs(self) -> dict[str, Any]:
        return {"runtime_paths": self._jvm.paths, "runtime_mb": jvm.OWN_MB}

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        jar, main = request["script"]["jar"], request["script"]["main"]
        return scripts.run(
            lambda: self._jvm.run(jar, main), request["stdin"], jail, self._jvm.explained
        )


class _OpenCl:
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._driver = opencl.Driver(**arguments)

    def needs(self) -> dict[str, Any]:
        return self._driver.needs()

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        """The driver's answer, or else `rejected` with a verdict and its `detail`."""
        ending = child.run(jail, lambda: self._driver.answer(request))
        if not ending.breach and ending.status == 0:
            with contextlib.suppress(ValueError):
                return dict(json.loads(ending.report))
        verdict, detail = verdict_of(ending, b"", jail)
        said = ending.errors.decode(errors="replace").strip().splitlines()
        if said and not ending.breach:
            detail += f": {said[-1][:200]}"
        return {"rejected": "timeout" if verdict == "timeout" else "crashed", "detail": detail}
