"""Remembers what judging gave, so that equal programs are run once."""

import collections
import hashlib
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

MOST_CHARACTERS = 2**25
_ENTRY_CHARACTERS = 1000  # About what an entry takes in memory, besides its text.

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Cache(Generic[Key, Value]):
    """Computes in one batch what it lacks. Over its size, it drops the least recently used.

    It keeps only a digest of each key, since a program with its tests can take megabytes. Keys are
    made of text, numbers, tuples and dataclasses.
    """

    def __init__(self, compute: Callable[[list[Key]], Sequence[Value]]) -> None:
        self._compute, self._size = compute, 0
        self._entries = collections.OrderedDict[bytes, tuple[Value, int]]()

    def __call__(self, keys: Sequence[Key]) -> list[Value]:
        digests = {key: _digest(key) for key in dict.fromkeys(keys)}
        if new := {digest: key for key, digest in digests.items() if digest not in self._entries}:
            for digest, value in zip(new, self._compute([*new.values()]), strict=True):
                self._entries[digest] = value, (size := _ENTRY_CHARACTERS + len(repr(value)))
                self._size += size
        for digest in digests.values():
            self._entries.move_to_end(digest)
        values = [self._entries[digests[key]][0] for key in keys]
        while self._size > MOST_CHARACTERS:
            _, (_, size) = self._entries.popitem(last=False)
            self._size -= size
        return values


def _digest(key: Hashable) -> bytes:
    return hashlib.sha256(json.dumps(key, default=vars).encode()).digest()
