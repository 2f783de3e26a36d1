"""Stand-ins for the objects and classes that stay in the other process."""

from __future__ import annotations

import builtins
from types import MethodType
from typing import Any

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()  # noqa: SIM905
_UNARY = "neg pos abs invert round int float complex index trunc floor ceil bool len hash"
_PROTOCOLS = "call iter next reversed getitem setitem delitem enter exit aiter anext aenter aexit"

COMPARISONS = tuple(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
OPERATORS = tuple(f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i"))
SPECIAL = frozenset(
    {*COMPARISONS, *OPERATORS}
    | {f"__{name}__" for name in f"{_UNARY} {_PROTOCOLS} contains str repr format fspath".split()}
)
"""The special methods that a handle passes on, if its object has them."""

SIGNATURE = ("__signature__", "__code__")
READABLE = (
    *("__name__", "__qualname__", "__doc__", "__dict__", "__wrapped__", "__members__", "__array__"),
    *SIGNATURE,
)
"""The only special attributes. NumPy would take another, `__array_interface__`, for an address."""


class Mirror(type):
    """The class of a handle, which also stands for the class of its object."""

    _kcode_link: Any

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        """Makes an instance in the other process."""
        return cls._kcode_link.call(cls, arguments, keywords)

    def __getattr__(cls, name: str) -> Any:
        return _attribute(cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls._kcode_link.ask("setattr", cls, name, value)

    def __instancecheck__(cls, value: Any) -> bool:
        is_named_tuple = isinstance(value, tuple) and type(value).__name__ == cls.__name__
        return is_named_tuple or type.__instancecheck__(cls, value)

    def __bool__(cls) -> bool:
        return True

    def __iter__(cls) -> Any:
        return cls._kcode_link.ask("special", cls, "__iter__")

    def __len__(cls) -> Any:
        return cls._kcode_link.ask("special", cls, "__len__")

    def __getitem__(cls, key: Any) -> Any:
        return cls._kcode_link.ask("special", cls, "__getitem__", key)


class Handle:
    """Whatever is done to it is done to its object, as far as its link allows."""

    __slots__ = ("__weakref__",)
    _kcode_link: Any
    _kcode_class: Any  # The class that it counts as here, if any.

    def __getattr__(self, name: str) -> Any:
        return _attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._kcode_link.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        self._kcode_link.ask("delattr", self, name)

    def __dir__(self) -> Any:
        return self._kcode_link.ask("dir", self)

    def __copy__(self) -> Any:
        return self._kcode_link.ask("copy", self)

    def __deepcopy__(self, memo: object) -> Any:
        return self._kcode_link.ask("deepcopy", self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        kind = type(self)
        return self._kcode_link.twin(kind.__name__) or self._kcode_class or kind


def mirror(
    link: Any, name: str, module: str, bases: list[type], special: list[str], counts_as: Any
) -> Any:
    """A class of handles, or of exceptions if a base is one."""
    members = {"_kcode_link": link, "__module__": module}
    if any(issubclass(base, BaseException) for base in bases):
        bases = [base for base in bases if issubclass(base, BaseException)]
        return Mirror(
            name, tuple(bases), {**members, "__str__": _message, "__getattr__": _attribute}
        )
    members |= {each: _METHODS[each] for each in special}
    members |= {"__slots__": (), "_kcode_class": counts_as, "__doc__": _DOC}
    if name == "function":
        members["__get__"] = _bound
    return Mirror(name, tuple(bases) or (Handle,), members)


def special_methods(kind: type) -> list[str]:
    """Those of `SPECIAL` that its instances have, other than by being objects."""
    found: dict[str, Any] = {}
    for base in reversed(kind.__mro__[:-1]):
        members = vars(base)
        found.update({name: members[name] for name in SPECIAL.intersection(members)})
    return [name for name, method in found.items() if method is not None]


def _attribute(owner: Any, name: str) -> Any:
    if name.startswith(("__", "_kcode_")) and name not in READABLE:
        raise AttributeError(name)
    return owner._kcode_link.attribute(owner, name)


def _method(name: str) -> Any:
    def method(self: Any, *arguments: Any) -> Any:
        return self._kcode_link.special(self, name, arguments)

    return method


def _call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return self._kcode_link.call(self, arguments, keywords)


def _bound(self: Any, instance: Any, owner: Any = None) -> Any:
    return self if instance is None else MethodType(self, instance)


def _message(error: BaseException) -> str:
    return str(vars(error).get("_kcode_message", ""))


_DOC = property(lambda self: _attribute(self, "__doc__"))
_METHODS = {name: _method(name) for name in SPECIAL} | {"__call__": _call}
