"""What a program may do with an object of the tests', such as a callback, a node or a mock.

It may use the object as the tests meant it to. It may not walk from there to a frame, a module, a
closure or a function's globals, nor change what the tests will ask of a mock.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .handles import SPECIAL

_TESTS = ("__main__", "test_solution")
_OPEN_LIBRARIES = (
    "_io",
    "io",
    "tempfile",
    "queue",
    "re",
    "random",
    "sqlite3",
    "xml.etree.ElementTree",
)
_OPEN_CLASSES = ("types.SimpleNamespace", "argparse.Namespace")
_GENERATOR = ("send", "throw", "close")
_INERT = ("frame", "code", "traceback", "cell", "module", "mappingproxy")
_NAMES = ("__name__", "__qualname__", "__doc__")


def allows(verb: str, target: Any, values: tuple[Any, ...]) -> bool:
    """Whether the program may ask this about an object that it was given."""
    is_class = isinstance(target, type)
    kind = target if is_class else type(target)
    is_own = kind.__module__ in _TESTS and not hasattr(kind, "failureException")
    if kind.__name__ in _INERT or (is_class and not is_own):
        return False
    if verb == "special":
        return type(values[0]) is str and values[0] in SPECIAL
    if verb not in ("getattr", "setattr", "delattr"):
        return verb in ("call", "await") or (verb in ("copy", "deepcopy", "dir") and is_own)
    if type(name := values[0]) is not str:
        return False
    if name.startswith("__"):
        return verb == "getattr" and (name in _NAMES or (name == "__dict__" and is_own > is_class))
    if verb != "getattr" and (is_class or callable(getattr(kind, name, None))):
        return False
    if (mock := sys.modules.get("unittest.mock")) and issubclass(kind, mock.NonCallableMock):
        return (verb == "getattr" and name in ("called", "call_count")) or (
            not name.startswith(("_", "assert"))
            and not hasattr(mock.NonCallableMock, name)
            and (name not in ("method_calls", "mock_calls"))
        )
    if is_own:
        bases = (*kind.__mro__, *type.mro(type(kind)))
        owner = next((base for base in bases if name in vars(base)), kind)
        return owner.__module__ in _TESTS or not name.startswith(("_", "format"))
    if kind is FunctionType:  # A decorator may keep its count there.
        return target.__module__ in _TESTS
    if kind.__name__ == "generator":
        return name in _GENERATOR
    is_open = (
        kind.__module__ in _OPEN_LIBRARIES or f"{kind.__module__}.{kind.__name__}" in _OPEN_CLASSES
    )
    return is_open and not name.startswith("_")


class Attributes:
    """Copies of objects' `__dict__`. A `__reduce_ex__` in a real one would steer `copy`."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[dict[str, Any], Any]] = {}

    def copy_of(self, target: Any) -> dict[str, Any]:
        """What the program is given."""
        copy = dict(vars(target))
        self._copies[id(copy)] = copy, target
        return copy

    def write_back(self, container: Any) -> None:
        """If it is such a copy, sets those of its entries that the program may set."""
        if id(container) in self._copies:
            copy, target = self._copies[id(container)]
            vars(target).update({k: v for k, v in copy.items() if allows("setattr", target, (k,))})


def parameters(function: Any) -> str:
    """As a `lambda` would have them. A default may be an expected value, so each is None."""
    found = import_module("inspect").signature(function)
    bare = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else None
        )
        for each in found.parameters.values()
    ]
    return str(type(found)(bare))[1:-1]


def library_name(value: Any) -> list[str] | None:
    """The module and name under which the program can import its own copy, if it can."""
    if type(value) is ModuleType:
        return None if value.__name__ in _TESTS else [value.__name__, ""]
    if isinstance(value, type) or type(value) in (FunctionType, BuiltinFunctionType):
        module, name = str(value.__module__), value.__name__
        if module not in _TESTS and getattr(sys.modules.get(module), name, None) is value:
            return [module, name]
    return None
