"""Plain data as JSON, which is safe to read whoever wrote it.

None, booleans, numbers and strings stand for themselves. Any other value is a list that opens with
a tag. A container that can change has a number, so that cycles and shared parts survive, and one
that the reader already has under that number is refilled in place.
"""

from __future__ import annotations

import builtins
import collections
import itertools
import sys
from _json import encode_basestring, make_encoder
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from importlib import import_module
from json import JSONDecoder
from typing import Any

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

ATOMS = frozenset({type(None), bool, int, float, str})
PREDICATES = ("startswith", "endswith", "issubset", "issuperset", "isdisjoint", "equals")
"""The methods that tests judge with, and so hand an expected value."""
_DECIMAL_BITS = 2000  # A longer integer goes in hexadecimal, which takes linear time.
_DTYPE_KINDS = "biufcSUmM"

# The C functions behind `json`, which take less time and use nothing that a program may patch.
_encode: Any = make_encoder(None, repr, encode_basestring, None, ":", ",", False, False, True)
_decode: Any = vars(JSONDecoder())["scan_once"]


def dumps(packed: Any) -> str:
    """JSON, in which any character but a control one stands as it is."""
    return "".join(_encode(packed, 0))


def loads(text: str) -> Any:
    """The reverse."""
    return _decode(text, 0)[0]


def _text(data: Any) -> str:
    return b2a_base64(data, newline=False).decode()


def _clock(value: Any) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo]


# For each class whose values never change, the arguments that make a value again.
_ARGUMENTS: dict[str, Callable[[Any], Iterable[Any]]] = {
    "builtins.complex": lambda v: [v.real, v.imag],
    "builtins.range": lambda v: [v.start, v.stop, v.step],
    "builtins.slice": lambda v: [v.start, v.stop, v.step],
    "builtins.frozenset": lambda v: [tuple(v)],
    "decimal.Decimal": lambda v: [str(v)],
    "fractions.Fraction": lambda v: [v.numerator, v.denominator],
    "datetime.date": lambda v: [v.year, v.month, v.day],
    "datetime.time": _clock,
    "datetime.datetime": lambda v: [v.year, v.month, v.day, *_clock(v)],
    "datetime.timedelta": lambda v: [v.days, v.seconds, v.microseconds],
    "datetime.timezone": lambda v: v.__getinitargs__(),
    "zoneinfo.ZoneInfo": lambda v: [v.key],
    "pathlib.PosixPath": lambda v: [str(v)],
    "pathlib.PurePosixPath": lambda v: [str(v)],
    "uuid.UUID": lambda v: [v.hex],
}
# For each class of containers that can change, the arguments that make an empty one.
_CONTAINERS: dict[str, Callable[[Any], Iterable[Any]]] = {
    **dict.fromkeys(["builtins.list", "builtins.dict", "builtins.set"], lambda v: ()),
    **dict.fromkeys(["builtins.bytearray", "collections.Counter"], lambda v: ()),
    "collections.OrderedDict": lambda v: (),
    "collections.defaultdict": lambda v: [v.default_factory],
    "collections.deque": lambda v: [(), v.maxlen],
    "array.array": lambda v: [v.typecode],
    "numpy.ndarray": lambda v: [v.shape, v.dtype.str],
}
_VIEWS: dict[str, Callable[[Any], Any]] = {
    "builtins.dict_keys": lambda items: dict.fromkeys(items).keys(),
    "builtins.dict_values": lambda items: dict(enumerate(items)).values(),
    "builtins.dict_items": lambda items: dict(items).items(),
}
_SINGLETONS = {"builtins.ellipsis": ..., "builtins.NotImplementedType": NotImplemented}
_BASES: dict[type, Callable[[Any], Any]] = {
    int: int.__index__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda v: bytes(memoryview(v)),
    tuple: lambda v: tuple(tuple.__iter__(v)),
    list: list.copy,
    dict: lambda v: dict(dict.items(v)),
}
CLASSES = frozenset({*_ARGUMENTS, *_CONTAINERS, *(f"builtins.{k.__name__}" for k in _BASES)})
"""The names of the classes of plain data."""

# A subclass that adds no more than these behaves as its base does.
_INERT = {"__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__init__", "__new__"}
_INERT |= {"__firstlineno__", "__static_attributes__", "__annotations__"}

_named_tuples: dict[tuple[str, ...], Any] = {}


class Table:
    """The numbered containers that one side knows. The two sides count in opposite directions."""

    def __init__(self, step: int = 1) -> None:
        self.containers: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._unused = itertools.count(step, step)

    def number(self, container: Any) -> int:
        """Its number, which is new if it has none."""
        number = self._numbers.get(id(container), 0)
        if self.containers.get(number) is not container:
            self.add(number := next(self._unused), container)
        return number

    def add(self, number: int, container: Any) -> None:
        """Knows it from now on."""
        self.containers[number], self._numbers[id(container)] = container, number

    def keep_only(self, numbers: set[int]) -> None:
        """Forgets the others."""
        for number in self.containers.keys() - numbers:
            self._numbers.pop(id(self.containers.pop(number)), None)


class Writer:
    """Packs one message. `other(value, writer)` packs what is not plain data.

    `seen` has the number of each container met, and `roots` of those that lay in no other.
    """

    def __init__(self, other: Callable[[Any, Writer], Any], table: Table | None = None) -> None:
        self._other, self._table = other, table or Table()
        self.seen: set[int] = set()
        self.roots: list[int] = []
        self.depth = self._containers_open = 0

    def pack(self, value: Any) -> Any:
        """What JSON can hold."""
        kind = type(value)
        if kind in ATOMS:
            is_long = kind is int and value.bit_length() > _DECIMAL_BITS
            return ["int", hex(value)] if is_long else value
        if kind is tuple:
            return ["tuple", self._inner(value)]
        if kind is list:
            return self._container(value, "builtins.list", (), value)
        packed = self._library_value(value, kind) if type(kind).__module__ in _USUAL else None
        return self._other(value, self) if packed is None else packed[0]

    def _inner(self, values: Any) -> list[Any]:
        if ATOMS.issuperset(map(type, values)):
            return list(values)
        self.depth += 1
        packed = list(map(self.pack, values))
        self.depth -= 1
        return packed

    def _container(self, value: Any, name: str, arguments: Any, items: Any) -> list[Any]:
        if (number := self._table.number(value)) in self.seen:
            return ["again", number]
        self.seen.add(number)
        if not self._containers_open:
            self.roots.append(number)
        self._containers_open += 1
        packed = [name, number, arguments and self._inner(arguments), self._inner(items)]
        self._containers_open -= 1
        return packed

    def _library_value(self, value: Any, kind: type) -> tuple[Any] | None:
        name = name_of(kind)
        if name.startswith("numpy.") and isinstance(value, sys.modules["numpy"].generic):
            is_plain = value.dtype.kind in _DTYPE_KINDS
            return (["scalar", value.dtype.str, _text(value.tobytes())],) if is_plain else None
        if name in _CONTAINERS:
            if name == "numpy.ndarray" and value.dtype.kind not in _DTYPE_KINDS + "O":
                return None
            return (self._container(value, name, _CONTAINERS[name](value), _items(value)),)
        if name in _ARGUMENTS:
            return ([name, self._inner(_ARGUMENTS[name](value))],)
        if name in _VIEWS:
            return ([name, self._inner(list(value))],)
        if name in _SINGLETONS:
            return ([name],)
        if kind is bytes:
            return (["bytes", _text(value)],)
        if name == "re.Pattern":
            return (["pattern", self.pack(value.pattern), value.flags],)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            fields: tuple[str, ...] = vars(kind).get("_fields", ())
            if {name for name in _added(kind, tuple) if name[0] != "_"} == {*fields}:
                _named_tuples[(kind.__name__, *fields)] = kind
                return (["named tuple", [kind.__name__, *fields], self._inner(value)],)
        base = _plain_base(kind)
        if base and _added(kind, base) <= _INERT and not getattr(value, "__dict__", None):
            return (self.pack(base_value(value)),)
        return None


_USUAL = ("builtins", "abc")  # The modules of the metaclasses that plain data has.


class Reader:
    """Unpacks one message, and raises if it is malformed. The arguments are as for `Writer`.

    NumPy rounds a number to a float's width before comparing them, so that a half-precision
    infinity equals every large one. A reader that `widens` gives no such float.
    """

    def __init__(
        self,
        other: Callable[[Any, Reader], Any],
        table: Table | None = None,
        widens: bool = False,
        refills: bool = True,
    ) -> None:
        self._other, self._table, self._widens = other, table or Table(), widens
        self._refills = refills
        self.seen: set[int] = set()
        self.roots: list[int] = []
        self._containers_open = 0

    def unpack(self, packed: Any) -> Any:
        """The value."""
        if type(packed) is not list:
            if type(packed) is dict:
                raise ValueError("an object in place of a value")
            return packed
        tag = packed[0]
        if tag in _CONTAINERS:
            return self._container(*packed)
        if tag == "tuple":
            return tuple(self.unpack_all(packed[1]))
        if tag == "again":
            return self._table.containers[packed[1]]
        if tag == "int":
            return int(packed[1], 16)
        if tag == "bytes":
            return a2b_base64(packed[1])
        if tag in _ARGUMENTS:
            return class_named(tag)(*self.unpack_all(packed[1]))
        if tag in _VIEWS:
            return _VIEWS[tag](self.unpack_all(packed[1]))
        if tag in _SINGLETONS:
            return _SINGLETONS[tag]
        if tag == "scalar":
            dtype = _dtype(packed[1])
            return (
                self._widened(_array(packed[2], packed[1]))[0] if dtype.itemsize else dtype.type()
            )
        if tag == "pattern":
            return import_module("re").compile(self.unpack(packed[1]), int(packed[2]))
        if tag == "named tuple":
            if (key := tuple("" if n in PREDICATES else n for n in packed[1])) not in _named_tuples:
                _named_tuples[key] = collections.namedtuple(key[0], key[1:], rename=True)
            return tuple.__new__(_named_tuples[key], self.unpack_all(packed[2]))
        return self._other(packed, self)

    def unpack_all(self, items: list[Any]) -> list[Any]:
        """The values of a list."""
        return items if ATOMS.issuperset(map(type, items)) else list(map(self.unpack, items))

    def _container(self, name: str, number: int, arguments: list[Any], items: list[Any]) -> Any:
        kind: Any = list if name == "builtins.list" else class_named(name)
        if not self._containers_open:
            self.roots.append(number)
        self._containers_open += 1
        arguments = arguments and self.unpack_all(arguments)
        value: Any = self._table.containers.get(number)
        is_new = type(value) is not kind
        if is_array := name == "numpy.ndarray":
            arguments = [arguments[0], "O" if arguments[1] == "|O" else _dtype(arguments[1])]
            is_new = is_new or [value.shape, value.dtype] != arguments
            kind = sys.modules["numpy"].zeros  # An unfilled one would show this process's memory.
        if is_new:
            self._table.add(number, value := kind(*arguments))
        self.seen.add(number)
        items = self.unpack_all(items)
        if is_new or self._refills:
            (_fill_array if is_array else _fill)(value, items)
        self._containers_open -= 1
        return self._widened(value) if is_array else value

    def _widened(self, array: Any) -> Any:
        if self._widens and array.size == 1 and array.dtype.char in "efF":
            is_coarse = array.dtype.char == "e" or sys.modules["numpy"].isinf(array).any()
            return array.astype("D" if array.dtype.kind == "c" else "d") if is_coarse else array
        return array


def forget_classes() -> None:
    """Those of the named tuples that have crossed."""
    _named_tuples.clear()


def name_of(kind: type) -> str:
    """Such as `collections.deque`, less any private module on the way."""
    return f"{str(kind.__module__).partition('._')[0]}.{kind.__name__}"


def class_named(name: str) -> Any:
    """One of `CLASSES`."""
    module, _, member = name.partition(".")
    return getattr(sys.modules.get(module) or import_module(module), member)


def base_value(value: Any) -> Any:
    """An instance of a plain class's subclass as one of that class, or else `NotImplemented`."""
    if (base := _plain_base(type(value))) is None:
        return NotImplemented
    if base in _BASES:
        return _BASES[base](value)
    if (name := name_of(base)) in _ARGUMENTS:
        return base(*_ARGUMENTS[name](value))
    if name == "numpy.ndarray":
        return value.view(base)
    _fill(copy := base(*_CONTAINERS[name](value)), _items(value))
    return copy


def fingerprint(value: Any, other: Callable[[Any], Any] = id) -> bytes:
    """Equal for equal plain data. `other` stands in for whatever else it holds."""
    packed = Writer(lambda part, _: ["other", other(part)]).pack(value)
    return dumps(packed).encode(errors="surrogatepass")


def _plain_base(kind: type) -> Any:
    return next((base for base in kind.__mro__ if name_of(base) in CLASSES), None)


def _added(kind: type, base: type) -> set[str]:
    return {name for each in kind.__mro__ if each not in base.__mro__ for name in vars(each)}


def _items(container: Any) -> Any:
    if isinstance(container, dict):
        return [*container.keys(), *container.values()]
    if isinstance(container, bytearray):
        return [_text(container)]
    if hasattr(container, "dtype"):
        return list(container.flat) if container.dtype.hasobject else [_text(container.tobytes())]
    return container


def _fill(container: Any, items: Any) -> None:
    if type(container) is list:
        container[:] = items
    elif isinstance(container, dict):
        container.clear()
        half = len(items) // 2
        pairs = zip(items[:half], items[half:])  # noqa: B905
        container.update(dict(pairs) if type(container) is collections.Counter else pairs)
    elif isinstance(container, bytearray):
        container[:] = a2b_base64(items[0])
    elif isinstance(container, set):
        # Published answers depend on a set's order, which depends on how it was filled.
        for source in (list, frozenset, lambda items: list(items)[::-1]):
            container.clear()
            container.update(source(items))
            if all(map(_is, container, items)):
                break
    else:
        while container:
            container.pop()
        container.extend(items)


def _is(first: Any, second: Any) -> bool:
    return first is second


def _fill_array(array: Any, items: list[Any]) -> None:
    if array.dtype.hasobject:
        for index, item in zip(sys.modules["numpy"].ndindex(array.shape), items):  # noqa: B905
            array[index] = item
    elif array.size and array.flags.writeable:
        array[...] = _array(items[0], array.dtype.str).reshape(array.shape)


def _array(text: str, dtype: str) -> Any:
    return import_module("numpy").frombuffer(a2b_base64(text), _dtype(dtype))


def _dtype(name: str) -> Any:
    if (
        type(name) is not str
        or (dtype := import_module("numpy").dtype(name)).kind not in _DTYPE_KINDS
    ):
        raise ValueError("an array that is not plain data")
    return dtype
