"""Time and peak memory of `score` as its samples grow, and of extraction on hostile replies.

    python benchmarks/score_scaling.py [--sizes 2000 10000 50000] [--workers N]

Every sample is another program, so that the cache spares no run. Half of them are chat replies,
and a third are wrong. CPU time includes the sandbox's workers, and memory does not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kcode.judging.extraction import extract_code

TASKS = 500
SCORE = """
import resource, sys
from kcode.cli import main
status = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(status)
"""
# Each is repeated to fill a reply.
HOSTILE = [
    *("`", "```\n", "```python\n", " ", "\n", "<think>", "</think>\n", "(", "{", "a<", "/*", '"'),
    *("'''\n", "def f(", "def f(): g()\n", "x = 1;", "It is.\nx = f(1)\n", "int f() {}\n", "(/"),
    *("```\ndef f(): g()\n```\n```\ndef g(): f()\n```\n", "from __future__ import x\n", "if a: "),
]


def write_tasks(path: Path) -> None:
    with path.open("w") as file:
        for n in range(TASKS):
            tests = [f"assert f({x}) == {x + n}" for x in range(3)]
            print(json.dumps({"task_id": n, "text": f"Add {n}.", "tests": tests}), file=file)


def write_samples(path: Path, count: int) -> None:
    with path.open("w") as file:
        for n in range(count):
            code = f"def f(x):\n    # Sample {n}. {'So it goes. ' * 20}\n"
            code += f"    return x + {n % TASKS + (n % 3 == 0)}\n"
            text = f"<think>Easy.</think>Here:\n```python\n{code}```\nDone." if n % 2 else code
            print(json.dumps({"task_id": n % TASKS, "completion": text}), file=file)


def scoring(sizes: list[int], workers: list[str]) -> None:
    print(f"{'samples':>8} {'seconds':>8} {'CPU s':>8} {'CPU ms each':>12} {'peak MB':>8}")
    with tempfile.TemporaryDirectory() as name:
        write_tasks(tasks := Path(name, "tasks.jsonl"))
        for size in sizes:
            write_samples(samples := Path(name, "samples.jsonl"), size)
            flags = [
                f"--data={tasks}",
                f"--samples={samples}",
                f"--output-dir={name}/out",
                *workers,
            ]
            start, used = time.perf_counter(), sum(os.times()[2:4])
            command = [sys.executable, "-c", SCORE, "mbpp", "score", "--json", *flags]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - used
            result, _, kilobytes = done.stdout.strip().rpartition("\n")
            assert json.loads(result)["outcomes"]["passed"] == size - len(range(0, size, 3))
            each, megabytes = 1000 * cpu / size, int(kilobytes) / 1024
            print(f"{size:8} {seconds:8.1f} {cpu:8.1f} {each:12.2f} {megabytes:8.0f}", flush=True)


def extraction(sizes: list[int]) -> None:
    print(f"\n{'characters':>10} {'CPU seconds':>12}  The slowest reply repeats")
    for size in sizes:
        times = []
        for language in "python", "cpp":
            for unit in HOSTILE:
                reply = f"Here:\n```\n{unit * (size // len(unit))}"
                start = time.process_time()
                extract_code(reply, language=language, names=["f"])
                times.append((time.process_time() - start, unit, language))
        print("{:10} {:12.2f}  {!r}, as {}".format(size, *max(times)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[2000, 10_000, 50_000])
    parser.add_argument("--characters", type=int, nargs="*", default=[50_000, 200_000])
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    scoring(given.sizes, [f"--workers={given.workers}"] * bool(given.workers))
    extraction(given.characters)
