"""What SmolLM2-135M reaches on MBPP's 500 test tasks by rejection sampling from a teacher.

    python benchmarks/mbpp_teacher.py --mbpp mbpp.jsonl --humaneval HumanEval.jsonl.gz

The teacher writes programs for MBPP's training tasks, whose own solutions are left out, and the
practice tasks come with theirs. Beside that stand MBPP's solutions alone, and those with the
practice tasks'. Every arm is taken at its best step on MBPP's 90 validation tasks. With
`--split validation`, no test task is scored. It resumes, and takes some hours on 2 cores.
"""

import argparse
from pathlib import Path

from commands import gain, rate, read_rows, run, write_rows

from kcode.data.starter import PRACTICE
from kcode.judging.comparison import measured

SPLITS = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}
BATCH, VALIDATIONS, SAMPLES = 8, 4, 4


def with_practice(mbpp: Path, path: Path, keeps_solutions: bool) -> Path:
    """MBPP's official splits, with every practice task among the training ones."""
    tasks = [
        row | {"split": split}
        for split, ids in SPLITS.items()
        for row in read_rows(mbpp)
        if row["task_id"] in ids
    ]
    for row in tasks:
        if row["split"] == "train" and not keeps_solutions:
            del row["code"]
    return write_rows(path, tasks + [row | {"split": "train"} for row in read_rows(PRACTICE)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mbpp", type=Path, required=True)
    parser.add_argument("--humaneval", type=Path, required=True)
    parser.add_argument("--folder", type=Path, default=Path("runs/mbpp-teacher"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--teacher", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--steps", type=int, default=600, help="with the practice tasks")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=500)
    flags = parser.parse_args()
    folder, scoring = flags.folder, [f"--limit={flags.limit}", "--max-new-tokens=128"]
    on_mbpp = *scoring, f"--split={flags.split}"

    def trained(name: str, data: Path, steps: int, *more: str) -> dict:
        words = ["mbpp", "--preset=quick", f"--model={flags.model}", f"--data={data}", *on_mbpp]
        words += [f"--batch-size={BATCH}", f"--max-steps={steps}"]
        results = run(folder / name, *words, f"--eval-steps={steps // VALIDATIONS}", *more)
        print(
            f"{name}: {rate(results['before'])}, then {rate(results)}: "
            f"{measured(results['comparison'])}. {results['minutes']:.0f} minutes.",
            flush=True,
        )
        return results

    alone = trained("references", flags.mbpp, flags.steps // VALIDATIONS)
    data = with_practice(flags.mbpp, folder / "solved.jsonl", keeps_solutions=True)
    print("  Over the references:", gain(alone, more := trained("practice", data, flags.steps)))
    sampling = ["--rl=rft", f"--teacher={flags.teacher}", "--rollout-temperature=0.5"]
    sampling += [f"--rollouts={len(SPLITS['train']) * SAMPLES // VALIDATIONS}", "--group-size=1"]
    data = with_practice(flags.mbpp, folder / "unsolved.jsonl", keeps_solutions=False)
    taught = trained("teacher", data, flags.steps, *sampling, "--rollout-tokens=128")
    print("  Over the references:", gain(alone, taught))
    print("  Over those with the practice tasks:", gain(more, taught))

    tuned, drawn = f"--model={folder / 'teacher'}", ("--num-samples=16", "--temperature=0.6")
    selected = run(folder / "selection", "mbpp", "evaluate", tuned, *on_mbpp, *drawn)
    print("Selected among 16 samples:", rate(selected, "selected_pass_rate"), flush=True)
    before, after = (
        run(folder / name, "mbpp", "evaluate", model, f"--data={flags.humaneval}", *scoring)
        for name, model in (("humaneval-before", f"--model={flags.model}"), ("humaneval", tuned))
    )
    print(f"HumanEval: {rate(before)}, then {rate(after)}: {gain(before, after)}.")


if __name__ == "__main__":
    main()
