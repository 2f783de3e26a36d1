"""Remembers what judging gave, so that equal programs are run once."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

MOST_CHARACTERS = 2**25
_KEY_CHARACTERS = 1000  # About what a program has. Its task's tests are shared, and not counted.

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Cache(Generic[Key, Value]):
    """Computes in one batch what it lacks. Over its size, it drops the least recently used."""

    def __init__(self, compute: Callable[[list[Key]], Sequence[Value]]) -> None:
        self._compute, self._size = compute, 0
        self._entries: collections.OrderedDict[Key, tuple[Value, int]] = collections.OrderedDict()

    def __call__(self, keys: Sequence[Key]) -> list[Value]:
        if new := [key for key in dict.fromkeys(keys) if key not in self._entries]:
            for key, value in zip(new, self._compute(new), strict=True):
                self._entries[key] = value, (size := _KEY_CHARACTERS + len(repr(value)))
                self._size += size
        for key in keys:
            self._entries.move_to_end(key)
        values = [self._entries[key][0] for key in keys]
        while self._size > MOST_CHARACTERS:
            _, (_, size) = self._entries.popitem(last=False)
            self._size -= size
        return values
