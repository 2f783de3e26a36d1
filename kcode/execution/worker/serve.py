"""The worker's main loop: greet with what holds, then fork one process for each request."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import warnings
from typing import Any

from . import child, judge, scratch, scripts
from .jail import Jail
from .ledger import BEGUN, ERROR, RESULT, Ledger
from .limits import ERROR_CHARACTERS
from .probe import probe
from .text import clipped, printable
from .verdicts import PASSED, reported_failure, verdict_of

# What generated programs import most, so that each finds it loaded.
_WARM = "bisect cmath collections copy datetime functools heapq itertools operator string typing"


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
        # Streams of their own, so that programs inherit `sys.stdin` and `sys.stdout` untouched.
        requests = cleanup.enter_context(open(0, "rb", closefd=False))
        _send({"platform": sys.platform, "guards": probe(jail)})
        while True:
            while not select.select([requests], [], [], 1)[0]:
                child.end_if_orphaned()
            if not (line := requests.readline()).endswith(b"\n"):
                return
            request = json.loads(line)
            if runtime:
                _send(runtime.answer(request, jail))
            elif "sources" in request:
                _send(scripts.check_syntax(request["sources"], jail))
            elif "script" in request:
                _send(scripts.run_python(request["script"]["code"], request["stdin"], jail))
            else:
                _send(_answer(request, jail))


def _prepare_interpreter(jail: Jail) -> None:
    for name in _WARM.split():
        importlib.import_module(name)
    judge.warm_up()
    for name in [name for name in sys.modules if name.split(".")[0] == __package__]:
        del sys.modules[name]
    os.environ.pop("LD_LIBRARY_PATH", None)
    os.environ.update(HOME=jail.scratch, TMPDIR=jail.scratch)
    sys.argv[:] = ["solution.py"]
    warnings.simplefilter("ignore", SyntaxWarning)
    gc.freeze()  # A collection in a program would otherwise copy all of the worker's pages.


def _send(message: dict[str, Any]) -> None:
    with open(1, "wb", closefd=False) as replies:
        replies.write(json.dumps(message).encode() + b"\n")


def _answer(request: dict[str, Any], jail: Jail) -> dict[str, Any]:
    code, setup, is_script = request["code"], request["setup"], "stdin" in request
    token = b"" if is_script else os.urandom(16).hex().encode()
    tests = request.get("tests", [])

    def program() -> None:
        if is_script:
            judge.run_script(code, setup, ledger)
        else:
            judge.run_tests(code, setup, tests, token, ledger)

    stdin = request.get("stdin", "").encode(errors="replace")
    with Ledger(len(tests)) as ledger:
        most_output = request["output_bytes"]
        ending = child.run(jail, program, stdin, most_output, is_decided=ledger.is_decided)
        verdict, detail = verdict_of(ending, token, jail)
        reply = {"verdict": verdict, "detail": detail, "seconds": ending.seconds}
        if verdict == "passed":
            return {**reply, "output": ending.output.decode(errors="replace") if is_script else ""}
        results = _results(ledger, token, (verdict, detail), len(tests), jail)
        return {**reply, "tests": results, "error": _error(ledger, jail) or detail}


def _results(
    ledger: Ledger, token: bytes, first: tuple[str, str], count: int, jail: Jail
) -> list[tuple[str, str]]:
    """The verdict and detail of each test that ran, in a run whose `first` failure is given.

    That goes to the first test not noted as passed, or if a limit was found broken late, the last.
    """
    if not count or not ledger.entries(BEGUN):
        return []
    noted = ledger.entries(RESULT)[:count]
    results = [
        PASSED if entry == token else reported_failure(entry, jail) or first for entry in noted
    ]
    index = next((i for i, entry in enumerate(noted) if entry != token), len(noted))
    index = min(index, count - 1)
    return [*results[:index], first, *results[index + 1 :]]


def _error(ledger: Ledger, jail: Jail) -> str:
    """The traceback, in which a library's file is named from its folder in `sys.path`."""
    text = b"".join(reversed(ledger.entries(ERROR))).decode(errors="replace").rstrip()
    if os.sep in text:
        for folder in sorted(filter(os.path.isabs, sys.path), key=len, reverse=True):
            text = text.replace(folder + os.sep, "")
        text = text.replace(jail.scratch, ".")
    return printable(clipped(text, ERROR_CHARACTERS))
