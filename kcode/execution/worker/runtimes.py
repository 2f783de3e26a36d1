"""The workers that run something other than a Python program by itself."""

from __future__ import annotations

import base64
import contextlib
import glob
import json
import os
import resource
from typing import Any, Protocol

from . import child, jvm, opencl, scripts
from .jail import Allowance, Jail
from .limits import OUTPUT_BYTES
from .verdicts import verdict_of

_LOADERS = "/lib*/ld-*.so*"  # One of them starts any dynamic program.


class Runtime(Protocol):
    """Prepared once in the worker, before its jail."""

    def needs(self) -> dict[str, Any]:
        """The arguments of its `Jail`."""

    def begin(self, jail: Jail, cleanup: contextlib.ExitStack) -> None:
        """Called before the first request is read."""
        return

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        """The reply to one request."""


def load(role: dict[str, dict[str, Any]], memory_mb: int) -> Runtime:
    """`role` has one kind of runtime, with its arguments."""
    [(kind, arguments)] = role.items()
    if kind == "suite":
        from .suite.runs import Suite

        return Suite(**arguments)
    if kind == "java":
        return _Java(arguments["home"], memory_mb)
    return _Launcher(**arguments) if kind == "launcher" else _OpenCl(arguments)


class _Launcher(Runtime):
    """Writes a request's `files`, and turns into its `command`.

    Only a compiler has `tools`, which are what it starts in processes of their own.
    """

    def __init__(
        self,
        paths: list[str],
        environment: dict[str, str],
        programs: list[str],
        tools: list[str],
        own_mb: int,
        soft_limits: dict[str, int],
    ) -> None:
        self._paths, self._environment, self._own_mb = paths, environment, own_mb
        self._soft_limits = {getattr(resource, name): most for name, most in soft_limits.items()}
        launched = [*programs, *filter(os.path.isfile, glob.glob(_LOADERS))]
        self._allowance = Allowance([*launched, *tools]) if tools else Allowance(launched=launched)

    def needs(self) -> dict[str, Any]:
        paths, own_mb = self._paths, self._own_mb
        return {"runtime_paths": paths, "runtime_mb": own_mb, "allowance": self._allowance}

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        def launch() -> None:
            for kind, most in self._soft_limits.items():
                _, hard = resource.getrlimit(kind)
                soft = most if hard == resource.RLIM_INFINITY else min(most, hard)
                resource.setrlimit(kind, (soft, hard))
            own = {"HOME": jail.scratch, "TMPDIR": jail.scratch, "TZ": "UTC", "LC_ALL": "C.UTF-8"}
            try:
                for name, data in request["files"].items():
                    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                        file.write(base64.b64decode(data))
                jail.launch(request["command"], {**own, **self._environment})
            except OSError as error:
                os.write(child.REPORT, f"error it did not start: {error.strerror}".encode())

        product = request.get("product", "")
        ending = child.run(jail, launch, *_streams(request), output_file=product)
        made = {"output": base64.b64encode(ending.output).decode()} if product else {}
        return {**_reply(ending, jail), **made}


class _Java(Runtime):
    def __init__(self, home: str, memory_mb: int) -> None:
        self._jvm = jvm.Jvm(home, memory_mb)

    def needs(self) -> dict[str, Any]:
        return {"runtime_paths": self._jvm.paths, "runtime_mb": jvm.OWN_MB}

    def answer(self, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
        jar, main = request["script"]["jar"], request["script"]["main"]
        if "output_bytes" in request:
            ending = child.run(jail, lambda: self._jvm.run(jar, main), *_streams(request))
            return _reply(self._jvm.explained(ending), jail)
        return scripts.run(
            lambda: self._jvm.run(jar, main), request["stdin"], jail, self._jvm.explained
        )


class _OpenCl(Runtime):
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


def _streams(request: dict[str, Any]) -> tuple[bytes, int]:
    return request["stdin"].encode(errors="replace"), request.get("output_bytes", OUTPUT_BYTES)


def _reply(ending: child.Ending, jail: Jail) -> dict[str, Any]:
    verdict, detail = verdict_of(ending, b"", jail)
    return {
        "verdict": verdict,
        "detail": detail,
        "broke_limit": bool(ending.breach),
        "seconds": ending.seconds,
        "needed": ending.needed,
        "output": "" if ending.breach else ending.output.decode(errors="replace"),
        "errors": ending.errors.decode(errors="replace"),
    }
