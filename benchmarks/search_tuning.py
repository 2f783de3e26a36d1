"""Whether tuning the search encoder, at its defaults, pays on a repository's held-out files.

    python benchmarks/search_tuning.py path/to/networkx path/to/sklearn --output-dir runs/tuning

The tuned model is paired with its untuned self, with their blend with BM25, and with the larger
untuned encoder that `index` defaults to. Run it again to resume.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import kcode
from kcode.judging.comparison import by_task, compare, measured
from kcode.tasks.code_search.payoff import payoff_lines
from kcode.tasks.code_search.presets import DEFAULT_ENCODER

GAIN, CHANCE = 0.03, 0.01
# A large test split, as a gain of 0.03 is lost in the noise of a few hundred queries.
FRACTIONS = {"test_fraction": 0.3, "validation_fraction": 0.1}


def scored(verb: str, folder: Path, **flags: Any) -> dict[str, Any]:
    """A command's results and its queries' ranks, which are kept."""
    if not (kept := folder.with_name(f"{folder.name}-{flags['split']}.json")).exists():
        results = kcode.run(f"code_search {verb}", output_dir=folder, **FRACTIONS, **flags)
        text = json.dumps({**results, "rows": results.rows})
        (partial := kept.with_suffix(".partial")).write_text(text)
        partial.replace(kept)
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repositories", type=Path, nargs="+")
    parser.add_argument("--output-dir", type=Path, required=True)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    flags = parser.parse_args()
    for data in flags.repositories:
        name, common = data.resolve().name, {"data": data, "split": flags.split}
        tuned = scored("train", flags.output_dir / name, **common)
        print(name, "has MRR {mrr:.3f} on {queries} queries, in pools of {pool}.".format(**tuned))
        print(*payoff_lines(tuned["tuning"]), sep="\n")
        rival = max(tuned["tuning"]["untuned"], tuned["tuning"]["blend"], key=lambda r: r["mrr"])
        is_met = rival["difference"] >= GAIN and rival["p_value"] < CHANCE
        print(f"A gain of {GAIN} at p < {CHANCE}: {'met' if is_met else 'not met'}.", flush=True)
        folder = flags.output_dir / f"{name}-untuned"
        large = scored("evaluate", folder, model=DEFAULT_ENCODER, **common)
        comparison = compare(by_task(large["rows"]), by_task(tuned["rows"])) or {}
        print(f"Against {DEFAULT_ENCODER} ({large['mrr']:.3f}): {measured(comparison)}.")


if __name__ == "__main__":
    main()
