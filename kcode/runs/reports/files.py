"""Reads run folders for their reports, and ends a run by writing its own. Imports no JAX."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from kcode.errors import InputError
from kcode.runs import storage
from kcode.runs.folder import SCORED_TASKS, RunFolder, read_config
from kcode.runs.reports.card import model_card
from kcode.runs.reports.run import Run

logger = logging.getLogger(__name__)


def finish(
    run: RunFolder,
    results: Mapping[str, Any],
    samples: Iterable[Any] | None = None,
    tasks: Sequence[Any] = (),
) -> None:
    """Writes what was scored, `results.json`, `report.html` and the exports' model cards."""
    if tasks:
        run.write_jsonl(SCORED_TASKS, tasks)
    if samples is not None:
        run.write_jsonl("samples.jsonl", samples)
    run.write_results(results)
    if run.writer:
        from kcode.runs.reports.page import page  # Matplotlib is slow to import.

        finished = read_run(str(run.path))
        run.write_page("report.html", page([finished]))
        for name in {"model", "adapter"}.intersection(storage.names(run.path)):
            run.write_page(f"{name}/README.md", model_card(finished, name == "adapter"))
        logger.info("The report is in %s.", run.path / "report.html")


def read_run(path: str) -> Run:
    """A run, which may be going on, or an `evaluations/N`: the last, of a folder with no run."""
    folder = storage.as_path(path)
    with storage.reporting(f"read {folder}"):
        config = read_config(path) if folder.is_dir() else None
        results = _objects(folder / "results.json") if folder.is_dir() else []
        if not config and not results:
            parent = folder / "evaluations"
            for number in sorted(filter(str.isdecimal, storage.names(parent)), key=int)[::-1]:
                if (parent / number / "results.json").exists():
                    return read_run(str(parent / number))
            raise InputError(f"{path} holds no run; give the --output-dir of one.")
        metrics, samples = (_objects(folder / name) for name in ("metrics.jsonl", "samples.jsonl"))
        run = Run(path, config or {}, results[0] if results else {}, metrics, samples)
        return run._replace(tasks=_objects(folder / SCORED_TASKS), baseline=_baseline(folder, run))


def _baseline(folder: epath.Path, run: Run) -> list[dict[str, Any]]:
    """Its samples, unless a start with other settings has scored it again since the results."""
    before = run.results.get("before") or {}
    for stored in _objects(folder / "baseline.json"):
        if all(before.get(name) == value for name, value in stored.get("scores", {}).items()):
            return stored.get("samples") or []
    return []


def _objects(file: epath.Path) -> list[dict[str, Any]]:
    if not (content := storage.read(file)):
        return []
    parts = content.split(b"\n") if file.suffix == ".jsonl" else [content]
    if file.name == "metrics.jsonl":
        parts.pop()  # What follows the last newline is being written, or was torn by a kill.
    try:
        objects = [json.loads(part) for part in parts if part.strip()]
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}); restore it, or delete it.") from None
    if not all(isinstance(one, dict) for one in objects):
        raise InputError(f"{file} is damaged (not a JSON object); restore it, or delete it.")
    return objects
