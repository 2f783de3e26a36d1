"""Measures and removes folders that a program filled: however deep, locked or full of links."""

from __future__ import annotations

import contextlib
import os

from .limits import SCRATCH_BYTES, SCRATCH_ENTRIES


def is_overfull(folder: str, own_bytes: int = 0, own_entries: int = 0) -> bool:
    """Whether a folder holds too much beyond its own, or hides it. It may change meanwhile."""
    size, count, pending = -own_bytes, -own_entries, [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    size, count = size + entry.stat(follow_symlinks=False).st_size, count + 1
                    if size > SCRATCH_BYTES or count > SCRATCH_ENTRIES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return False


def empty(folder: str) -> None:
    """Moves the contents of subfolders up instead of descending, so that no path grows long."""
    os.chmod(folder, 0o700)
    while entries := list(os.scandir(folder)):
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            os.chmod(entry.path, 0o700)
            for inner in list(os.scandir(entry.path)):
                if inner.is_dir(follow_symlinks=False):
                    os.chmod(inner.path, 0o700)
                    os.rename(inner.path, os.path.join(folder, os.urandom(8).hex()))
                else:
                    os.unlink(inner.path)
            os.rmdir(entry.path)


def remove(folder: str) -> None:
    """Removes a folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        empty(folder)
        os.rmdir(folder)
