"""How many sampled kernels compile and are novel, what one costs, and how near a search comes.

    apt-get download darktable && dpkg-deb -x darktable_*.deb DT
    python benchmarks/kernel_results.py --data CLGEN --darktable DT/usr/share/darktable/kernels

It trains `quick` with `--directed=grewe`, and samples with the guard and without it.
Then it searches toward held-out kernels and darktable's, from the empty prompt and from the corpus.
Other flags are `train`'s. It resumes, and exits with 1 if a figure is short of its aim.
"""

import argparse
import json
import resource
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import kernel_search
from kernel_search import kcode

from kcode.metrics.paired import paired

TRAINING = "--preset=quick", "--directed=grewe", "--count=8"
PLAIN_SEARCH = "--no-guard", "--recombinations=0"
MINUTES, CANDIDATES = 60, 768


def once(path: Path, *words: object) -> dict[str, Any]:
    """A command's result, with the `minutes` and `cpu_seconds` of all of its starts."""
    clock, command = path.with_suffix(".clock"), [*map(str, words)]
    if not path.exists():
        before, began = json.loads(clock.read_text()) if clock.exists() else [0, 0], clocks()
        try:
            result = kcode(*words)
        finally:
            spent = [
                was + now - then for was, now, then in zip(before, clocks(), began, strict=True)
            ]
            clock.write_text(json.dumps(spent))
        result |= {"minutes": spent[0] / 60, "cpu_seconds": spent[1], "command": command}
        path.write_text(json.dumps(result))
    if (result := json.loads(path.read_text()))["command"] != command:
        sys.exit(f"{path} is of `{' '.join(result['command'])}`; use another --output-dir.")
    return result


def clocks() -> tuple[float, float]:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic(), used.ru_utime + used.ru_stime


def sampling(run: Path, folder: Path, count: int, temperature: float) -> dict[str, bool]:
    found = {}
    arms = {
        "guarded": [f"--temperature={temperature}"],
        "plain": ["--temperature=0.7", "--no-guard"],
    }
    for name, flags in arms.items():
        words = "sample", f"--model={run}", f"--output-dir={folder / name}", f"--count={count}"
        found[name] = one = once(folder / f"{name}-{count}{flags[0]}.json", *words, *flags)
        print(
            f"{name} ({' '.join(flags)}): {one['compile_rate']:.1%} of {count:,} compile, "
            f"{one['novel']} are novel ({one['novel_to_corpus']} against the corpus alone), with a "
            f"median of {one['novel_median_tokens']:g} tokens, and {one['novel_with_warning']} "
            "of them have a warning. A novel kernel costs "
            f"{count / max(1, one['novel']):.2f} samples, and "
            f"{one['cpu_seconds'] / max(1, one['novel']):.3f} CPU-seconds, start included."
        )
    own = found["guarded"]
    return {
        "90% compile": own["compile_rate"] >= 0.9,
        "50% are novel": own["novel"] >= count / 2,
        "a median of 60 tokens": own["novel_median_tokens"] >= 60,
    }


def searching(
    run: Path, folder: Path, name: str, limit: int, *flags: str
) -> tuple[list[float], int]:
    """Each target's proximity, and how many were met exactly."""
    words = "search", f"--model={run}", f"--output-dir={folder / name}", "--skip-known", *flags
    found = once(folder / f"{name}-{limit}.json", *words, f"--limit={limit}")
    rows = found["targets"]
    assert max(row["candidates"] for row in rows) <= CANDIDATES
    print(
        f"{name}: mean proximity {found['mean_proximity']:.3f}, {found['exact']} of {len(rows)} "
        f"exact, after {statistics.fmean(row['candidates'] for row in rows):.0f} candidates on "
        f"average and {found['cpu_seconds']:.0f} CPU-seconds in all. The nearest training kernels "
        f"have {found['mean_corpus_proximity']:.3f}, and "
        f"{len({str(row['target']) for row in rows})} of the targets are distinct."
    )
    return [row["proximity"] or 0 for row in rows], found["exact"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--data", help="CLgen's corpora.")
    parser.add_argument("--run", type=Path, help="A trained run, in place of --data.")
    parser.add_argument("--darktable", type=Path, required=True, help="Its folder of kernels.")
    parser.add_argument("--output-dir", type=Path, default=Path("runs/kernel-results"))
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=1000, help="Samples.")
    parser.add_argument("--temperature", type=float, default=0.7, help="Of the guarded ones.")
    parser.add_argument("--targets", type=int, default=24, help="The most of each kind.")
    parser.add_argument("--plain-search", action="store_true", help="Unguarded refills too.")
    flags, others = parser.parse_known_args()
    if bool(flags.data) == bool(flags.run) or (flags.run and others):
        parser.error("give --data with any flags of `train`, or else --run")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its time is counted.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    (folder := flags.output_dir).mkdir(parents=True, exist_ok=True)
    aims = {}
    if flags.data:
        flags.run, data = folder / "run", (f"--data={flags.data}", "--data=starter")
        words = "train", *TRAINING, *data, *others, f"--output-dir={flags.run}"
        trained = once(folder / "run.json", *words)
        print(
            f"Training: {trained['minutes']:.1f} minutes, {trained['cpu_seconds']:.0f} CPU-seconds."
        )
        aims["an hour of training"] = trained["minutes"] <= MINUTES
    aims |= sampling(flags.run, folder, flags.count, flags.temperature)

    # darktable's are spread evenly over its files, which are read in place.
    listed = once(folder / "darktable.json", "features", flags.darktable)["kernels"]
    spread = listed[:: max(1, len(listed) // (flags.targets + flags.targets // 4))]
    (table := folder / "darktable-targets.json").write_text(json.dumps({"kernels": spread}))
    for kind, target in ("held-out", kernel_search.suite(flags)), ("darktable", table):
        for start, least in ("prompt", 0.85), ("nearest", 0.95):
            chosen = f"--target={target}", f"--start={start}"
            found, exact = searching(
                flags.run, folder, f"{kind}-from-{start}", flags.targets, *chosen
            )
            if kind == "held-out":
                aims[f"{least} from {start}"] = statistics.fmean(found) >= least
            if (kind, start) == ("held-out", "nearest"):
                aims["half exact from nearest"] = 2 * exact >= len(found)
            if kind == "held-out" and flags.plain_search:
                name = f"{kind}-from-{start}-plain"
                plain, _ = searching(flags.run, folder, name, flags.targets, *chosen, *PLAIN_SEARCH)
                gain = paired(*([[max(0, one)] for one in side] for side in (plain, found)))
                print(
                    "  Gain: {:+.3f} ({:+.3f} to {:+.3f}).".format(gain.difference, *gain.interval)
                )
    if missed := [aim for aim, is_met in aims.items() if not is_met]:
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
