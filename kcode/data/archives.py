"""The files of a zip or a tar archive, read in memory and within `limits`."""

import bz2
import contextlib
import gzip
import io
import lzma
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kcode.data.limits import Budget

Member = tuple[str, int, Callable[[int], bytes] | None]  # A link has no reader.

_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_UNPACKERS[b"\x5d\x00\x00"] = lzma.open
_LARGEST_READ = 16_000_000


def members(path: Path) -> Iterator[Member]:
    """Each one's name, size and reader, which serves until the next is taken."""
    return _of_zip(path) if path.suffix.lower() == ".zip" else _of_tar(path)


def check_zip(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuses one that unpacks to too many times its size, before anything is unpacked."""
    entries = archive.infolist()
    Budget(path, is_held=False).check(sum(entry.file_size for entry in entries), len(entries))


def _of_zip(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        check_zip(archive, path)
        for entry in (entry for entry in archive.infolist() if not entry.is_dir()):
            with archive.open(entry) as stream:
                is_link = stat.S_ISLNK(entry.external_attr >> 16)
                yield entry.filename, entry.file_size, None if is_link else stream.read


def _of_tar(path: Path) -> Iterator[Member]:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        for magic, unpacker in _UNPACKERS.items():
            if file.peek(len(magic)).startswith(magic):
                file = stack.enter_context(unpacker(file))
                break
        stream: Any = _Bounded(file, budget := Budget(path))
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))
        for member in archive:
            budget.add(entries=1)
            if not member.isdir():
                content = archive.extractfile(member) if member.isfile() else None
                yield member.name, member.size, content.read if content else None
        # tarfile takes a damaged header for the end, and stops before a compressor's checksum.
        stream.seek(archive.offset)
        if not (end := stream.read(1 << 20)) or any(end[: tarfile.BLOCKSIZE]):
            raise tarfile.ReadError("it is damaged, or ends early")


class _Bounded:
    """Charges a stretch before it is read or skipped. tarfile reads a header of any size whole."""

    def __init__(self, file: io.BufferedIOBase, budget: Budget) -> None:
        self._file, self._budget, self._reached = file, budget, 0
        self.tell, self.seekable = file.tell, file.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise tarfile.ReadError(f"it has a header of over {_LARGEST_READ:,} bytes")
        self._reach(self.tell() + size)
        return self._file.read(size)

    def seek(self, position: int) -> int:
        self._reach(position)
        return self._file.seek(position)

    def _reach(self, position: int) -> None:
        self._budget.add(max(0, position - self._reached))
        self._reached = max(position, self._reached)
