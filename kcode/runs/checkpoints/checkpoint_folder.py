"""One checkpoint on disk: the record that describes it, its commit, and its removal.

    STEP/
      _METADATA  manifest.ocdbt  d/  ocdbt.process_N/   the arrays, as Orbax writes them
      checkpoint.json      progress, steps to keep, and a checksum of each array and each file
      commit_success.txt   Orbax's commit file, written last

Nothing is renamed into place. A folder is a checkpoint once it has a commit file or an intact
record, so losing either one is not mistaken for a save that was cut short.
"""

import hashlib
import itertools
import json
import os
import re
from contextlib import suppress
from typing import Any

from etils import epath

from kcode.runs import storage

RECORD = "checkpoint.json"
COMMIT = "commit_success.txt"
# What Orbax writes. Any other file in a checkpoint's folder is the user's.
_ARRAY_FOLDER = re.compile(r"d|ocdbt\.process_\d+")
_ARRAY_FILE = re.compile(r"_METADATA|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32})")
_ORBAX_OWN = "_CHECKPOINT_METADATA"  # Orbax's own checkpointers add this, and kcode does not.


class Damaged(Exception):
    """There is evidence that a checkpoint no longer holds what was saved."""


def commit(folder: epath.Path, record: dict[str, Any]) -> None:
    """Makes the arrays in `folder` durable, then declares them a checkpoint."""
    names = _array_files(folder)
    for path in {path for name in names for path in (folder / name, (folder / name).parent)}:
        storage.sync(path)
    record = record | {"files": {name: _describe(folder, name) for name in names}}
    sealed = json.dumps(record | {"sha256": _digest(record)})
    for name, text in ((RECORD, sealed), (COMMIT, f"Committed step {record['step']}.\n")):
        (folder / name).write_text(text)
        storage.sync(folder / name)
    storage.sync(folder)
    storage.sync(folder.parent)


def is_committed(folder: epath.Path) -> bool:
    """Whether a save ran to its end here, whatever has happened to the files since."""
    if (folder / COMMIT).exists():
        return True
    try:
        read_record(folder)
    except Damaged:
        return False
    return True


def read_record(folder: epath.Path) -> dict[str, Any]:
    """What `commit` was given."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except FileNotFoundError:
        raise Damaged(f"{RECORD} is missing") from None
    except ValueError:
        raise Damaged(f"{RECORD} is not JSON") from None
    if not isinstance(record, dict) or record.pop("sha256", None) != _digest(record):
        raise Damaged(f"{RECORD} does not match its checksum")
    if str(record["step"]) != folder.name:
        raise Damaged(f"it holds step {record['step']}")
    return record


def check_files(folder: epath.Path, record: dict[str, Any]) -> None:
    """Compares the files with the record.

    Orbax reports a damaged file and a failing disk with the same exceptions. After this check, an
    error from Orbax is not evidence of damage.
    """
    for name, saved in record["files"].items():
        try:
            found = _describe(folder, name)
        except FileNotFoundError:
            raise Damaged(f"{name} is missing") from None
        if found["size"] != saved["size"]:
            raise Damaged(f"{name} has {found['size']} bytes, not {saved['size']}")
        if "sha256" in saved and found.get("sha256") != saved["sha256"]:
            raise Damaged(f"{name} does not match its checksum")


def discard(folder: epath.Path) -> None:
    """Deletes a checkpoint's own files, so that at any moment it is whole or uncommitted."""
    if storage.is_link(folder) or not folder.is_dir() or (folder / _ORBAX_OWN).exists():
        return
    # A record that a kill tore is still the beginning of one.
    start, record = f'{{"step": {folder.name},'.encode(), storage.read(folder / RECORD) or b""
    for name in (COMMIT, RECORD) * (is_committed(folder) or start.startswith(record[: len(start)])):
        storage.delete_file(folder / name)
        storage.sync(folder)
    for path in (folder / name for name in _array_files(folder)):
        # A mounted Drive keeps a deleted file in its trash, where it counts against the quota.
        # Another hard link is someone's backup.
        if not storage.is_remote(path) and os.stat(path).st_nlink == 1:
            with suppress(PermissionError):
                os.truncate(path, 0)
        storage.delete_file(path)
    for inner in _array_folders(folder):
        if not storage.is_link(inner):
            storage.remove_if_empty(inner / "d")
            storage.remove_if_empty(inner)
    storage.remove_if_empty(folder)


def is_free(folder: epath.Path) -> bool:
    """Whether a save can go there, once `discard` has been."""
    taken = {RECORD, "_METADATA", "manifest.ocdbt", _ORBAX_OWN}.intersection(storage.names(folder))
    folders = folder, *_array_folders(folder)
    return not taken and not any(storage.is_link(one) or one.is_file() for one in folders)


def set_aside(folder: epath.Path) -> str:
    """Moves a damaged checkpoint out of the way, and gives its new name."""
    suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    targets = (folder.parent / f"damaged-{folder.name}{suffix}" for suffix in suffixes)
    target = next(target for target in targets if not storage.is_taken(target))
    if not storage.renamed(folder, target):
        storage.copy_folder(folder, target)
        discard(folder)
    return target.name


def _array_folders(folder: epath.Path) -> list[epath.Path]:
    return [folder / name for name in storage.names(folder) if _ARRAY_FOLDER.fullmatch(name)]


def _array_files(folder: epath.Path) -> list[str]:
    names = filter(_ARRAY_FILE.fullmatch, storage.files(folder))
    return [name for name in names if not storage.is_link(folder / name)]


def _describe(folder: epath.Path, name: str) -> dict[str, Any]:
    description: dict[str, Any] = {"size": storage.size(folder / name)}
    if not (name.startswith("ocdbt.process_") and "/d/" in name):  # The arrays' checksums cover it.
        description["sha256"] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    return description


def _digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
