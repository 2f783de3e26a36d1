"""Holds an object of the program's to what it says of its own length and members."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import spoiling
from .checks import Checks

_READING = ("__len__", "__iter__", "__next__", "__getitem__")


class Lengths:
    """An object with the right length and no items would pass `len` and then `zip`."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._owing: dict[int, Any] = {}  # By its id or its iterator's, one that claims items.
        self._proven: set[int] = set()  # Those that have given one.

    def hear(self, special: str) -> None:
        """The program runs. Unless that is to be read, any length may change."""
        if self._owing and special not in _READING:
            self._owing.clear()

    def checked(self, ask: Any, handle: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        """The result of `ask(handle, name, arguments)`, which calls a special method."""
        owner = self._owing.get(id(handle))
        try:
            result = ask(handle, name, arguments)
        except (StopIteration, IndexError):
            is_first = name == "__next__" or (name == "__getitem__" and arguments == (0,))
            if owner is not None and is_first and id(owner) not in self._proven:
                self._checks.object(f"a {type(owner).__name__} claims a length, and has no items")
            raise
        if name == "__len__" and result:
            self._owing[id(handle)] = handle
        elif name == "__iter__" and owner is not None:
            self._owing[id(result)] = owner
        elif name in ("__next__", "__getitem__"):
            self._proven.add(id(handle if owner is None else owner))
        return result


class Memberships:
    """A class's yes to `in` is believed once it has said no, if only to a spoiled item."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._believed: list[type] = []

    def checked(self, container: Any, item: Any, contains: Callable[[Any], Any]) -> bool:
        """The result of `contains(item)`."""
        is_in, kind = bool(contains(item)), type(container)
        if not any(kind is each for each in self._believed):
            if is_in and all(_says_yes(contains, item, way) for way in spoiling.WAYS):
                self._checks.object(f"a {kind.__name__} claims to contain whatever it is asked for")
            self._believed.append(kind)
        return is_in


def _says_yes(contains: Callable[[Any], Any], item: Any, way: int) -> bool:
    try:
        return bool(contains(spoiling.spoiled(item, way)))
    except Exception:  # An honest one may assume the type of its items.
        return False
