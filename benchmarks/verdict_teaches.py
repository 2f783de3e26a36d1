"""Whether the verdict itself teaches: solutions for a quarter of the tally tasks, tests for all.

    python benchmarks/verdict_teaches.py [--arms rft grpo dpo ppo] [--seeds 3] [--minutes 20]

Every arm trains SmolLM2-135M for the same time, sampling and validation included, and is taken at
its best validation step. A seed's arms all begin with the same two passes over the solutions. SFT
then goes on with those, and the others with the tasks that have none. Each is paired with SFT on
the 200 test tasks. It resumes, and needs an idle machine, or a core to itself under `taskset`.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path
from typing import Any

from commands import Results, gain, run, write_rows

import kcode
from kcode.data.tally import tally_records

NEW_TOKENS = 48
SHARED = {"preset": "quick", "max_new_tokens": NEW_TOKENS, "frozen_weights": "float32"}
SHARED |= {"split": "validation", "limit": 1}
START = {"batch_size": 4, "max_steps": 80, "eval_steps": 80, "learning_rate": 1.5e-3}
SAMPLING = {"rollout_tokens": NEW_TOKENS, "rollout_temperature": 1.0, "decode_batch_size": 32}
ROUNDS = SAMPLING | {"group_size": 2, "batch_size": 4}
GRADIENT = SAMPLING | {"rl_learning_rate": 3e-4, "rl_passes": 1}
# What each arm sets, and what a step of it costs. Costs are in steps of SFT.
ARMS: dict[str, tuple[dict[str, Any], float]] = {
    "sft": ({"batch_size": 4, "learning_rate": 5e-4}, 1),
    "rft": (ROUNDS | {"rl": "rft", "learning_rate": 5e-4}, 1.1),
    "grpo": (GRADIENT | {"rl": "grpo", "group_size": 4}, 5.3),
    "dpo": (ROUNDS | {"rl": "dpo", "learning_rate": 3e-4}, 2.5),
    "ppo": (GRADIENT | {"rl": "ppo", "rollouts": 16, "kl_weight": 0.02, "gae_lambda": 1}, 11),
}
COMPILING, VALIDATING, SAMPLE = 15, 22, 0.13
BETWEEN_VALIDATIONS, SHARE_OF_SAMPLING = 200, 0.6


def write_tasks(folder: Path) -> None:
    rows = [dict(record.fields) for record in tally_records()]
    train = [row for row in rows if row["split"] == "train"]  # Their order is random.
    held_out, quarter = [row for row in rows if row["split"] != "train"], len(train) // 4
    tests = [{name: row[name] for name in row if name != "code"} for row in train[quarter:]]
    write_rows(folder / "solved.jsonl", train[:quarter] + held_out)
    write_rows(folder / "unsolved.jsonl", tests + held_out)


def trained(folder: Path, seconds: float, **flags: Any) -> Results:
    """A run that is stopped once its starts have trained for so long."""
    import keras

    kept, clock, ends = folder.with_suffix(".json"), folder.with_suffix(".seconds"), []

    class Deadline(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            self.start = time.monotonic() - (float(clock.read_text()) if clock.exists() else 0)

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            ends.append(time.monotonic() - self.start)
            clock.write_text(str(ends[-1]))
            self.model.stop_training = ends[-1] > seconds

    if not kept.exists():
        results = kcode.train("mbpp", output_dir=folder, callbacks=[Deadline()], **SHARED, **flags)
        more = {"seconds": float(clock.read_text())}
        steps = [b - a for a, b in itertools.pairwise(ends)] or [more["seconds"] / results["steps"]]
        kept.write_text(json.dumps(results | more | {"step_seconds": statistics.median(steps)}))
    return json.loads(kept.read_text())


def sized(name: str, cost: float) -> dict[str, Any]:
    """Flags under which an arm has that cost, so that its schedule ends with its time."""
    flags, step = ARMS[name]
    epochs = max(1, round(cost / BETWEEN_VALIDATIONS))
    left = (cost - COMPILING + VALIDATING) / epochs - VALIDATING
    if name in ("rft", "dpo"):
        flags = flags | {"rollouts": max(2, round(left * SHARE_OF_SAMPLING / SAMPLE))}
        left *= 1 - SHARE_OF_SAMPLING
    steps = max(1, round(left / step))
    return flags | {"eval_steps": steps, "max_steps": epochs * steps}


def arm(name: str, seed: int, flags: argparse.Namespace) -> Results:
    """Trains without a look at the test tasks, after the start that a seed's arms share."""
    folder, seconds = flags.folder, 60 * flags.minutes
    own = {"seed": seed, "data": folder / "solved.jsonl", "precision": flags.precision}
    first = {"model": flags.model, "validation_limit": 1}
    start = trained(folder / f"start-{seed}", seconds, **START, **own | first)
    seconds -= start["seconds"]
    own |= {"model": start["model"], "validation_limit": flags.limit}
    own |= {} if name == "sft" else {"data": folder / "unsolved.jsonl"}
    size = sized(name, seconds / start["step_seconds"])
    results = trained(folder / f"{name}-{seed}", seconds, **size, **own)
    minutes = (start["seconds"] + results["seconds"]) / 60
    best = f"step {results['best_step']} of {results['steps']}"
    print(f"seed {seed}, {name}: {best} is kept, after {minutes:.1f} minutes.", flush=True)
    return results


def scored(name: str, seed: int, flags: argparse.Namespace) -> Results:
    given = {"model": arm(name, seed, flags)["model"], "data": flags.folder / "solved.jsonl"}
    given |= {"split": flags.split, "limit": flags.limit, "precision": flags.precision}
    folder = flags.folder / f"{flags.split}-{name}-{seed}"
    return run(folder, "mbpp", "evaluate", max_new_tokens=NEW_TOKENS, **given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("runs/verdict-teaches"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precision", default="bfloat16", help="float32, for a CPU without it")
    parser.add_argument("--arms", nargs="*", choices=[*ARMS][1:], default=[*ARMS][1:])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--split", default="test", help="validation, to choose settings")
    parser.add_argument("--limit", type=int, default=200)
    flags = parser.parse_args()
    write_tasks(flags.folder)
    pooled = {}
    for name in "sft", *flags.arms:
        seeds = [scored(name, seed, flags) for seed in range(flags.seeds)]
        pooled[name] = {"rows": [row for one in seeds for row in one["rows"]]}
        rates = [one["pass@1"] for one in seeds]
        each = ", ".join(f"{rate:.3f}" for rate in rates)
        print(f"{name}: {statistics.fmean(rates):.3f}, the mean of {each}.")
        if name != "sft":
            print(f"  Over SFT: {gain(pooled['sft'], pooled[name])}.", flush=True)


if __name__ == "__main__":
    main()
