"""Finds the JDK, and keeps its compiler warm. `CompileWorker.java` is the other side."""

import base64
import contextlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kcode.errors import InputError
from kcode.execution.pool import Job, Message, Pool, WorkerLost
from kcode.execution.program import Compilation
from kcode.execution.worker.limits import longest_wait

INSTALL = (
    "install a JDK, 11 or later (`apt install default-jdk-headless`, `conda install -c conda-forge "
    "openjdk` or https://adoptium.net), and put its bin folder on PATH or name it in JAVA_HOME"
)

_SECONDS = 10
_HEAP_MB = 512
_MOST_WORKERS = 4  # Each holds a heap, and is slow until it has compiled for a while.
_OPTIONS = """
    -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xms128m -XX:-UsePerfData -Duser.language=en
    -Xlog:disable -XX:+DisplayVMOutputToStderr -XX:+SuppressFatalErrorMessage
"""


class Javac:
    """Started compilers, to be closed. `home` and `version` are their JDK's."""

    def __init__(self, workers: int) -> None:
        java, worker = _find_java(), Path(__file__).with_name("CompileWorker.java")
        command = [java, *_OPTIONS.split(), f"-Xmx{_HEAP_MB}m", str(worker), str(_SECONDS)]
        # Enough for a version manager's `java`, and for paths that are not ASCII.
        kept = {k: os.environ[k] for k in ("HOME", "PATH", "LD_LIBRARY_PATH") if k in os.environ}
        size = min(workers, _MOST_WORKERS)
        self._pool = Pool(command, kept | {"LC_ALL": "C.UTF-8"}, size, longest_wait(_SECONDS))
        try:
            greeting = self._pool.start()
        except WorkerLost as error:
            problem = _too_old(java) or f"The compiler did not start in {java} ({error})"
            raise InputError(f"{problem}; {INSTALL}.") from None
        self.home: str = greeting["home"]
        self.version: str = greeting["version"]

    def close(self) -> None:
        """Ends the compilers."""
        self._pool.close()

    def compile(
        self, sources: Sequence[str], build: bool, tests: Sequence[str] = ()
    ) -> list[tuple[Compilation, Message]]:
        """With `build`, each that compiles comes with its `jar` and its `main` class, if any.

        `tests` has a second file for each source, or an empty text. A failure comes with `tests`,
        which says whether the error is in that file.
        """
        pairs = itertools.zip_longest(sources, tests, fillvalue="")
        return self._pool.run([_compile(source, second, build) for source, second in pairs])


def _compile(source: str, tests: str, build: bool) -> Job[tuple[Compilation, Message]]:
    request = {"build" if build else "check": _encoded(source.removeprefix("\ufeff"))}
    try:
        reply = yield request | ({"tests": _encoded(tests)} if tests else {})
    except WorkerLost as error:
        reply = {"error": f"two compilers were lost in compiling it ({error})"}
    if "error" not in reply:
        return Compilation(True, None, ""), reply
    line = reply["line"] if reply.get("line", 0) > 0 else None
    message = "; ".join(" ".join(part.split()) for part in reply["error"].splitlines())
    return Compilation(False, line, message[:300]), {"tests": reply.get("tests", False)}


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()


def _find_java() -> str:
    """The `java` beside a `javac`, which a bare runtime lacks."""
    if home := os.environ.get("JAVA_HOME"):
        javac = shutil.which(os.path.join(home, "bin", "javac"))
        problem = f"JAVA_HOME is {home}, which has no bin/javac"
    else:
        javac, problem = shutil.which("javac"), "There is no javac on PATH"
    if javac is None:
        raise InputError(f"{problem}; {INSTALL}.")
    return str(Path(javac).resolve().with_name("java"))


def _too_old(java: str) -> str | None:
    """An old JVM says only that it could not be created. Java 8 calls itself 1.8."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([java, "-version"], capture_output=True, timeout=60).stderr
        if (found := re.search(rb'version "(?:1\.)?(\d+)', said)) and int(found[1]) < 11:
            return f"{java} is Java {int(found[1])}"
    return None
