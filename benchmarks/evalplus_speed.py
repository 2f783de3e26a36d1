"""`score` on HumanEval+ beside EvalPlus: the time of each, and where their verdicts differ.

    python benchmarks/evalplus_speed.py DATA --peer PYTHON [--every N]

DATA is the folder that KCODE_TEST_DATA names, and PYTHON has `evalplus`. The samples are the
programs that their authors extracted from ChatGPT's replies. EvalPlus runs them with no sandbox.
Each is timed twice, as a first run stores what the references answer. EvalPlus is timed until it
prints its score, as it then idles for up to 20 s.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

KCODE = "import sys; from kcode.cli import main; sys.exit(main(sys.argv[1:]))"


def read(path: Path) -> list[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [*map(json.loads, file)]


def write(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def on_evalplus(python: str, tasks: Path, samples: Path, workers: int) -> tuple[float, set[str]]:
    """The seconds, and the tasks that pass."""
    own = {"HUMANEVAL_OVERRIDE_PATH": str(tasks), "XDG_CACHE_HOME": str(tasks.parent)}
    command = [python, "-u", "-m", "evalplus.evaluate", "humaneval", f"--samples={samples}"]
    start, seconds = time.perf_counter(), 0.0
    with subprocess.Popen(
        [*command, f"--parallel={workers}"],
        env=os.environ | own | {"HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            seconds = time.perf_counter() - start if "pass@1:" in line else seconds
    if process.returncode:
        sys.exit(f"EvalPlus failed: {line}")
    path = samples.with_name(f"{samples.stem}_eval_results.json")
    results = json.loads(path.read_text())["eval"]
    path.unlink()
    return seconds, {
        key for key, [one] in results.items() if one["base_status"] == one["plus_status"] == "pass"
    }


def on_kcode(tasks: Path, samples: Path, workers: int) -> tuple[float, dict[str, str]]:
    """The seconds, and each task's verdict."""
    out = Path(tempfile.mkdtemp(dir=tasks.parent))
    flags = [f"--data={tasks}", f"--samples={samples}", f"--output-dir={out}"]
    start = time.perf_counter()
    command = [sys.executable, "-c", KCODE, "causal_lm", "score", *flags, f"--workers={workers}"]
    own = os.environ | {"XDG_CACHE_HOME": str(tasks.parent)}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=own)
    seconds, [rows] = time.perf_counter() - start, out.glob("**/samples.jsonl")
    return seconds, {row["task_id"]: row["verdict"] for row in read(rows)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    problems = read(given.data / "evalplus/HumanEvalPlus.jsonl.gz")[:: given.every]
    replies = read(given.data / "replies/ChatGPT-CoT-HumanEval.jsonl")
    codes = {row["task_id"]: row["source_codes"][0] for row in replies}
    programs = [
        {"task_id": row["task_id"], "solution": f"{row['prompt']}\n{codes[row['task_id']]}"}
        for row in problems
    ]
    with tempfile.TemporaryDirectory() as name:
        files = write(Path(name, "tasks.jsonl"), problems), write(Path(name, "s.jsonl"), programs)
        for run in "First", "Second":
            before = cpu_seconds()
            taken, verdicts = on_kcode(*files, given.workers)
            passed = {key for key, verdict in verdicts.items() if verdict == "passed"}
            used = (between := cpu_seconds()) - before
            print(f"{run} run. kcode: {taken:.1f} s, {used:.0f} of CPU, {len(passed)} pass")
            theirs, passing = on_evalplus(given.peer, *files, given.workers)
            used = cpu_seconds() - between
            print(f"  EvalPlus: {theirs:.1f} s, {used:.0f} of CPU, {len(passing)} pass")
            differing = {key: verdicts[key] for key in sorted(passed ^ passing)}
            print(f"  {theirs / taken:.2f} times as long. kcode differs on {differing}", flush=True)
