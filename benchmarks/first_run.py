"""What the README's first command gains, on three seeds, against the untuned model's best prompt.

    python benchmarks/first_run.py

The untuned model tries four prompts on validation tasks: the command's own, one with the library's
reference, one with solved examples, and one with both. The best of the last three is then scored on
the test tasks, and each seed is compared with that as well as with its own "before". Finished runs
are not repeated, and a stopped one resumes. The minutes need an otherwise idle machine.
"""

import argparse
import inspect
from pathlib import Path

from commands import Results, gain, rate, run

from kcode.data.tally.library import Tally
from kcode.environments.programs import prompts
from kcode.judging.comparison import measured
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("runs/first-run"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation-tasks", type=int, default=50)
    flags, tried = parser.parse_args(), templates()

    def untuned(name: str, split: str, limit: int) -> Results:
        own = (
            f"--preset=quick --data=tally --split={split} --limit={limit} --max-prompt-tokens=2048"
        )
        folder = flags.folder / f"{split}-{name}"
        scores = run(folder, "mbpp", "evaluate", *own.split(), f"--prompt={tried[name]}")
        print(f"untuned, {name:9} on {limit} {split} tasks: {rate(scores)}", flush=True)
        return scores

    rates = {n: untuned(n, "validation", flags.validation_tasks)["pass@1"] for n in tried}
    best = max(reversed([*tried][1:]), key=rates.__getitem__)  # A tie goes to the fuller.
    for seed in range(flags.seeds):
        results = run(flags.folder / f"seed-{seed}", "mbpp", "--backend=jax", f"--seed={seed}")
        if not seed:
            fairest = untuned(best, "test", results["tasks"])
        print(
            f"seed {seed}: before {rate(results['before'])}, after {rate(results)}: "
            f"{measured(results['comparison'])}. Against {best}: {gain(fairest, results)}. "
            f"{results['minutes']:.1f} minutes.",
            flush=True,
        )


if __name__ == "__main__":
    main()
