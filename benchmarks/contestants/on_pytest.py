"""A `pytest` process for each program. It confines nothing, and gets only published solutions."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import Job, Round, serve

_IMPORT = "from solution import *\n"  # Many of KodCode's tests leave it out.


def run_solutions(job: Job) -> Round:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # Its quickest start.

    def passes(task: dict[str, str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "solution.py").write_text(task["solution"])
            Path(folder, "test_solution.py").write_text(_IMPORT + task["test_code"])
            ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        return ended.returncode == 0

    def take(_: int) -> tuple[float, list[bool]]:
        with ThreadPoolExecutor(job.workers) as pool:
            return len(job.tasks), list(pool.map(passes, job.tasks))

    return take


if __name__ == "__main__":
    serve(globals())
