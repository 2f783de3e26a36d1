"""What a caller passes to `Judge`, as plain values: lists, data sets, frames and their rows."""

import decimal
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

from kcode.errors import InputError
from kcode.judging.replies import reply_text
from kcode.judging.values import source

_LEAVES = (str, bytes, bool, int, float, complex, decimal.Decimal, type(None))
_MISSING = ("NAType", "NaTType")  # pandas has these for an empty cell, besides NaN.


class Row(str):
    """A record's `fields`, under a text that tells it from any other."""

    fields: dict[str, Any]

    def __new__(cls, fields: dict[str, Any]) -> Self:
        self = super().__new__(cls, source(fields))
        self.fields = fields
        return self


class _Unread:
    """Stands for a field such as an image, which is a fault only if a task needs that field."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __repr__(self) -> str:
        return f"<holds {self._kind}>"


def row_of(record: Any, where: str) -> Row:
    """Empty cells are None, and arrays are lists. The tuples, sets and keys of a test stay.

    >>> row_of({"id": math.nan, "tests": (((1, 2), {3: 4}),), "more": [object()]}, "row 1")
    "{'id': None, 'tests': [((1, 2), {3: 4})], 'more': <holds object>}"
    """
    if not callable(getattr(record, "items", None)):
        raise InputError(
            f"{where} is of the type {type(record).__name__}; give a mapping, such as "
            '{"tests": ["assert f(1) == 2"]}.'
        )
    try:
        return Row({str(name): _field(value) for name, value in record.items()})
    except RecursionError:
        raise InputError(f"{where} is nested too deeply, or holds itself.") from None


def listed(items: Any, name: str) -> list[Any]:
    """A frame's rows, or any other collection's items."""
    if hasattr(items, "iterrows"):
        return list(items.to_dict("records"))
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"`{name}` is of the type {type(items).__name__}; give a list of them.")
    return list(items)


def texts_of(replies: Any, name: str) -> list[str]:
    """Each is text, or chat messages."""
    texts = []
    for place, reply in enumerate(listed(replies, name)):
        try:
            text = reply_text(reply.tolist() if hasattr(reply, "tolist") else reply)
        except ValueError as error:
            raise InputError(f"{name}[{place}] is no reply; {error}.") from None
        texts.append(text.encode(errors="replace").decode())
    return texts


def _field(value: Any) -> Any:
    if type(value).__name__ in _MISSING:
        return None
    try:
        value = _plain(list(value) if isinstance(value, tuple) else value)
    except TypeError as error:
        return _Unread(str(error))
    return None if isinstance(value, float) and math.isnan(value) else value


def _plain(value: Any) -> Any:
    if type(value) in _LEAVES:
        return value
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for kind in list, tuple, set, frozenset:
        if isinstance(value, kind):
            return kind(map(_plain, value))
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(type(value).__name__)
