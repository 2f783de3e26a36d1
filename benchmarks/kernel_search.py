"""Search toward real kernels that were never trained on, beside the corpus and undirected sampling.

    python benchmarks/kernel_search.py RUN --output-dir RESULTS --space grewe [flags of `search`]

Targets that a training kernel meets exactly are dropped, as in the paper. Undirected sampling
draws from the empty prompt, unguarded, as many kernels as a search may have candidates.
"""

import argparse
import contextlib
import json
import sqlite3
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from kcode.metrics.features import distance, proximity
from kcode.tasks.kernel_synthesis.sources import STARTER
from kcode.tasks.kernel_synthesis.stores import digest


def kcode(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "kcode", "kernel_synthesis", *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command))


def suite(flags: argparse.Namespace) -> Path:
    """The split's kernels, less the starter's. They are named by digest, and so shuffled."""
    (folder := Path(flags.output_dir, flags.split)).mkdir(parents=True, exist_ok=True)
    query = "SELECT name, text FROM members WHERE split = ?"
    with contextlib.closing(sqlite3.connect(f"{flags.run}/corpus.sqlite")) as database:
        for name, text in database.execute(query, [flags.split]):
            if not (STARTER / name.partition(":")[0]).exists():
                (folder / f"{digest(text)[:12]}.cl").write_text(text)
    return folder


def sampled(flags: argparse.Namespace, count: int) -> list[dict[str, float]]:
    """The features of those that compile. Another search with that budget uses them again."""
    folder = f"{flags.output_dir}/undirected-{count}-{'grewe' if flags.space == 'grewe' else 'ir'}"
    query = "SELECT features FROM samples WHERE error = ''"
    with contextlib.suppress(sqlite3.OperationalError):
        database = sqlite3.connect(f"{folder}/samples.sqlite")
        if database.execute("SELECT * FROM summaries").fetchone():
            return [json.loads(row)[flags.space] for (row,) in database.execute(query)]
    where = f"--model={flags.run}", f"--output-dir={folder}"
    kcode("sample", *where, f"--count={count}", f"--spaces={flags.space}", "--no-guard")
    return sampled(flags, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("run")
    parser.add_argument("--output-dir", required=True)
    parser.add_argument("--space", default="grewe")
    parser.add_argument("--split", default="test")
    flags, others = parser.parse_known_args()
    chosen = (
        f"--output-dir={flags.output_dir}",
        f"--space={flags.space}",
        f"--target={suite(flags)}",
    )
    found = kcode("search", f"--model={flags.run}", "--skip-known", *chosen, *others)
    targets = found["targets"]
    budget = max(row["candidates"] for row in targets)
    pool = sampled(flags, budget)
    columns = {
        "search": [row["proximity"] or 0 for row in targets],
        "nearest corpus kernel": [row["corpus_proximity"] for row in targets],
        "undirected sampling": [
            proximity(min(distance(one, row["target"]) for one in pool), row["target"])
            for row in targets
        ],
    }
    rate = statistics.fmean(row["compile_rate"] for row in targets)
    print(f"{len(targets)} targets in {flags.space} ({found['version']}), {budget:,} candidates")
    print(f"for each at most, of which {rate:.0%} compiled. Mean proximity:")
    for name, values in columns.items():
        pairs = list(zip(columns["search"], values, strict=True))
        wins, losses = sum(a > b for a, b in pairs), sum(a < b for a, b in pairs)
        beside = f"; search is nearer on {wins} and farther on {losses}" * (name != "search")
        print(f"  {name:22}{statistics.fmean(values):.3f}, {values.count(1)} exact{beside}")


if __name__ == "__main__":
    main()
