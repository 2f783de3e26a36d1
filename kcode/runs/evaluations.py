"""Keeps what `evaluate` and `score` find, each time in a new folder. Imports no JAX."""

import contextlib
import itertools
import logging
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from kcode.config.settings import Settings
from kcode.errors import KcodeError
from kcode.runs import storage
from kcode.runs.logs import to_json
from kcode.runs.outputs import Outputs

logger = logging.getLogger(__name__)


def save_evaluation(
    output_dir: str | None,
    settings: Settings,
    results: dict[str, Any],
    rows: Sequence[Any],
    more: Mapping[str, Sequence[Any]] = MappingProxyType({}),
) -> None:
    """Writes `results.json`, `samples.jsonl` and `more` in `output_dir/evaluations/N`, for a new N.

    The scores are about to be printed, so a failure here is only a warning. With no folder,
    as on a host that is not the first, nothing is written.
    """
    if output_dir is None:
        return
    results = results | {"settings": settings.flat()}
    parent = storage.as_path(output_dir) / "evaluations"
    try:
        outputs = Outputs(parent.parent)
        outputs.refuse_links(parent.name)
        with storage.reporting(f"write {parent}"):
            parent.mkdir(parents=True, exist_ok=True)
            earlier = [name for name in storage.names(parent) if not name.startswith(".")]
            for number in itertools.count(len(earlier) + 1):
                with contextlib.suppress(FileExistsError):
                    (folder := parent / str(number)).mkdir()
                    break
        files = {"samples.jsonl": rows, **more} if rows else {}
        if files:
            place = f"evaluations/{number}"
            with storage.reporting(f"write {folder}"), outputs.replacing(place) as staged:
                for name, lines in files.items():
                    with (staged / name).open("w", encoding="utf-8") as file:
                        file.writelines(f"{to_json(line)}\n" for line in lines)
        text = f"{to_json(results, indent=2)}\n"
        outputs.write(f"evaluations/{number}/results.json", text.encode())
    except KcodeError as error:
        logger.warning("The samples were not saved. %s", error)
    else:
        told = "Every sample and its verdict is in %s." if rows else "The scores are in %s."
        logger.info(told, folder / ("samples.jsonl" if rows else "results.json"))
