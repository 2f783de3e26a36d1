"""The worker's copy of a repository, which tests may write in, and which is put back after them."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from typing import Any

from .. import scratch

INDEX_SIZE = struct.Struct("Q")
"""A snapshot is the files end to end, their index in JSON, and its size. In the index a file has
its offset, size and mode, a link has its target, and a folder has None."""

_MODIFIED = 1_600_000_000  # Of every file. So bytecode stays valid, and any write shows.


def read_index(snapshot: int) -> dict[str, Any]:
    """By path, with each folder before what it holds."""
    end = os.fstat(snapshot).st_size - INDEX_SIZE.size
    (size,) = INDEX_SIZE.unpack(os.pread(snapshot, INDEX_SIZE.size, end))
    return dict(json.loads(os.pread(snapshot, size, end - size)))


class View:
    """`root` is the copy, and `home` a folder for temporary files. Both are in `folder`.

    The worker is not confined, so it follows no link. It looks only while no test is running.
    """

    def __init__(self, folder: str, name: str, snapshot: int) -> None:
        self._folder, self._snapshot, self._index = folder, snapshot, read_index(snapshot)
        self.home, self.root = os.path.join(folder, "home"), os.path.join(folder, "work", name)
        self._wanted: dict[str, Any] = dict.fromkeys([self.home, os.path.dirname(self.root)])
        self._wanted[self.root] = None
        for path, entry in self._index.items():
            own = (snapshot, *entry) if isinstance(entry, list) else entry
            self._wanted[os.path.join(self.root, path)] = own
        self._marks: dict[str, tuple[int, ...]] = {}
        self._adopted, self._next_look = -1, 0.0

    def restore(self) -> None:
        """Undoes whatever was changed."""
        kept = set()
        for path, status in self._walk():
            if self._marks.get(path) == _mark(status):
                kept.add(path)
            elif stat.S_ISDIR(status.st_mode):
                scratch.remove(path)
            else:
                os.unlink(path)
        for path, entry in self._wanted.items():
            if path in kept:
                continue
            if entry is None:
                os.mkdir(path)
            elif isinstance(entry, str):
                os.symlink(entry, path)
            else:
                source, offset, size, mode = entry
                _write(path, os.pread(source, size, offset), mode)
                os.utime(path, (_MODIFIED, _MODIFIED))
            self._marks[path] = _mark(os.lstat(path))

    def adopt(self) -> None:
        """From now on `restore` keeps what is there, such as bytecode and what imports made."""
        if self._adopted < 0:
            path = os.path.join(os.path.dirname(self._folder), "adopted")
            self._adopted = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        for path, status in self._walk():
            if self._marks.get(path) == _mark(status):
                continue
            if stat.S_ISDIR(status.st_mode):
                self._wanted[path], self._marks[path] = None, _mark(status)
            elif stat.S_ISLNK(status.st_mode):
                self._wanted[path] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                place = self._adopted, os.fstat(self._adopted).st_size, status.st_size
                with open(path, "rb") as file, open(self._adopted, "ab", closefd=False) as copy:
                    shutil.copyfileobj(file, copy)
                self._wanted[path] = (*place, stat.S_IMODE(status.st_mode))

    def edit(self, path: str, first: int, last: int, text: str) -> None:
        """Puts `text` in place of some lines of a restored file, and removes its bytecode."""
        offset, size, mode = self._index[path]
        lines = os.pread(self._snapshot, size, offset).splitlines(keepends=True)
        lines[first - 1 : last] = [text.encode(errors="replace")]
        folder, name = os.path.split(path := os.path.join(self.root, path))
        stem = glob.escape(os.path.join(folder, "__pycache__", name.removesuffix(".py")))
        for stale in [path, *glob.glob(f"{stem}.*.pyc")]:
            os.unlink(stale)
        _write(path, b"".join(lines), mode)

    def is_overfull(self) -> bool:
        """Of a large repository it takes a look only now and then."""
        if (began := time.monotonic()) < self._next_look:
            return False
        own = sum(entry[2] if isinstance(entry, tuple) else 4096 for entry in self._wanted.values())
        is_overfull = scratch.is_overfull(self._folder, own, len(self._wanted))
        self._next_look = began + 10 * (time.monotonic() - began)
        return is_overfull

    def _walk(self) -> Iterator[tuple[str, os.stat_result]]:
        """A folder may be removed as it is met."""
        pending = [self._folder]
        while pending:
            with contextlib.suppress(FileNotFoundError):
                for entry in list(os.scandir(pending.pop())):
                    yield entry.path, (status := entry.stat(follow_symlinks=False))
                    pending += [entry.path] * stat.S_ISDIR(status.st_mode)


def _mark(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino, status.st_mode
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns


def _write(path: str, content: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | 0o600), "wb") as file:
        file.write(content)
