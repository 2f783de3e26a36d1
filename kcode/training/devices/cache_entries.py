"""Clears JAX's persistent cache of torn entries, and of the oldest ones past a size limit.

JAX writes an entry in place and never replaces one, so a kill leaves it torn for good. Its own size
limit keeps a second file for each entry, and stores nothing more once a kill has lost one of those.

This needs no lock. A process whose entry is deleted as it reads or writes only compiles it again.
"""

import contextlib
import os
import re
from pathlib import Path

from jax._src.compilation_cache import compress_executable, decompress_executable

MAX_BYTES = 2_000_000_000

_NAME = re.compile(r".+-[0-9a-f]{64}-cache")
# How zlib and Zstandard begin, and a file whose blocks a power cut has lost.
_STARTS = (b"\x78\x9c", b"\x28\xb5\x2f\xfd", bytes(4))
_SECOND = 10**9


def prune(folder: Path) -> None:
    """Deletes only plain files that are named and begin as entries do, and none through a link."""
    if folder.is_symlink():
        return
    entries, total = [], 0
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # Here and below, another process may have been first.
            if _NAME.fullmatch(path.name) and path.is_file() and not path.is_symlink():
                entries.append((path, path.lstat()))
    entries.sort(key=lambda entry: max(entry[1].st_atime, entry[1].st_mtime), reverse=True)
    for path, status in entries:
        with contextlib.suppress(OSError):
            is_known = _is_marked(status)
            if not is_known and not any(start.startswith(_start(path, start)) for start in _STARTS):
                continue
            if total + status.st_size > MAX_BYTES or not (is_known or _is_whole(path)):
                path.unlink()
                continue
            total += status.st_size
            if not is_known:
                _mark(path, status)


def _start(path: Path, like: bytes) -> bytes:
    with path.open("rb") as file:
        return file.read(len(like))


def _is_whole(path: Path) -> bool:
    content = path.read_bytes()
    try:
        decompress_executable(content)
    except Exception:  # Each compressor has its own kind.
        # An environment with the other compressor has other keys, and judges those itself.
        own = compress_executable(b"")[:2]
        return content[:2] != own and content.startswith(_STARTS[:2])
    return bool(content)


def _mark(path: Path, status: os.stat_result) -> None:
    """Puts a whole entry's size in the nanoseconds of its time, so that it is unpacked only once.

    A write or a cut spoils the mark. The time of its last use stays as it was before this check.
    """
    marked = status.st_mtime_ns // _SECOND * _SECOND + status.st_size % _SECOND
    os.utime(path, ns=(status.st_atime_ns, marked))


def _is_marked(status: os.stat_result) -> bool:
    return status.st_size > 0 and status.st_mtime_ns % _SECOND == status.st_size % _SECOND
