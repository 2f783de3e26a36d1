"""What SmolLM2-135M reaches on MBPP's 500 test tasks by rejection sampling from a teacher.

    python benchmarks/mbpp_teacher.py --mbpp mbpp.jsonl --humaneval HumanEval.jsonl.gz

`references` learns the solutions of MBPP's training tasks, and `practice` those of the practice
tasks too. `teacher` learns a larger model's verified programs for MBPP's training tasks instead,
and `both` learns those after `practice`. Each is taken at its best step on the 90 validation tasks.
Only the other stages score test tasks, the last two for whichever taught arm validates best.
It resumes.
"""

import argparse
from pathlib import Path
from typing import Any

from commands import Results, gain, rate, read_rows, run, write_rows

from kcode.data.starter import PRACTICE
from kcode.training.validation import HIGHEST_PASS_RATE

SPLITS = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}
ARMS = "references", "practice", "teacher", "both"
STAGES = *ARMS, "test", "selection", "humaneval"
TUNING = {"preset": "quick", "batch_size": 8, "split": "validation", "limit": 1}
SAMPLING = {"rl": "rft", "group_size": 3, "rollouts": 3 * len(SPLITS["train"])}
SAMPLING |= {"rollout_temperature": 0.5, "rollout_tokens": 128}


def write_tasks(mbpp: Path, folder: Path) -> tuple[Path, Path]:
    """MBPP's official splits with the practice tasks, and without its training tasks' solutions."""
    rows = read_rows(mbpp)
    tasks = [r | {"split": s} for s, ids in SPLITS.items() for r in rows if r["task_id"] in ids]
    practice = [row | {"split": "train"} for row in read_rows(PRACTICE)]
    bare = [
        {k: v for k, v in row.items() if (k, row["split"]) != ("code", "train")} for row in tasks
    ]
    solved = write_rows(folder / "solved.jsonl", tasks + practice)
    return solved, write_rows(folder / "unsolved.jsonl", bare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mbpp", type=Path, required=True)
    parser.add_argument("--humaneval", type=Path, required=True)
    parser.add_argument("--folder", type=Path, default=Path("runs/mbpp-teacher"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--teacher", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--precision", default="bfloat16", help="float32, for a CPU without it")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    flags = parser.parse_args()
    folder, shared = flags.folder, {"precision": flags.precision, "max_new_tokens": 128}
    solved, unsolved = write_tasks(flags.mbpp, folder)
    taught = SAMPLING | {"data": unsolved, "teacher": flags.teacher}
    taught |= {"max_steps": 72, "eval_steps": 72}
    arms = {
        "references": {"data": flags.mbpp, "max_steps": 96, "eval_steps": 32},
        "practice": {"data": solved, "max_steps": 600, "eval_steps": 150},
        "teacher": taught,
        "both": taught | {"model": folder / "practice"},
    }
    for name in filter(flags.stages.__contains__, ARMS):
        given = {"model": flags.model, "frozen_weights": "float32"} | shared | TUNING | arms[name]
        results = run(folder / name, "mbpp", **given)
        passed, minutes = results["validation_pass_rate"], results["minutes"]
        print(f"{name}: {passed:.3f} on validation, in {minutes:.0f} minutes.", flush=True)

    def scored(name: str, stage: str, **more: Any) -> Results:
        model = flags.model if name == "untuned" else folder / name
        given = {"model": model, "data": flags.mbpp} | shared | more
        return run(folder / f"{stage}-{name}", "mbpp", "evaluate", **given)

    done = {name: run(folder / name) for name in ARMS if (folder / f"{name}.json").exists()}
    rates = {name: HIGHEST_PASS_RATE.key(done[name]) for name in ARMS[2:] if name in done}
    best = max(rates, key=rates.__getitem__, default="both")
    if "test" in flags.stages:
        found = {"untuned": scored("untuned", "test")}
        print("untuned:", rate(found["untuned"]))
        for name in done:
            results = scored(name, "test")
            print(f"{name}: {rate(results)}", flush=True)
            for other, theirs in found.items():
                print(f"  Over {other}: {gain(theirs, results)}.")
            found[name] = results
    if "selection" in flags.stages:
        results = scored(best, "selection", num_samples=16, temperature=0.6, decode_batch_size=64)
        print(f"{best}, selected among 16:", rate(results, "selected_pass_rate"), flush=True)
    if "humaneval" in flags.stages:
        before, after = (
            scored(one, "humaneval", data=flags.humaneval, split="all") for one in ("untuned", best)
        )
        print(f"HumanEval: {rate(before)}, then {rate(after)}: {gain(before, after)}.")


if __name__ == "__main__":
    main()
