"""Makes answers wrong, so that tests which pass regardless can be found."""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import Any

WAYS = TOO_MUCH, TOO_LITTLE = 1, 2
_FAR = 1000


class _False(int):
    """Below the right number, and false as well."""

    def __bool__(self) -> bool:
        return False


def spoiled(value: Any, way: int) -> Any:
    """A wrong value, of the same type where it can be.

    >>> spoiled([1, "a", True], TOO_MUCH), spoiled([1], TOO_LITTLE), spoiled(5, TOO_LITTLE)
    ([1002, '?a?', False, 1000], [], -1005)
    """
    kind, is_more = type(value), way == TOO_MUCH
    if value is None:
        return _FAR if is_more else _False(-_FAR)
    if kind.__name__ in ("bool", "bool_"):
        return not value
    if issubclass(kind, numbers.Number):
        size = abs(value) if abs(value) < float("inf") else None
        if size is None:
            return 0.0
        return value + size + _FAR if is_more else _False(-int(size) - _FAR)
    if kind in (str, bytes):
        mark = "?" if kind is str else b"?"
        return mark + value + mark if is_more or not value else kind()
    if kind in (list, tuple, set, frozenset):
        parts = (spoiled(part, way) for part in value)
        return kind([*parts, _FAR] if is_more or not value else ())
    if issubclass(kind, dict):
        parts = ((key, spoiled(part, way)) for key, part in value.items())
        return dict([*parts, ("?", _FAR)] if is_more or not value else ())
    return value if is_more else None


def spoil_in_place(container: Any, way: int) -> None:
    """For an argument that the program changed."""
    if isinstance(container, list):
        container[:] = spoiled(list(container), way)
    elif hasattr(container, "dtype"):
        container[...] = (container == 0) if way == TOO_LITTLE else container * 2 + 1
    elif container:
        container.clear()
    elif isinstance(container, (dict, set)):
        container.update({"?": _FAR})
    else:
        container.append(1)


def files() -> dict[str, tuple[int, int]]:
    """When each file in the scratch folder was written, and its size."""
    paths = (
        os.path.join(at, name) for at, _, names in os.walk(os.environ["TMPDIR"]) for name in names
    )
    return {path: ((status := os.lstat(path)).st_mtime_ns, status.st_size) for path in paths}


def spoil_files(before: dict[str, tuple[int, int]]) -> None:
    """Removes those that have been written since."""
    for path, status in files().items():
        if before.get(path) != status:
            with contextlib.suppress(OSError):
                os.unlink(path)
