"""Java to Python on AVATAR-TC: an instruction model as it is, and after learning from verdicts.

    python benchmarks/avatar_verdicts.py --data avatar-tc

It learns by rejection sampling on AVATAR-TC's validation programs, since its training ones do not
run, and sees neither their translations nor their expected outputs. It is scored under the lax
rule, on test programs drawn at random. Each has one test, so pass@4 is no selection score. With
`--split validation`, no test program is scored. It resumes, and takes some hours on 2 cores.
"""

import argparse
import random
import statistics
from pathlib import Path
from typing import Any

from commands import rate, run, write_rows

from kcode.environments.translation.forms import formatted
from kcode.environments.translation.problem import Problem
from kcode.judging.comparison import measured
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings

VALIDATION, ROUNDS, SAMPLES = 40, 2, 4


def row(problem: Problem, split: str) -> dict[str, Any]:
    tests = [[check.stdin, check.accepted * (split != "train")] for check in problem.checks]
    java = formatted(problem.source, "java")
    return {"id": problem.id, "split": split, "java": java, "tests": tests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="an AVATAR-TC folder")
    parser.add_argument("--folder", type=Path, default=Path("runs/avatar-verdicts"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--split", default="test")
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--rollouts", type=int, default=800, help="in each of two rounds")
    parser.add_argument("--steps", type=int, default=40, help="likewise")
    flags = parser.parse_args()
    pairs, draw = load_pairs(DataSettings(flags.data, "java")), random.Random(0).sample
    others = draw(pairs.split("validation"), len(pairs.split("validation")))
    rows = [row(one, "validation") for one in others[:VALIDATION]]
    rows += [row(one, "train") for one in others[VALIDATION:]]
    rows += [row(one, "test") for one in draw(pairs.split("test"), flags.programs)]
    shared = [f"--data={write_rows(flags.folder / 'programs.jsonl', rows)}", "--src-lang=java"]
    shared += [f"--model={flags.model}", f"--split={flags.split}", f"--limit={flags.programs}"]
    shared += ["--match=lax", "--max-source-tokens=1024", "--max-new-tokens=512"]

    words = ["--rl=rft", "--preset=quick", f"--rollouts={flags.rollouts}", "--rollout-tokens=320"]
    words += [f"--eval-steps={flags.steps}", f"--max-steps={ROUNDS * flags.steps}"]
    learned = run(flags.folder / "rft", "translate", *shared, *words)
    print(f"Untuned, greedy: {rate(learned['before'], 'pass_rate')}")
    print(f"After learning: {rate(learned, 'pass_rate')}: {measured(learned['comparison'])}.")
    print(f"That took {learned['minutes']:.0f} minutes, with both scorings.", flush=True)

    sampling = "translate", "evaluate", *shared, "--temperature=0.5"
    draws = [run(flags.folder / f"draw-{n}", *sampling, f"--seed={n}") for n in range(SAMPLES)]
    each = zip(*(one["rows"] for one in draws), strict=True)
    passes = [[one["passes_lax"] for one in own] for own in each]
    share = statistics.fmean(any(own) for own in passes if own[0] is not None)
    print(f"Untuned, pass@{SAMPLES}: {share:.3f}")


if __name__ == "__main__":
    main()
