"""A checksum of an array that does not depend on how it is sharded.

Each element's bits are multiplied by an odd weight drawn from its global index, and the products
are added modulo 2**64. So the shards' checksums add up to the whole's, and a change to any one
element always shows. NumPy does the work, which compiles nothing.

Checkpoints store these values: the arithmetic is part of the run folder's format.
"""

import string
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np

# A block of an array in host memory, and the global index of its first element.
Piece = tuple[tuple[int, ...], np.ndarray]


def pieces(arrays: Mapping[str, jax.Array]) -> dict[str, list[Piece]]:
    """This process's share of each array, on the host. Across processes, each element is in one."""
    shards = {
        name: [shard for shard in array.addressable_shards if shard.replica_id == 0]
        if jax.process_index() == 0 or not array.is_fully_addressable
        else []
        for name, array in arrays.items()
    }
    for owned in shards.values():
        for shard in owned:
            shard.data.copy_to_host_async()
    return {
        name: [
            (tuple(i.start or 0 for i in shard.index), np.asarray(shard.data)) for shard in owned
        ]
        for name, owned in shards.items()
    }


def partial_sums(shares: Mapping[str, Iterable[Piece]]) -> dict[str, int]:
    """What some pieces add to each array's checksum."""
    return {name: sum(_sum(*piece) for piece in share) for name, share in shares.items()}


def total(partials: Sequence[Mapping[str, int]]) -> dict[str, str]:
    """Each array's checksum in hexadecimal, from every process's `partial_sums`."""
    return {name: f"{sum(part[name] for part in partials) % 2**64:016x}" for name in partials[0]}


def _sum(start: tuple[int, ...], block: np.ndarray) -> int:
    words = block.view(f"u{block.itemsize}")
    # An element's weight is a product of one factor per axis, so the axes fold one at a time.
    for axis in reversed(range(block.ndim)):
        axes = string.ascii_lowercase[: axis + 1]
        weights = _weights(axis, start[axis], block.shape[axis])
        words = np.einsum(f"{axes},{axes[-1]}", words, weights, dtype=np.uint64)
    return int(words)


def _weights(axis: int, start: int, length: int) -> np.ndarray:
    """SplitMix64's mixing of the axis and each position on it, made odd."""
    x = np.arange(start, start + length, dtype=np.uint64) + ((axis + 1) << 48)
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return (x ^ (x >> 31)) | 1
