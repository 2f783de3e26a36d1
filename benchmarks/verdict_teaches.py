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

from commands import Results, gain, write_rows

import kcode
from kcode.data.tally import tally_records

SHARED = {"preset": "quick", "max_new_tokens": 48}
START = {"batch_size": 4, "max_steps": 80, "eval_steps": 80, "learning_rate": 1.5e-3}
SAMPLING = {"rollout_temperature": 1.0, "group_size": 2, "batch_size": 4}
# What each arm sets, and what a step of it costs. Costs are in steps of SFT.
ARMS: dict[str, tuple[dict[str, Any], float]] = {
    "sft": ({"batch_size": 4, "learning_rate": 5e-4}, 1),
    "rft": (SAMPLING | {"rl": "rft", "learning_rate": 5e-4}, 1.1),
    "grpo": ({"rl": "grpo", "rl_learning_rate": 3e-4}, 5.5),
    "dpo": (SAMPLING | {"rl": "dpo", "learning_rate": 3e-4}, 2.5),
    "ppo": ({"rl": "ppo", "rollouts": 16, "rl_passes": 1, "kl_weight": 0.02, "gae_lambda": 1}, 11),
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
        more = {"rows": results.rows, "seconds": float(clock.read_text())}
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


def arms(seed: int, flags: argparse.Namespace) -> dict[str, Results]:
    folder, seconds = flags.folder, 60 * flags.minutes
    own = {"seed": seed, "split": flags.split, "data": folder / "solved.jsonl"}
    unscored = {"split": "validation", "limit": 1, "validation_limit": 1, "model": flags.model}
    start = trained(folder / f"start-{seed}", seconds, **START, **own | unscored)
    seconds -= start["seconds"]
    found = {}
    for name in "sft", *flags.arms:
        own |= {"model": start["model"], "limit": flags.limit, "validation_limit": flags.limit}
        own["data"] = folder / ("solved.jsonl" if name == "sft" else "unsolved.jsonl")
        size = sized(name, seconds / start["step_seconds"])
        found[name] = results = trained(folder / f"{name}-{seed}", seconds, **size, **own)
        print(
            f"seed {seed}, {name}: {results['before']['pass@1']:.3f}, then {results['pass@1']:.3f} "
            f"at step {results['best_step']} of {results['steps']}, in "
            f"{(start['seconds'] + results['seconds']) / 60:.1f} minutes."
            + f" Over SFT: {gain(found['sft'], results)}."
            * (name != "sft"),
            flush=True,
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("runs/verdict-teaches"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--arms", nargs="*", choices=[*ARMS][1:], default=[*ARMS][1:])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--split", default="test", help="validation, to choose settings")
    parser.add_argument("--limit", type=int, default=200)
    flags = parser.parse_args()
    write_tasks(flags.folder)
    seeds = [arms(seed, flags) for seed in range(flags.seeds)]
    pooled = {name: {"rows": [r for one in seeds for r in one[name]["rows"]]} for name in seeds[0]}
    for name, rows in pooled.items():
        mean = statistics.fmean(one[name]["pass@1"] for one in seeds)
        over = f" Over SFT: {gain(pooled['sft'], rows)}." * (name != "sft")
        print(f"{name}: {mean:.3f}, the mean of {len(seeds)} seeds.{over}")


if __name__ == "__main__":
    main()
