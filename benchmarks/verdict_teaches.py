"""Whether the verdict itself teaches: solutions for a quarter of the tally tasks, tests for all.

    python benchmarks/verdict_teaches.py [--arms sft rft grpo dpo ppo] [--seeds 3] [--minutes 20]

Every arm trains SmolLM2-135M for the same time, sampling and validation included, and is taken at
its best validation step. GRPO, DPO and PPO spend the first fifth of it on the solutions, by SFT.
Each arm is paired with SFT's on the 200 test tasks. It resumes, and needs an idle machine.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import kcode
from kcode.data.tally import tally_records
from kcode.judging.comparison import by_task, compare, measured

WARM_UP = 0.2
SHARED = {"preset": "quick", "max_steps": 10**6, "max_new_tokens": 64, "limit": 200}
TUNING = {"schedule": "constant", "warmup_steps": 4, "learning_rate": 1e-3, "eval_steps": 40}
GRADIENT = {"eval_steps": 12, "rollout_tokens": 64}
ARMS: dict[str, dict[str, Any]] = {
    "sft": TUNING,
    "rft": TUNING | {"rl": "rft", "rollout_tokens": 64},
    "grpo": GRADIENT | {"rl": "grpo"},
    "dpo": TUNING | {"rl": "dpo", "rollout_tokens": 64, "learning_rate": 1e-4},
    "ppo": GRADIENT | {"rl": "ppo"},
}


def write_tasks(path: Path) -> None:
    rows = [dict(record.fields) for record in tally_records()]
    train = [row for row in rows if row["split"] == "train"]
    for row in train[len(train) // 4 :]:  # Their order is random.
        del row["code"]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def trained(folder: Path, minutes: float, **flags: Any) -> dict[str, Any]:
    """The results and rows of a run that is stopped once its starts add up to `minutes`."""
    import keras

    kept, clock = folder.with_suffix(".json"), folder.with_suffix(".seconds")

    class Deadline(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            self.start = time.monotonic() - (float(clock.read_text()) if clock.exists() else 0)

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            clock.write_text(str(seconds := time.monotonic() - self.start))
            self.model.stop_training = seconds > 60 * minutes

    if not kept.exists():
        results = kcode.train("mbpp", output_dir=folder, callbacks=[Deadline()], **SHARED, **flags)
        kept.write_text(json.dumps(results | {"rows": results.rows}))
    return json.loads(kept.read_text())


def arm(name: str, seed: int, folder: Path, minutes: float, **flags: Any) -> dict[str, Any]:
    flags |= {"data": folder / "tasks.jsonl", "seed": seed}
    if name not in ("sft", "rft"):
        trained(start := folder / f"start-{seed}", WARM_UP * minutes, **TUNING, **flags)
        flags, minutes = flags | {"model": start}, (1 - WARM_UP) * minutes
    return trained(folder / f"{name}-{seed}", minutes, **ARMS[name], **flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("runs/verdict-teaches"))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--split", default="test", help="validation, to choose settings.")
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    write_tasks(flags.folder / "tasks.jsonl")
    rates: dict[str, list[float]] = {name: [] for name in ("sft", *flags.arms)}
    for seed in range(flags.seeds):
        found = {n: arm(n, seed, flags.folder, flags.minutes, split=flags.split) for n in rates}
        for name, results in found.items():
            rates[name].append(results["pass@1"])
            comparison = compare(by_task(found["sft"]["rows"]), by_task(results["rows"]))
            gain = f" Over SFT: {measured(comparison)}." if comparison and name != "sft" else ""
            steps = f"step {results['best_step']} of {results['steps']}"
            print(f"seed {seed}, {name}: {results['pass@1']:.3f} at {steps}.{gain}", flush=True)
    for name, own in rates.items():
        print(f"{name}: {statistics.fmean(own):.3f}, the mean of {len(own)} seeds")


if __name__ == "__main__":
    main()
