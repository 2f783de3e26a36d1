"""How much one file may unpack to, and how much of it is held in memory."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from kcode.errors import InputError

MAX_ENTRIES = 2_000_000
MAX_BYTES = 4_000_000_000
# Source code packs to about a fifth, and a file that repeats one line to a thousandth.
MAX_EXPANSION = 250
# Up to here, a file may be packed as tightly as it likes.
FREE_BYTES, FREE_ENTRIES = 50_000_000, 100_000


class Budget:
    """Counts the bytes and the entries (records, blank rows or files) that come out of a file.

    The limit on expansion holds for every file, and the totals for one whose content `is_held`.
    `taken` tells how much of a file that is unpacked from its start has been read so far.
    """

    def __init__(
        self, path: Path, is_held: bool = True, taken: Callable[[], int] | None = None
    ) -> None:
        self._path, self._is_held, self._taken = path, is_held, taken
        # A pipe has no size to compare with.
        self._stored = path.stat().st_size if path.is_file() else None
        self._bytes = self._entries = 0
        self._check_held(self._stored or 0, 0)

    def add(self, size: int = 0, entries: int = 0) -> None:
        self._bytes, self._entries = self._bytes + size, self._entries + entries
        self.check(self._bytes, self._entries)

    def check(self, size: int, entries: int = 0) -> None:
        """Refuses these totals, which a file's header may tell before anything is unpacked."""
        is_large = size > FREE_BYTES or entries > FREE_ENTRIES
        if is_large and self._stored:
            stored = self._taken() if self._taken else self._stored
            if size > MAX_EXPANSION * stored or entries > stored:
                raise InputError(
                    f"{self._path} unpacks to over {MAX_EXPANSION} times its size, or to over one "
                    "entry a byte. If that is as it should be, give its content uncompressed."
                )
        self._check_held(size, entries)

    def _check_held(self, size: int, entries: int) -> None:
        if self._is_held and (size > MAX_BYTES or entries > MAX_ENTRIES):
            limit = f"{MAX_BYTES:,} bytes" if size > MAX_BYTES else f"{MAX_ENTRIES:,} entries"
            raise InputError(
                f"{self._path} holds over {limit}, which is the limit for a file that is kept in "
                "memory; give a part of it."
            )


def metered_text(stream: io.BufferedIOBase, budget: Budget, newline: str | None) -> TextIO:
    """UTF-8 text, whose bytes are charged to the budget as they are read."""
    return io.TextIOWrapper(io.BufferedReader(_Metered(stream, budget)), "utf-8-sig", None, newline)


class _Metered(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, budget: Budget) -> None:
        self._stream, self._budget = stream, budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._budget.add(size := self._stream.readinto1(buffer))
        return size
