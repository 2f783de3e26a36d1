"""Which ids each row's KV cache holds, so that a prompt is fed only from where it is new."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LEAST_COPIED = 16  # Fewer ids cost less to feed again.


class Claim(NamedTuple):
    row: int
    reused: int  # How many of the prompt's ids need not be fed.
    source: int  # The row that holds them. If it is another, they must be copied.
    earlier: list[int]  # What came after them there.


class CachedRows:
    def __init__(self, rows: int, context: int) -> None:
        self._ids = np.full((rows, context + 1), -1, np.int32)
        self._fed = np.zeros(rows, np.int32)  # How many of a row's ids are in its KV cache.
        self.free = list(range(rows))  # The one that has been free for longest is first.

    def claim(self, prompt: Sequence[int]) -> Claim:
        """Takes the free row that the prompt mostly goes on from, or else the stalest.

        The last id is always fed, since that gives the logits.
        """
        same = self._ids[:, : len(prompt)] == [*prompt[:-1], -2]
        shared = np.minimum(same.argmin(axis=1), self._fed)
        row = max(reversed(self.free), key=shared.__getitem__)
        row = row if 2 * shared[row] > self._fed[row] else self.free[0]
        source = int(shared.argmax()) if shared.max() >= shared[row] + _LEAST_COPIED else row
        earlier = self._ids[source, shared[source] :]
        claim = Claim(row, int(shared[source]), source, earlier[earlier >= 0].tolist())
        self.free.remove(row)
        self._ids[row] = -1
        self.record(row, 0, prompt, claim.reused)
        return claim

    def record(self, row: int, position: int, ids: Sequence[int], fed: int) -> None:
        """The row's text has `ids` at `position`, and its KV cache the first `fed` of that text."""
        self._ids[row, position : position + len(ids)], self._fed[row] = ids, fed

    def release(self, row: int) -> None:
        self.free.append(row)
