"""What `--data` stands for: a named data set, a file, or the files of a folder."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from kcode.data.hub import data_path, shown
from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.data.source_folders import data_files
from kcode.data.splits import split_of_file
from kcode.data.starter import PRACTICE, STARTER
from kcode.data.tally import tally_records
from kcode.errors import InputError
from kcode.tasks.mbpp.splits import SPLITS

logger = logging.getLogger(__name__)

_EDITIONS = {"mbpp": "full", "mbpp-full": "full", "mbpp-sanitized": "sanitized"}
_BUNDLED: dict[str, Callable[[], Iterable[Record]]] = {
    "starter": lambda: read_records(STARTER),
    "practice": lambda: read_records(PRACTICE),
    "tally": tally_records,
}
NAMES = (*_BUNDLED, *_EDITIONS)
_MBPP_FILES = ("mbpp.jsonl", "sanitized-mbpp.json")


def read_source(
    data: str, cache_dir: Path | None
) -> tuple[str, Iterable[tuple[Record, str | None]]]:
    """A name for the data, and its records, each with the split that its file's name gives."""
    name = data.lower().replace("_", "-")
    if name in _BUNDLED:
        return f"kcode's {name} tasks", [(record, None) for record in _BUNDLED[name]()]
    if name in _EDITIONS:
        from kcode.tasks.mbpp.builder import mbpp_records  # TFDS is slow to import.

        return name, [(record, None) for record in mbpp_records(_EDITIONS[name], cache_dir)]
    path = data_path(data)
    if not data or not os.path.exists(path):
        raise InputError(
            f"--data={data} is not a file, a folder or the name of a data set; "
            "give a path, or starter, mbpp, mbpp-sanitized, practice or tally."
        )
    files = _files_of(path) if path.is_dir() else {path: None}
    rows = (
        (record, split)
        for file, split in files.items()
        for record in read_records(file, skips_large=True)
    )
    return shown(data, path if len(files) > 1 else next(iter(files))), rows


def _files_of(folder: Path) -> dict[Path, str | None]:
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}. Give another.") from None
    files = data_files(folder, [p for p in paths if extension(p) in EXTENSIONS and p.is_file()])
    mbpp = [path for name in _MBPP_FILES for path in files if path.name.lower() == name]
    chosen: dict[Path, str | None] = {
        path: split for path in files if (split := split_of_file(path, SPLITS))
    }
    if not chosen and (mbpp or len(files) == 1):
        chosen = {(mbpp or files)[0]: None}
    if not chosen:
        raise InputError(
            f"{folder} holds neither {' nor '.join(_MBPP_FILES)} nor files named for their split, "
            f"such as train.jsonl and test.jsonl; it has {_listed(paths)}. Give --data one file."
        )
    if unread := [path for path in files if path not in chosen]:
        logger.info("Reading %s in %s, and not %s.", _listed([*chosen]), folder, _listed(unread))
    return chosen


def _listed(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:8]) + (", ..." if paths[8:] else "") or "nothing"
