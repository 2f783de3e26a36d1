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
from typing import TYPE_CHECKING, Any

from . import child, judge, scratch
from .jail import Jail
from .ledger import BEGUN, ERROR, RESULT, Ledger
from .limits import DETAIL_BYTES, ERROR_CHARACTERS, FILE_BYTES
from .probe import probe
from .text import clipped, printable

if TYPE_CHECKING:  # Whatever the worker has imported makes every fork dearer.
    from .jvm import Jvm
    from .opencl import Driver

# What generated programs import most, so that each finds it loaded.
_WARM = "bisect cmath collections copy datetime functools heapq itertools operator string typing"
_PASSED = ("passed", "")
_REPORTED = ("wrong_answer", "error", "syntax_error", "out_of_memory")


def serve(setup: str, folder: str) -> None:
    """Runs until kcode closes the worker's input or ends, then removes `folder`."""
    # A scheduler may signal every process of a job. kcode decides when its workers end.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.ExitStack() as cleanup:
        os.mkdir(folder, 0o700)
        cleanup.callback(scratch.remove, folder)
        limits = json.loads(setup)
        java = driver = None
        if home := limits.pop("java_home"):
            from . import jvm

            java = jvm.Jvm(home, limits["memory_mb"])
            limits.update(runtime_paths=java.paths, runtime_mb=jvm.OWN_MB)
        if role := limits.pop("opencl"):
            from . import opencl

            driver = opencl.Driver(**role)
            limits.update(driver.needs())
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
            if driver:
                _send(_drive(driver, request, jail))
            elif "sources" in request:
                _send(_check_syntax(request["sources"], jail))
            elif "script" in request:
                _send(_run(request["script"], request["stdin"], jail, java))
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
        verdict, detail = _verdict(ending, token, jail)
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
    results = [_PASSED if entry == token else _reported(entry, jail) or first for entry in noted]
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


def _check_syntax(sources: list[str], jail: Jail) -> dict[str, Any]:
    """`errors` stops short if the compiler did, for the reason in `detail`."""
    ending = child.run(jail, lambda: judge.check_syntax(sources))
    errors = [json.loads(line) for line in ending.output.split(b"\n")[:-1]]
    return {"errors": errors, "detail": _verdict(ending, b"", jail)[1]}


def _run(script: dict[str, str], text: str, jail: Jail, java: Jvm | None) -> dict[str, Any]:
    stdin = text.encode(errors="replace")
    if len(stdin) > FILE_BYTES:
        detail = f"its input is over {FILE_BYTES >> 20} MB"
        return {"verdict": "error", "detail": detail, "output": ""}

    def program() -> None:
        with open("input.txt", "wb") as file:
            file.write(stdin)
        if java:
            java.run(script["jar"], script["main"])
        else:
            judge.run_script(script["code"], "", seeded=False)

    ending = child.run(jail, program, stdin, output_file="output.txt")
    verdict, detail = _verdict(java.explained(ending) if java else ending, b"", jail)
    output = "" if ending.breach else ending.output.decode(errors="replace")
    return {"verdict": verdict, "detail": detail, "output": output}


def _drive(driver: Driver, request: dict[str, Any], jail: Jail) -> dict[str, Any]:
    """The driver's answer, or else `rejected` with a verdict and its `detail`."""
    ending = child.run(jail, lambda: driver.answer(request))
    if not ending.breach and ending.status == 0:
        with contextlib.suppress(ValueError):
            return dict(json.loads(ending.report))
    verdict, detail = _verdict(ending, b"", jail)
    said = ending.errors.decode(errors="replace").strip().splitlines()
    if said and not ending.breach:
        detail += f": {said[-1][:200]}"
    return {"rejected": "timeout" if verdict == "timeout" else "crashed", "detail": detail}


def _verdict(ending: child.Ending, token: bytes, jail: Jail) -> tuple[str, str]:
    if ending.breach:
        return ending.breach
    if ending.status == 0 and ending.report == token:
        return _PASSED
    if reported := _reported(ending.report, jail):
        return reported
    if ending.status < 0:
        return "error", f"ended by signal {-ending.status} ({signal.strsignal(-ending.status)})"
    early = " before the tests had ended" if token else ""
    return "error", f"exited with status {ending.status}{early}"


def _reported(report: bytes, jail: Jail) -> tuple[str, str] | None:
    """The failure that the judge wrote, if it is one."""
    verdict, _, detail = report[:DETAIL_BYTES].decode(errors="replace").partition(" ")
    if verdict == "out_of_memory":
        return verdict, f"asked for more than {jail.memory_mb} MB"
    if verdict in _REPORTED:
        return verdict, "".join(c if c.isprintable() else " " for c in detail)
    return None
