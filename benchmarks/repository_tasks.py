"""Makes tasks of real libraries, and times a verdict against a new `pytest` on the same tests.

    python benchmarks/repository_tasks.py LIBRARY ... [--python PYTHON] [--limit 40] [--timed 20]

A library is an unpacked source package. Its task file is written beside it, unless it is there.
For each task, kcode and pytest by turns judge the real body, which must pass, and a blank, which
must fail. pytest runs in an edited copy of the library with its bytecode compiled, and stops at the
first failure, as kcode does. Times are wall clock, with one worker. kcode's include all that it
starts for a library, and are also given without its first collection.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from kcode.cli import main as kcode
from kcode.environments.repository.files import suite_of
from kcode.environments.repository.task import RepositoryTask
from kcode.environments.repository.task_file import read_task_file
from kcode.execution.program import Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.execution.workers import interpreter

TIMEOUT = 3  # A blank may loop for ever. Then it fails on both sides, and is not timed.


def pytest_passes(python: str, copy: Path, task: RepositoryTask, code: str) -> bool | None:
    path, own = copy / task.path, task.definition
    lines = (before := path.read_bytes()).splitlines(keepends=True)
    if code != own.code:
        path.write_bytes(b"".join([*lines[: own.first - 1], code.encode(), *lines[own.last :]]))
    options = ["-x", "-q", "--tb=no", "-p", "no:cacheprovider", "-o", "addopts=--doctest-modules"]
    try:
        return not subprocess.run(
            [python, "-m", "pytest", *options, *task.tests],
            cwd=copy,
            env={"PATH": os.defpath, "PYTHONPATH": "src", "PYTHONHASHSEED": "0"},
            capture_output=True,
            timeout=None if code == own.code else 4 * TIMEOUT,
        ).returncode
    except subprocess.TimeoutExpired:
        return None
    finally:
        if code != own.code:
            path.write_bytes(before)


def compare(library: Path, python: str, limit: int, timed: int) -> str:
    """A row of the table."""
    if not (file := library.with_name(f"{library.name}.jsonl")).exists():
        flags = f"--output={file}", f"--python={python}", f"--limit={limit}"
        assert kcode(["tasks", str(library), *flags]) == 0
    tasks = read_task_file(file).split("all")
    ours, theirs = list[float](), list[float]()
    settings = SandboxSettings(python=python, workers=1, timeout=TIMEOUT)
    with tempfile.TemporaryDirectory() as folder, Sandbox(settings) as sandbox:
        copy = shutil.copytree(library, Path(folder, library.name))
        warming = [python, "-m", "pytest", "--collect-only", "-o", "addopts=--doctest-modules"]
        subprocess.run(warming, cwd=copy, env={"PYTHONPATH": "src"}, capture_output=True)
        began = time.perf_counter()
        suite_of(sandbox, tasks[0].repository).collect()
        start = time.perf_counter() - began
        for blank in False, True:  # Blanks come last, as they spoil the copy's bytecode.
            for task in tasks[:: max(len(tasks) // timed, 1)]:
                code, began = task.blanks[0] if blank else task.definition.code, time.perf_counter()
                (outcome,) = sandbox.run([task.program(code)])
                middle = time.perf_counter()
                passes = pytest_passes(python, copy, task, code)
                assert (outcome.verdict == Verdict.PASSED) == bool(passes) != blank, task.id
                if passes is not None and outcome.verdict != Verdict.TIMEOUT:
                    ours.append(middle - began)
                    theirs.append(time.perf_counter() - middle)
    cells = [
        library.name,
        len(tasks),
        len(ours),
        f"{1000 * statistics.fmean(ours):.0f}",
        f"{1000 * statistics.fmean(theirs):.0f}",
        f"{sum(theirs) / sum(ours):.1f}",
        f"{statistics.median(new / own for new, own in zip(theirs, ours, strict=True)):.1f}",
        f"{sum(theirs) / (sum(ours) + start):.1f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--python", help="An environment with pytest. Default: this one.")
    parser.add_argument("--limit", type=int, default=40, help="Tasks for each library.")
    parser.add_argument("--timed", type=int, default=20, help="About so many of them are timed.")
    given = parser.parse_args()
    python = interpreter(given.python)
    rows = [compare(one.resolve(), python, given.limit, given.timed) for one in given.libraries]
    print(
        "| Library | Tasks | Samples | kcode, ms | pytest, ms | Ratio | Median | With the start |"
    )
    print("|---" * 8 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
