"""What the README's first command gains, on three seeds, against the untuned model's best prompt.

    python benchmarks/first_run.py

The untuned model tries four prompts on validation tasks: the command's own, one with the library's
reference, one with solved examples, and one with both. The best of the last three is then scored on
the test tasks, and each seed is compared with that as well as with its own "before". Finished runs
are not repeated, and a stopped one resumes. The minutes need an otherwise idle machine.
"""

import argparse
import inspect
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from kcode.data.tally.library import Tally
from kcode.environments.programs import prompts
from kcode.judging.comparison import by_task, compare
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

RECIPE = Path(__file__).parents[1] / "recipes/mbpp.py"
EXAMPLES = 4


def templates() -> dict[str, str]:
    form = prompts.NAMED["signature"]
    reference = "# Tally(values) is defined. Chain its methods, and end with one from items() on.\n"
    for name, method in vars(Tally).items():
        if not name.startswith("_"):
            argument = "n" * ("n" in inspect.signature(method).parameters)
            reference += f"# .{name}({argument}): {method.__doc__}\n"
    reference += "# For example: Tally(values).above(4).total()\n\n"
    solved = load_tasks(DataSettings(data="tally"), quiet=True).split("train")[:EXAMPLES]
    examples = "".join(f"{prompts.training_prompt(form, task)}{task.code}\n" for task in solved)
    starts = {"plain": "", "reference": reference, "examples": examples}
    starts["both"] = reference + examples
    return {name: start + form.template for name, start in starts.items()}


def run(folder: Path, *flags: str) -> dict[str, Any]:
    """A command's results, with its `minutes`. Those are unknown if it had to resume."""
    if not (kept := folder.with_suffix(".json")).exists():
        start, is_new = time.monotonic(), not folder.exists()
        command = [sys.executable, str(RECIPE), *flags, f"--output-dir={folder}", "--json"]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        minutes = (time.monotonic() - start) / 60 if is_new else float("nan")
        kept.write_text(json.dumps(json.loads(output) | {"minutes": minutes}))
    return json.loads(kept.read_text())


def samples(folder: Path) -> list[dict[str, Any]]:
    path = max(folder.glob("**/samples.jsonl"))
    return [json.loads(line) for line in path.read_text().splitlines()]


def rate(scores: dict[str, Any]) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(scores["pass@1"], *scores["pass@1_interval"])


def gain(comparison: dict[str, Any] | None) -> str:
    assert comparison
    fixed, broken = len(comparison["fixed"]), len(comparison["broken"])
    return f"{(fixed - broken) / comparison['tasks']:+.2f}, p = {comparison['p_value']:.1g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("runs/first-run"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation-tasks", type=int, default=50)
    flags, tried = parser.parse_args(), templates()

    def untuned(name: str, split: str, limit: int) -> dict[str, Any]:
        own = (
            f"--preset=quick --data=tally --split={split} --limit={limit} --max-prompt-tokens=2048"
        )
        folder = flags.folder / f"{split}-{name}"
        scores = run(folder, "evaluate", *own.split(), f"--prompt={tried[name]}")
        print(f"untuned, {name:9} on {limit} {split} tasks: {rate(scores)}", flush=True)
        return scores

    rates = {n: untuned(n, "validation", flags.validation_tasks)["pass@1"] for n in tried}
    best = max(reversed([*tried][1:]), key=rates.__getitem__)  # A tie goes to the fuller.
    for seed in range(flags.seeds):
        results = run(folder := flags.folder / f"seed-{seed}", "--backend=jax", f"--seed={seed}")
        if not seed:
            untuned(best, "test", results["tasks"])
        pair = (by_task(samples(each)) for each in (flags.folder / f"test-{best}", folder))
        print(
            f"seed {seed}: before {rate(results['before'])}, after {rate(results)}: "
            f"{gain(results['comparison'])}. Against {best}: {gain(compare(*pair, 'strict'))}. "
            f"{results['minutes']:.1f} minutes.",
            flush=True,
        )


if __name__ == "__main__":
    main()
