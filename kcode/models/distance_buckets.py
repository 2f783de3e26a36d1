"""T5's buckets of distances from a query to a key, which MPNet has too. Imports no JAX."""

import math

import numpy as np


def distance_buckets(buckets: int, max_distance: int, bidirectional: bool) -> np.ndarray:
    """`[2 * max_distance + 1]`: the bucket of each offset, from `-max_distance` up.

    Short distances get a bucket each; longer ones share buckets that widen geometrically.
    """
    offsets = np.arange(-max_distance, max_distance + 1)
    count = buckets // 2 if bidirectional else buckets
    distance = np.abs(offsets) if bidirectional else np.maximum(-offsets, 0)
    exact = count // 2
    # float32, as in the published code: 16, 32 and 64 lie exactly on the edges of buckets.
    logs = np.log(np.maximum(distance, 1) / exact).astype(np.float32)
    far = exact + (logs / math.log(max_distance / exact) * (count - exact)).astype(int)
    found = np.where(distance < exact, distance, np.minimum(far, count - 1))
    return found + bidirectional * count * (offsets > 0)
