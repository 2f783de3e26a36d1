"""Times `--help` and a flag error for every verb, each in a new process, and prints the slowest.

python benchmarks/startup.py [--rounds 5]
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time

from kcode.cli.catalog import recipes

# Errors that each recipe's own checks find, and that need the most imports.
CHECKED = [
    "kcode mbpp --rl=ppo --reward=unknown",
    "kcode causal_lm --output-dir=",
    "kcode translate --reward=unknown",
    "kcode code_search --output-dir=",
    "kcode kernel_synthesis --output-dir=",
]


def seconds(arguments: list[str], status: int, rounds: int) -> float:
    """The median wall-clock time of `python ARGUMENTS`, which must exit with `status`."""
    times, environment = [], os.environ | {"KERAS_BACKEND": "jax"}
    for _ in range(rounds):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, env=environment)
        times.append(time.perf_counter() - start)
        if done.returncode != status:
            raise SystemExit(f"{arguments} exited with {done.returncode}: {done.stderr.decode()}")
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    verbs = [
        f"kcode {recipe} {verb}"
        for recipe in recipes()
        for verb in importlib.import_module(f"kcode.tasks.{recipe}.commands").VERBS
    ]
    print("| Command | Median, s |\n|---|---|")
    for flag, status in ("--help", 0), ("--no-such-flag", 2):
        times = {verb: seconds(["-m", *verb.split(), flag], status, rounds) for verb in verbs}
        slowest = max(verbs, key=times.__getitem__)
        print(f"| `{slowest} {flag}`, the slowest of {len(verbs)} verbs | {times[slowest]:.2f} |")
    for command in CHECKED:
        print(f"| `{command}` | {seconds(['-m', *command.split()], 2, rounds):.2f} |")
    for code in "pass", "import keras":
        print(f"| `python -c '{code}'` | {seconds(['-c', code], 0, rounds):.2f} |")


if __name__ == "__main__":
    main()
