"""Starts pools of `kcode.execution.worker`, and refuses a machine that cannot confine them."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.errors import InputError
from kcode.execution.allowances import MOST_SECONDS
from kcode.execution.confinement import Confinement
from kcode.execution.pool import Pool, WorkerLost
from kcode.execution.settings import SandboxSettings
from kcode.execution.worker.limits import longest_wait

logger = logging.getLogger(__name__)

_WORKER_PACKAGE = Path(__file__).with_name("worker")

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


def start_pool(
    settings: SandboxSettings,
    java_home: str | None = None,
    hash_seed: int = 0,
    opencl: Mapping[str, Any] | None = None,
    at_once: int = 1,
    launcher: Mapping[str, Any] | None = None,
    suite: Mapping[str, Any] | None = None,
) -> tuple[Pool, Confinement]:
    """A pool with up to `at_once` workers started, whatever holds.

    `opencl` has the arguments of `worker.opencl.Driver`, `launcher` those of the launcher in
    `worker.runtimes`, and `suite` those of `worker.suite.runs.Suite`.
    """
    if os.name != "posix":
        raise InputError("The sandbox does not run on Windows; run kcode in WSL 2 or in Docker.")
    python = interpreter(settings.python)
    limits = settings.limits._asdict()
    roles = {"java": java_home and {"home": java_home}, "opencl": opencl, "launcher": launcher}
    roles["suite"] = suite
    setup = {**limits, "runtime": {kind: role for kind, role in roles.items() if role}}
    command = [python, "-c", _BOOTSTRAP, str(_WORKER_PACKAGE), json.dumps(setup)]
    # Some interpreters do not start without it. The worker removes it before any program runs.
    loader = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    environment = _ENVIRONMENT | loader | {"PYTHONHASHSEED": str(hash_seed)}
    patience = longest_wait(settings.timeout or MOST_SECONDS) + 60
    inherited = [suite["snapshot"]] if suite else []
    pool = Pool(command, environment, worker_count(settings), patience, inherited)
    try:
        return pool, Confinement.from_greeting(pool.start(at_once))
    except WorkerLost as error:
        fix = "give --python a working Python 3.9 or later, or its virtual environment"
        if java_home and java_home in str(error):  # The loader names the library that failed.
            fix = "install a JDK with the HotSpot JVM, built for the same system as this Python"
        if opencl:
            fix = "install pyopencl again, and check the driver with `clinfo`"
        raise InputError(f"The sandbox did not start in {python} ({error}); {fix}.") from None


def interpreter(given: str | None) -> str:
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
