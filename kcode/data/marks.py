"""Digests by which an example is recognised after an edit, and which do not hold its text.

An example has some parts, such as a task's text, its solution and its tests. Each gets a 64-bit
mark that ignores case, white space, quotes, brackets and separators, so one part that was at most
reformatted is enough to recognise the example. A document also gets marks for a sample of its
lines, which their content chooses, and is recognised by more than half of those.
"""

import array
import hashlib
import string
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

RECOGNISED = 0.501  # The score above which an example is taken for a known one.

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_LAYOUT = b" \t\r\f\v'\"(){},;\\"
_SHORT_PART = 50  # Such a part may be a placeholder, like `pass`,
_MOST_SHARING = 10  # and is taken for one if more examples than this have it.
_SHORTEST_LINE = 16
_FEWEST_LINES, _ONE_LINE_IN = 8, 8


class Marks(NamedTuple):
    """Those of `size` examples, end to end. Each array is `[marks]`."""

    size: int
    are_documents: bool
    values: np.ndarray
    owners: np.ndarray  # The example's place.
    weights: np.ndarray  # 1 for a part. A document's lines share 1.
    is_short: np.ndarray

    @classmethod
    def of(cls, size: int, examples: Iterable[tuple[int, Sequence[str]]], lines: bool) -> Self:
        """`examples` gives each one's place and parts, and is streamed."""
        values, short = bytearray(), bytearray()
        owners, weights = array.array("I"), array.array("f")
        for place, parts in examples:
            for content, weight, is_short in _marked(parts, lines):
                values += _digest(content)
                owners.append(place)
                weights.append(weight)
                short.append(is_short)
        columns = (values, "<u8"), (owners, np.uintc), (weights, np.float32), (short, np.bool_)
        return cls(size, lines, *(np.frombuffer(column, kind) for column, kind in columns))

    def table(self) -> np.ndarray:
        """The distinct values in order, without those of placeholders."""
        short, counts = np.unique(self.values[self.is_short], return_counts=True)
        values = np.sort(
            np.concatenate([self.values[~self.is_short], short[counts <= _MOST_SHARING]])
        )
        return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))

    def scores(self, table: np.ndarray) -> np.ndarray:
        """`[size]`: how much of each example is in a `table`."""
        return np.bincount(self.owners, self.weights * is_in(self.values, table), self.size)

    def totals(self) -> np.ndarray:
        """`[size]`: each example's score in a table that has all of it."""
        return np.bincount(self.owners, self.weights, self.size)

    def distinct(self) -> int:
        """How many examples differ in their first part."""
        return len(np.unique(self.values[np.unique(self.owners, return_index=True)[1]]))


def mark_of(part: str) -> np.uint64:
    return np.frombuffer(_digest(_plain(part).replace(b"\n", b"")), "<u8")[0]


def is_in(values: np.ndarray | np.uint64, table: np.ndarray) -> np.ndarray:
    """`np.isin`, for a table that is in order."""
    return table.searchsorted(values, "right") > table.searchsorted(values)


def _marked(parts: Sequence[str], lines: bool) -> Iterator[tuple[bytes, float, bool]]:
    plain = list(map(_plain, parts))
    wholes = [whole for part in plain if (whole := part.replace(b"\n", b""))]
    for whole in wholes:
        yield whole, 1, len(whole) < _SHORT_PART and not lines
    if not lines and all(len(whole) < _SHORT_PART for whole in wholes):
        yield b"\n".join([*wholes, b""]), 1, False
    for part in plain if lines else ():
        long = {line for line in part.split(b"\n") if len(line) >= _SHORTEST_LINE}
        ranked = sorted(zip(map(zlib.crc32, long), long, strict=True))
        sample = ranked[: max(_FEWEST_LINES, len(long) // _ONE_LINE_IN)]
        for _, line in sample:
            yield b"\n" + line, 1 / len(sample), False


def _plain(text: str) -> bytes:
    return text.encode(errors="replace").translate(_LOWER, _LAYOUT)


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()
