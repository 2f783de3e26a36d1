"""What the long demonstrations share: commands that run once, and their paired comparison."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from kcode.config.settings import flag
from kcode.judging.comparison import by_task, compare, measured

Results = dict[str, Any]


def run(folder: Path, *words: str, **flags: Any) -> Results:
    """A command's results, with its `rows`, and the `minutes` of all of its starts.

    One that has finished is not run again.
    """
    kept, clock = folder.with_suffix(".json"), folder.with_suffix(".seconds")
    if not kept.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        start = time.monotonic() - (float(clock.read_text()) if clock.exists() else 0)
        words += tuple(f"{flag(name)}={value}" for name, value in flags.items())
        command = [sys.executable, "-m", "kcode", *words, f"--output-dir={folder}", "--json"]
        try:
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        finally:
            clock.write_text(str(seconds := time.monotonic() - start))
        rows = read_rows(max(folder.glob("**/samples.jsonl")))
        kept.write_text(json.dumps(json.loads(output) | {"minutes": seconds / 60, "rows": rows}))
    return json.loads(kept.read_text())


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rate(scores: Results, name: str = "pass@1") -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(scores[name], *scores[f"{name}_interval"])


def gain(before: Results, after: Results, match: str = "strict") -> str:
    comparison = compare(by_task(before["rows"]), by_task(after["rows"]), match)
    assert comparison
    return measured(comparison)
