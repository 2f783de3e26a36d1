"""Whether tuning the search encoder pays on a repository's held-out files.

    python benchmarks/search_tuning.py path/to/networkx path/to/sklearn --output-dir runs/tuning

Each setting is a run, scored on the validation files. The best is then scored once on the test
files, beside the untuned encoder and its blend with BM25. Run it again to resume.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import kcode
from kcode.tasks.code_search.payoff import payoff_lines
from kcode.tasks.code_search.ranker import BM25_WEIGHT

GAIN, CHANCE = 0.03, 0.01
# A large test split, as a gain of 0.03 is lost in the noise of a few hundred queries.
FIXED = {"test_fraction": 0.3, "validation_fraction": 0.1, "batch_size": 32, "query_noise": 0}
FIXED |= {"ranker": "hybrid", "bm25_weight": BM25_WEIGHT}


def scored(data: Path, folder: Path, rate: float, epochs: int, split: str) -> dict[str, Any]:
    """A run's results, which are kept. A finished run is only scored on another split."""
    run = folder / f"rate-{rate}-epochs-{epochs}"
    if not (kept := folder / f"{run.name}-{split}.json").exists():
        flags = FIXED | {"learning_rate": rate, "epochs": epochs, "split": split}
        results = kcode.train("code_search", data=data, output_dir=run, **flags)
        (partial := kept.with_suffix(".partial")).write_text(json.dumps(dict(results)))
        partial.replace(kept)
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repositories", type=Path, nargs="+")
    parser.add_argument("--output-dir", type=Path, required=True)
    parser.add_argument("--rates", type=float, nargs="+", default=[5e-5, 1e-4])
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 3])
    flags = parser.parse_args()
    for data in flags.repositories:
        folder = flags.output_dir / data.resolve().name
        best, *others = grid = list(itertools.product(flags.rates, flags.epochs))
        if others:
            best = max(grid, key=lambda one: scored(data, folder, *one, "validation")["mrr"])
        results = scored(data, folder, *best, "test")
        print(f"{folder.name}, at a rate of {best[0]} for {best[1]} epochs:", end=" ")
        print("MRR {mrr:.3f} on {queries} queries among {pool} functions.".format(**results))
        print(*payoff_lines(results["tuning"]), sep="\n")
        rival = max((results["tuning"][name] for name in ("untuned", "blend")), key=_mrr)
        is_met = rival["difference"] >= GAIN and rival["p_value"] < CHANCE
        print(f"A gain of {GAIN} at p < {CHANCE}: {'met' if is_met else 'not met'}.", flush=True)


def _mrr(rival: dict[str, Any]) -> float:
    return rival["mrr"]


if __name__ == "__main__":
    main()
