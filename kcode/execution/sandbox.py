"""Runs generated Python under limits, and says how each program ended.

`docs/sandbox.md` lists what is promised and what is not. This side holds the expected outputs and
gives the verdicts; `kcode.execution.worker` is what runs in the other interpreter.
"""

import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from kcode.errors import InputError
from kcode.execution.confinement import Confinement
from kcode.execution.pool import Job, Pool, WorkerLost
from kcode.execution.program import Case, CaseResult, Outcome, Program, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.worker.limits import ERROR_CHARACTERS, OUTPUT_BYTES, longest_wait
from kcode.execution.worker.text import clipped, printable

__all__ = ["Sandbox", "probe"]

logger = logging.getLogger(__name__)

_WORKER_PACKAGE = Path(__file__).with_name("worker")
_WORKERS_AT_OPENING = 8  # Any others wait until there is work for them, which may be never.

# Loads the worker by its path, because the interpreter need not have kcode installed. Any Python
# can parse this, so that one which is too old can say so.
_BOOTSTRAP = """
import os, sys
if sys.version_info < (3, 9):
    sys.exit("it is Python %d.%d" % sys.version_info[:2])
sys.path.remove("")
package = sys.modules["kcode_worker"] = type(sys)("kcode_worker")
package.__path__ = [sys.argv[1]]
from kcode_worker.serve import serve
serve(*sys.argv[2:])
os._exit(0)  # It has cleaned up, and kcode is waiting.
"""

_ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONUTF8": "1",
    "TZ": "UTC",
    # Each thread and each arena reserves address space, which counts against the memory limit.
    "MALLOC_ARENA_MAX": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Sandbox:
    """A context manager. Entering it checks the machine, so do that before any long work."""

    confinement: Confinement
    """What holds and by which mechanism. Set on entering."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self._pool: Pool | None = None

    def __enter__(self) -> Self:
        self._pool, self.confinement = confined_pool(self.settings, at_once=_WORKERS_AT_OPENING)
        return self

    def __exit__(self, *exception: object) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def run(
        self, programs: Sequence[Program], on_result: Callable[[int, Outcome], None] | None = None
    ) -> list[Outcome]:
        """The outcomes in order. `on_result(index, outcome)` is called as each program ends.

        Any thread may call this. If another leaves the `with` meanwhile, it raises `RuntimeError`.
        """
        if (pool := self._pool) is None:
            raise RuntimeError("The sandbox is not open; use `with Sandbox(settings) as sandbox`.")
        return pool.run([_judge(program) for program in programs], on_result)


def probe(settings: SandboxSettings | None = None) -> Confinement:
    """Each confinement, whether it holds and its fix. If no worker starts, none holds."""
    try:
        pool, confinement = start_pool(settings or SandboxSettings())
    except InputError as error:
        return Confinement.none(str(error))
    pool.close()
    return confinement


def confined_pool(
    settings: SandboxSettings, java_home: str | None = None, hash_seed: int = 0, at_once: int = 1
) -> tuple[Pool, Confinement]:
    """Started workers, for Java if given a JDK. Refuses a machine that cannot confine them."""
    pool, confinement = start_pool(settings, java_home, hash_seed, at_once=at_once)
    require(confinement, pool, settings)
    return pool, confinement


def require(confinement: Confinement, pool: Pool, settings: SandboxSettings) -> None:
    """If a guard is missing, closes the pool and raises, or with `--allow-unconfined` warns."""
    if missing := confinement.describe_missing():
        if not settings.allow_unconfined:
            pool.close()
            raise InputError(
                f"This machine cannot confine generated programs in: {missing}. To run them "
                "regardless, where they can harm nothing you value, pass --allow-unconfined."
            )
        names = ", ".join(guard.name for guard in confinement.missing)
        logger.warning("Generated programs are not confined in: %s.", names)


def worker_count(settings: SandboxSettings) -> int:
    """`--workers`, or else the usable cores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return settings.workers or cores


def _judge(program: Program) -> Job[Outcome]:
    """One process for the tests and one for each case, up to the first that fails."""
    sources = {"code": program.code, "setup": program.setup}
    seconds = 0.0
    results: list[CaseResult] = []

    def outcome(verdict: str, detail: str = "", error: str = "") -> Outcome:
        not_run = [CaseResult(None)] * (len(program.tests) + len(program.cases) - len(results))
        return Outcome(Verdict(verdict), detail, seconds, (*results, *not_run), error or detail)

    try:
        if program.tests:
            reply = yield {**sources, "tests": program.tests, "output_bytes": OUTPUT_BYTES}
            seconds += reply["seconds"]
            if reply["verdict"] != Verdict.PASSED:
                results += [CaseResult(Verdict(name), detail) for name, detail in reply["tests"]]
                return outcome(reply["verdict"], reply["detail"], reply["error"])
            results += [CaseResult(Verdict.PASSED)] * len(program.tests)
        for number, case in enumerate(program.cases, 1):
            allowed = max(OUTPUT_BYTES, 2 * len(case.expected.encode(errors="replace")))
            reply = yield {**sources, "stdin": case.stdin, "output_bytes": allowed}
            seconds += reply["seconds"]
            verdict, detail = Verdict(reply["verdict"]), reply["detail"]
            error = reply.get("error", "")
            if verdict == Verdict.SYNTAX_ERROR:
                return outcome(verdict, detail, error)
            if verdict == Verdict.PASSED and (detail := case.mismatch(reply["output"])):
                verdict, error = Verdict.WRONG_ANSWER, _comparison(case, reply["output"])
            if verdict != Verdict.PASSED:
                results.append(CaseResult(verdict, f"case {number}: {detail}"))
                return outcome(verdict, results[-1].detail, "" if error == detail else error)
            results.append(CaseResult(verdict))
    except WorkerLost as lost:
        return outcome(Verdict.ERROR, f"two workers were lost in running it ({lost})")
    return outcome(Verdict.PASSED)


def _comparison(case: Case, output: str) -> str:
    texts = {"Input": case.stdin, "Expected output": case.expected, "Actual output": output}
    most = ERROR_CHARACTERS // len(texts) - 20  # Less a heading.
    whole = "\n".join(f"{name}:\n{clipped(text.rstrip(), most)}" for name, text in texts.items())
    return printable(whole)


def start_pool(
    settings: SandboxSettings,
    java_home: str | None = None,
    hash_seed: int = 0,
    opencl: Mapping[str, Any] | None = None,
    at_once: int = 1,
) -> tuple[Pool, Confinement]:
    """A pool with up to `at_once` workers started, whatever holds.

    `opencl` has the arguments of `worker.opencl.Driver`.
    """
    if os.name != "posix":
        raise InputError("The sandbox does not run on Windows; run kcode in WSL 2 or in Docker.")
    python = _interpreter(settings.python)
    limits = {"seconds": settings.timeout, "memory_mb": settings.memory_mb}
    setup = {**limits, "java_home": java_home, "opencl": opencl}
    command = [python, "-B", "-c", _BOOTSTRAP, str(_WORKER_PACKAGE), json.dumps(setup)]
    # Some interpreters do not start without it. The worker removes it before any program runs.
    loader = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    environment = _ENVIRONMENT | loader | {"PYTHONHASHSEED": str(hash_seed)}
    pool = Pool(command, environment, worker_count(settings), longest_wait(settings.timeout) + 60)
    try:
        return pool, Confinement.from_greeting(pool.start(at_once))
    except WorkerLost as error:
        fix = "give --python a working Python 3.9 or later, or its virtual environment"
        if java_home and java_home in str(error):  # The loader names the library that failed.
            fix = "install a JDK with the HotSpot JVM, built for the same system as this Python"
        if opencl:
            fix = "install pyopencl again, and check the driver with `clinfo`"
        raise InputError(f"The sandbox did not start in {python} ({error}); {fix}.") from None


def _interpreter(given: str | None) -> str:
    """Links are not followed: a virtual environment's interpreter is one."""
    if given is None:
        return sys.executable
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise InputError(
            f"--python={given} is neither a program nor a folder with bin/python; "
            "give an interpreter or a virtual environment."
        )
    return os.path.abspath(found)
