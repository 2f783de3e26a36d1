"""The worker's main loop: greet with what holds, then answer each request in turn."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import sys
import warnings
from typing import Any

from . import child, scratch, scripts
from .jail import Jail
from .probe import probe
from .runs import Python

# What generated programs import most, so that each finds it loaded.
_WARM = "bisect cmath collections copy datetime functools heapq itertools operator string typing"
_MOST_OBJECTS = 50_000  # Between collections. Tests' syntax trees are large, and have no cycles.


def serve(setup: str, folder: str) -> None:
    """Runs until kcode closes the worker's input or ends, then removes `folder`."""
    # A scheduler may signal every process of a job. kcode decides when its workers end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.ExitStack() as cleanup:
        os.mkdir(folder, 0o700)
        cleanup.callback(scratch.remove, folder)
        limits = json.loads(setup)
        runtime = None
        if role := limits.pop("runtime"):
            from . import runtimes  # Whatever the worker has imported makes every fork dearer.

            runtime = runtimes.load(role, limits["memory_mb"])
            limits.update(runtime.needs())
        jail = Jail(folder, **limits)
        cleanup.callback(jail.close)
        _prepare_interpreter(jail)
        if runtime:
            runtime.begin(jail, cleanup)
        python = None if runtime else cleanup.enter_context(contextlib.closing(Python(jail)))
        gc.set_threshold(_MOST_OBJECTS)  # The forkers have left, and keep the usual one.
        # Streams of their own, so that programs inherit `sys.stdin` and `sys.stdout` untouched.
        requests = cleanup.enter_context(open(0, "rb", closefd=False))
        _send({"platform": sys.platform, "guards": probe(jail)})
        while True:
            while not select.select([requests], [], [], 1)[0]:
                child.end_if_orphaned()
            if not (line := requests.readline()).endswith(b"\n"):
                return
            request = json.loads(line)
            jail.allow(*request.get("limits") or jail.usual)
            if runtime:
                _send(runtime.answer(request, jail))
            elif python:
                _send(_answer(request, python, jail))


def _prepare_interpreter(jail: Jail) -> None:
    for name in _WARM.split():
        importlib.import_module(name)
    for name in [name for name in sys.modules if name.split(".")[0] == __package__]:
        del sys.modules[name]
    os.environ.pop("LD_LIBRARY_PATH", None)
    os.environ.update(HOME=jail.scratch, TMPDIR=jail.scratch)
    os.chmod, os.utime = (functools.partial(_if_there, call) for call in (os.chmod, os.utime))
    sys.dont_write_bytecode = True  # Only now, so that the next worker starts sooner.
    sys.argv[:] = ["solution.py"]
    if hasattr(sys, "set_int_max_str_digits"):  # Answers can be longer, and time has its own limit.
        sys.set_int_max_str_digits(0)
    warnings.simplefilter("ignore", SyntaxWarning)
    gc.freeze()  # A collection in a program would otherwise copy all of the worker's pages.


def _if_there(call: Any, path: Any, *arguments: Any, **keywords: Any) -> None:
    """seccomp has these succeed on any path, and `Path.touch` would take that for a file."""
    os.stat(path, **{k: v for k, v in keywords.items() if k in ("dir_fd", "follow_symlinks")})
    call(path, *arguments, **keywords)


def _send(message: dict[str, Any]) -> None:
    with open(1, "wb", closefd=False) as replies:
        replies.write(json.dumps(message).encode() + b"\n")


def _answer(request: dict[str, Any], python: Python, jail: Jail) -> dict[str, Any]:
    if "sources" in request:
        return scripts.check_syntax(request["sources"], jail)
    if "script" in request:
        return scripts.run_python(
            request["script"]["code"], request["stdin"], jail, python.programs
        )
    return python.run_case(request) if "stdin" in request else python.run_tests(request)
