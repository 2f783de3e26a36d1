"""The packed batch of an embedder: several texts to a row, each in a slot that gets one vector."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kcode.data.batch import Array, Tokens

# One text's ids in each of the streams that a model reads.
Encoded = tuple[Sequence[int], ...]


class RowShape(NamedTuple):
    lengths: tuple[int, ...]  # Of a row in each stream. With several streams, there is one slot.
    slots: int


class PackedTexts(NamedTuple):
    streams: tuple[Tokens, ...]  # A token's segment is its slot, from 1.
    indices: Array  # [rows, slots]: the index of the text in each slot, or -1.


def best_fit(texts: Sequence[Encoded], shape: RowShape) -> list[list[int]]:
    """Best-fit decreasing bin packing. Returns the indices of the texts of each row."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []  # Sorted, of the rows that have a free slot.
    for index in sorted(range(len(texts)), key=lambda index: -len(texts[index][0])):
        size = len(texts[index][0])
        if (place := bisect.bisect_left(rooms, (size, 0))) < len(rooms):
            room, row = rooms.pop(place)
        else:
            room, row = shape.lengths[0], len(rows)
            rows.append([])
        rows[row].append(index)
        if len(rows[row]) < shape.slots:
            bisect.insort(rooms, (room - size, row))
    return rows


def pack_texts(
    texts: Sequence[Encoded],
    rows: Sequence[Sequence[int]],
    shape: RowShape,
    row_count: int,
    random: np.random.RandomState | None = None,
) -> PackedTexts:
    """Packs `rows` of texts. Dropout keys come from `random` in text order, whatever the layout."""

    def zeros(length: int, dtype: type = np.int32) -> np.ndarray:
        return np.zeros((row_count, length), dtype)

    streams = tuple(
        Tokens(zeros(n), zeros(n), zeros(n), None if random is None else zeros(n, np.uint32))
        for n in shape.lengths
    )
    indices, filled = zeros(shape.slots) - 1, zeros(len(streams))
    slots = [(i, row, slot) for row, members in enumerate(rows) for slot, i in enumerate(members)]
    for index, row, slot in sorted(slots):
        indices[row, slot] = index
        for side, (stream, ids) in enumerate(zip(streams, texts[index], strict=True)):
            span = row, slice(filled[row, side], filled[row, side] + len(ids))
            stream.ids[span], stream.segments[span] = ids, slot + 1
            stream.positions[span] = np.arange(len(ids))
            if random is not None and stream.dropout_keys is not None:
                stream.dropout_keys[span] = random.randint(2**32, size=len(ids), dtype=np.uint32)
            filled[row, side] += len(ids)
    return PackedTexts(streams, indices)
