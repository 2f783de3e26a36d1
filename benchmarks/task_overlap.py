"""Finds the tasks whose solution also solves a task of MBPP or HumanEval, whatever its wording.

    python benchmarks/task_overlap.py --mbpp mbpp.jsonl --humaneval HumanEval.jsonl.gz

Each solution is tried in the sandbox, under the benchmark's function name, on the tests of every
benchmark task. A last argument that only repeats the first one's length, as many in MBPP do, is
left out for a solution that has no place for it. A call that takes over 20 ms of CPU time counts
as a failure. Passes by chance are listed too. The exit status is 1 if any task is listed, or if a
solution fails its own tests.
"""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kcode.data.records import read_records
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import vet
from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

BATCH = 50
MATCHER = """
import json, signal

def expire(*_):
    raise TimeoutError

def timed(function):
    def call(*args):
        if len(args) == function.__code__.co_argcount + 1 and args[-1] == len(args[0]):
            args = args[:-1]
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
        try:
            return function(*args)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return call

def solved_by(code, entry_point):
    signal.signal(signal.SIGVTALRM, expire)
    exec(code, solution := {})
    function, solved = timed(solution[entry_point]), []
    for task_id, name, names, tests in BENCHMARK:
        try:
            exec(tests, names | {name: function})
        except Exception:
            continue
        solved.append(task_id)
    return solved

BENCHMARK = []
for task_id, name, setup, tests in json.loads(ROWS):
    exec(setup, names := {})
    BENCHMARK.append((task_id, name, names, compile(tests, task_id, "exec")))
"""


def tested(task: ProgramTask) -> str:
    """The name of the solution's function that the tests call."""
    return next(name for name in re.findall(r"def\s+(\w+)", task.code or "") if name in task.called)


def benchmark_rows(mbpp: Path, humaneval: Path) -> list[tuple[str, str, str, str]]:
    """Each task's id, its function's name, the code that its tests need, and the tests."""
    rows = [
        (f"MBPP/{task.id}", tested(task), f"{task.code}\n{task.setup}", "\n".join(task.tests))
        for task in load_tasks(DataSettings(data=str(mbpp)), quiet=True).split("all")
    ]
    for record in read_records(humaneval):
        name = record.text("entry_point")
        tests = f"{record.text('test')}\ncheck({name})"
        rows.append((record.text("task_id"), name, f"{record.text('prompt')}\n    pass", tests))
    return rows


def overlaps(
    tasks: Sequence[ProgramTask], rows: Sequence[tuple[str, str, str, str]]
) -> dict[str, list[str]]:
    """By task, the benchmark tasks that its solution passes."""
    matcher = f"ROWS = {json.dumps(rows)!r}\n{MATCHER}"
    tests = [
        f"if found := solved_by({task.code!r}, {tested(task)!r}): raise LookupError(*found)"
        for task in tasks
    ]
    programs = [
        Program(matcher, tests=tuple(tests[start : start + BATCH]), keep_going=True)
        for start in range(0, len(tests), BATCH)
    ]
    with Sandbox(SandboxSettings(timeout=120, memory_mb=256)) as sandbox:
        results = [result for outcome in sandbox.run(programs) for result in outcome.tests]
    found = {}
    for task, result in zip(tasks, results, strict=True):
        if result.verdict != Verdict.PASSED:
            found[task.id] = re.findall(r"(?:MBPP|HumanEval)/\d+", result.detail)
            if not found[task.id]:
                sys.exit(f"{task.id} could not be tried: {result.verdict}: {result.detail}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="practice")
    parser.add_argument("--mbpp", type=Path, required=True)
    parser.add_argument("--humaneval", type=Path, required=True)
    args = parser.parse_args()
    tasks = load_tasks(DataSettings(data=args.data), quiet=True).split("all")
    with Sandbox(SandboxSettings()) as sandbox:
        failing = vet(tasks, sandbox).failing
    rows = benchmark_rows(args.mbpp, args.humaneval)
    found = overlaps(tasks, rows)
    for task_id, solved in found.items():
        print(task_id, *solved)
    print(f"{len(found)} of {len(tasks)} solutions pass one of {len(rows)} benchmark tasks.")
    sys.exit(bool(found or failing))


if __name__ == "__main__":
    main()
