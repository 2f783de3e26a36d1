"""Java to Python on AVATAR-TC: an instruction model as it is, and after learning from verdicts.

    python benchmarks/avatar_verdicts.py --data avatar-tc [--stages learn test sample]

It learns by rejection sampling on the shorter of AVATAR-TC's validation programs, since its
training ones do not run, and sees neither their translations nor their expected outputs. It is
scored under the lax rule, on test programs drawn at random. Each has one test, so pass@4 is no
selection score. `learn` scores no test program. It resumes.
"""

import argparse
import dataclasses
import random
from pathlib import Path
from typing import Any

from commands import gain, rate, read_rows, run, write_rows

from kcode.environments.translation.forms import formatted
from kcode.environments.translation.problem import Problem
from kcode.execution.toolchains import Toolchains
from kcode.rollouts.rollout import rollout
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.inference import find_model, translator
from kcode.tasks.translate.settings import EvaluateSettings
from kcode.training.hosting import hosting

STAGES = "learn", "test", "sample"
VALIDATION, TRAIN, TEST, SAMPLES, AT_ONCE = 40, 220, 200, 4, 50
SHARED = {"src_lang": "java", "match": "lax", "max_source_tokens": 1024, "max_new_tokens": 512}
LEARNING = {"rl": "rft", "preset": "quick", "learning_rate": 3e-4, "eval_steps": 32}
LEARNING |= {"rollouts": 3 * TRAIN, "group_size": 3, "rollout_temperature": 0.6}
LEARNING |= {"rollout_tokens": 256, "accumulation": 2, "split": "validation", "limit": 1}
LEARNING |= {"frozen_weights": "float32"}


def row(problem: Problem, split: str) -> dict[str, Any]:
    tests = [[check.stdin, check.accepted * (split != "train")] for check in problem.checks]
    java = formatted(problem.source, "java")
    return {"id": problem.id, "split": split, "java": java, "tests": tests}


def write_programs(data: str, path: Path) -> Path:
    pairs, draw = load_pairs(DataSettings(data, "java")), random.Random(0).sample
    others = draw(pairs.split("validation"), len(pairs.split("validation")))
    train = sorted(others[VALIDATION:], key=lambda one: len(one.source))[:TRAIN]
    splits = {"validation": others[:VALIDATION], "train": train}
    splits["test"] = draw(pairs.split("test"), TEST)
    return write_rows(path, [row(one, split) for split, own in splits.items() for one in own])


def sampled(given: dict[str, Any], folder: Path) -> list[dict[str, Any]]:
    """`SAMPLES` judged rows for each test program. They share its prompt, unlike `evaluate`'s."""
    values, source = find_model(given)
    settings = EvaluateSettings.from_flat(values)
    direction, rows = settings.data.direction, []
    drawn = dataclasses.replace(settings.decoding, temperature=0.5, num_samples=SAMPLES)
    with hosting(settings) as host, Toolchains(settings.sandbox, [direction.target]) as toolchains:
        policy, kind = translator(host, source, direction)
        policy, environment = (
            dataclasses.replace(policy, decoding=drawn),
            kind(toolchains, direction),
        )
        programs = load_pairs(settings.data).split("test")
        for start in range(0, len(programs), AT_ONCE):
            if not (kept := folder / f"{start}.jsonl").exists():
                episodes = rollout(policy, environment, programs[start : start + AT_ONCE])
                write_rows(kept, list(map(environment.row, episodes)))
            rows += read_rows(kept)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="an AVATAR-TC folder")
    parser.add_argument("--folder", type=Path, default=Path("runs/avatar-verdicts"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--precision", default="bfloat16", help="float32, for a CPU without it")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    folder, data = flags.folder, write_programs(flags.data, flags.folder / "programs.jsonl")
    given = SHARED | {"data": str(data), "model": flags.model, "precision": flags.precision}

    if "learn" in flags.stages:
        steps = {"max_steps": flags.rounds * LEARNING["eval_steps"]}
        learned = run(folder / "rft", "translate", **given | LEARNING | steps)
        print(f"Step {learned['best_step']} is kept. It took {learned['minutes']:.0f} minutes.")
    if "test" in flags.stages:
        before, after = (
            run(folder / name, "translate", "evaluate", **given | {"model": model})
            for name, model in (("untuned", flags.model), ("tuned", folder / "rft"))
        )
        print(f"Untuned, greedy: {rate(before, 'pass_rate')}")
        print(f"After learning: {rate(after, 'pass_rate')}: {gain(before, after, 'lax')}.")
    if "sample" in flags.stages:
        rows = [one for one in sampled(given, folder / "samples") if one["passes_lax"] is not None]
        solved = {one["id"] for one in rows if one["passes_lax"]}
        print(f"Untuned, pass@{SAMPLES}: {len(solved)} of {len(rows) // SAMPLES}")


if __name__ == "__main__":
    main()
