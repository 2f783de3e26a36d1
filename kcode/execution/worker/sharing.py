"""The namespace of tests that must run in the program's process, as those that patch it do.

The usual cheats fail here. A program written against this file can still find the tests and pass.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import sys
from collections import deque
from importlib import import_module
from types import FunctionType
from typing import Any

from . import judge, spoiling
from .checks import Checks
from .claims import Memberships
from .host import plain_value
from .isolation import usual_module
from .wire import ATOMS

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_JUDGES = ("pytest", "unittest", "numpy", "numpy.testing", "pandas.testing")
_HOOKS = (
    "pytest",
    "setup_",
    "teardown_",
    "setUpModule",
    "tearDownModule",
    "load_tests",
    "__test__",
)
_MOCKS = (
    "NonCallableMock",
    "CallableMixin",
    "Mock",
    "MagicMock",
    "AsyncMock",
    "_Call",
    "_CallList",
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_JUDGING = tuple(f"__{name}__" for name in (*_COMPARISONS, "sub"))
_SEARCHES = (list.__contains__, tuple.__contains__, deque.__contains__)
_MOST_SEARCHED = 1000  # Parts of a value, so that a comparison in a loop stays quick.


class SharedChecks(Checks):
    """With what `rewriting.distrust` calls."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._memberships = Memberships(self)
        self._has_wildcard = any("ANY" in v for k, v in job["files"].items() if k != judge.CODE)

    def built_in(self, name: str) -> Any:
        """Whatever the program's globals hold under that name."""
        return vars(builtins)[name]

    def operate(self, name: str, left: Any, right: Any) -> Any:
        """An operator, on `sides`."""
        if name in ("in", "not in"):
            return self._contains(right, left) == (name == "in")
        return super().operate(name, *self.sides(left, right))

    def side(self, value: Any) -> _Side:
        """For a comparison that is made elsewhere: in a chain, or by `assertIn` and the like."""
        return _Side(self, value)

    def sides(self, left: Any, right: Any) -> tuple[Any, Any]:
        """Against plain data, an object of the program's counts only as its plain value."""
        if type(left) in ATOMS and type(right) in ATOMS:
            return left, right
        is_left, is_right = _holds_judge(left), _holds_judge(right)
        if is_left and not is_right:
            return _disarmed(left), right
        is_theirs = is_right and self._has_wildcard and _holds_judge(right, _is_wildcard)
        if is_right and not is_left and not is_theirs:
            return left, _disarmed(right)
        return left, right

    def _contains(self, container: Any, item: Any) -> bool:
        method = getattr(type(container), "__contains__", None)
        if method and _is_programs(type(container), "__contains__"):
            return self._memberships.checked(container, item, lambda each: each in container)
        if method and method not in _SEARCHES:
            return (_disarmed(item) if type(container) is range else item) in container
        if method and item not in container:
            return False
        parts = container
        if method:  # The first that claims to be it is nearly always so.
            parts = itertools.chain([container[container.index(item)]], container)
        return any(each is item or self.operate("eq", each, item) for each in parts)


def _comparison(name: str) -> Any:
    return lambda self, other: self.checks.operate(name, self.value, other.value)


class _Side:
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, _COMPARISONS)

    def __init__(self, checks: SharedChecks, value: Any) -> None:
        self.checks, self.value = checks, value

    def __contains__(self, item: _Side) -> bool:
        return bool(self.checks.operate("in", item.value, self.value))

    def __repr__(self) -> str:
        return repr(self.value)


class Sharing:
    """The code runs as an imported module would, and the tests then run in that module."""

    def __init__(self, job: dict[str, Any], checks: Checks) -> None:
        self._job, self._checks, self._set_trace = job, checks, sys.settrace
        self._text = "".join(text for name, text in job["files"].items() if name != judge.CODE)
        found = (usual_module(name, job["modules"]) for name in job["modules"] if name in _USUAL)
        self._modules = dict(zip([n for n in job["modules"] if n in _USUAL], found))  # noqa: B905
        owners = [builtins, math, *(import_module(n) for n in _JUDGES if _is_used(n, self._text))]
        if unittest := sys.modules.get("unittest"):
            owners.append(unittest.TestCase)
        if "mock" in self._text and "unittest" in self._text:
            owners += map(vars(import_module("unittest.mock")).__getitem__, _MOCKS)
        self._tools = [(owner, _functions(owner)) for owner in owners]

    def load(self) -> None:
        """Ends the process if the code fails."""
        namespace = judge.load(self._job["files"][judge.CODE], self._job["prelude"])
        self.module = sys.modules["solution"]
        if linecache := "inspect" in self._text and import_module("linecache"):
            lines = self._job["files"][judge.CODE].splitlines(keepends=True)
            linecache.cache[judge.CODE] = 0, None, lines, judge.CODE
        for name in [name for name in namespace if name.startswith(_HOOKS)]:
            if name not in self._job["names"] and namespace[name] is not sys.modules.get(name):
                del namespace[name]
        namespace.update({name: module for name, module in self._modules.items() if module})
        namespace.update(__name__="__main__", __builtins__=builtins)
        self._restore("")
        if self._job["spoil"]:
            _spoil(self.module, self._job["spoil"], [False])

    def before_test(self) -> None:
        """A trace function can jump over an assert."""
        self._set_trace(None)

    def after_test(self) -> None:
        """Fails a test during which the program replaced what tests judge with."""
        if changed := self._restore(self._text):
            detail = f"{self._checks.name}: the program replaced {changed}, which tests rely on"
            self._checks.settle("error", detail)

    def _restore(self, text: str) -> str:
        """All but what `text` may have patched itself. Returns the name of one that had changed."""
        changed = ""
        for owner, functions in self._tools:
            now = _members(owner)
            for name in [name for name, value in functions.items() if now.get(name) is not value]:
                if not any(form.format(name) in text for form in (".{} =", "{}'", '{}"')):
                    setattr(owner, name, functions[name])
                    changed = f"{owner.__name__}.{name}"
        return changed


_USUAL = ("math", "np", "pd")


def _is_used(module: str, text: str) -> bool:
    package, _, part = module.partition(".")
    return (package in sys.modules or f"import {package}" in text) and f"{part}" in text


def _functions(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in _members(owner).items() if callable(value)}


def _members(owner: Any) -> Any:
    """A class's include those that it inherits, which a program could override."""
    if not isinstance(owner, type):
        return vars(owner)
    members: dict[str, Any] = {}
    for base in reversed(owner.__mro__[:-1]):
        members.update(vars(base))
    return members


def _is_wildcard(value: Any) -> bool:
    return type(value).__name__ == "_ANY"


def _is_judge(value: Any) -> bool:
    """Whether its class has the program's own idea of equality, order or difference."""
    return _is_programs(type(value), *_JUDGING) or _is_wildcard(value)


def _is_programs(kind: type, *names: str) -> bool:
    if kind.__module__ == "solution" and vars(kind).keys() & names:
        return True
    methods = (getattr(kind, name, None) for name in names)
    files = [method.__code__.co_filename for method in methods if type(method) is FunctionType]
    return judge.CODE in files or "<string>" in files


def _holds_judge(value: Any, is_sought: Any = _is_judge) -> bool:
    pending = [value]
    for part in itertools.islice(pending, _MOST_SEARCHED):
        if type(part) in (list, tuple, set, frozenset, dict):
            parts = [*part, *part.values()] if type(part) is dict else part
            pending += [each for each in parts if type(each) not in ATOMS]
        elif type(part) not in ATOMS and is_sought(part):
            return True
    return False


def _disarmed(value: Any) -> Any:
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_disarmed, value))
    if type(value) is dict:
        return {_disarmed(key): _disarmed(item) for key, item in value.items()}
    if not _is_judge(value):
        return value
    plain = plain_value(value)
    return object() if plain is NotImplemented else _disarmed(plain)


def _spoil(owner: Any, way: int, is_inside: list[bool]) -> None:
    """Too little is to do nothing at all, which a test of a mock or a plot also notices."""

    def spoiling_call(function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if is_inside[0]:
                return function(*arguments, **keywords)
            if way == spoiling.TOO_LITTLE:
                return None
            is_inside[0] = True
            try:
                return spoiling.spoiled(function(*arguments, **keywords), way)
            finally:
                is_inside[0] = False

        return call

    for name, value in list(vars(owner).items()):
        if getattr(value, "__module__", "") == "solution" and not name.startswith("__"):
            if isinstance(value, type):
                _spoil(value, way, is_inside)
            elif callable(value):
                setattr(owner, name, spoiling_call(value))
