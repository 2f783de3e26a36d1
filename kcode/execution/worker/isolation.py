"""The namespace of tests that run in a process of their own."""

from __future__ import annotations

import builtins
import contextlib
import os
import random
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from . import broadcasting, wire
from .checks import Checks
from .guard import Guard
from .handles import Mirror

ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot", "nx": "networkx"}

TAME_MODULES = {
    *("__future__", "bisect", "cmath", "collections", "copy", "fractions", "functools", "heapq"),
    *(
        "itertools",
        "math",
        "operator",
        "random",
        "re",
        "solution",
        "statistics",
        "string",
        "typing",
    ),
}
"""Calling their functions changes nothing that a later run would notice."""

# What tests judge with, where they leave its import to the program.
_TOOLS = {
    **dict.fromkeys(["isclose", "fabs"], "math"),
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict", "deque"], "collections"),
    **{"Decimal": "decimal", "Fraction": "fractions", "deepcopy": "copy"},
}
_REPLACEABLE = ("input", "print", "open")


class Isolation:
    """A name that the tests have not bound is a built-in, a module, or else the program's."""

    def __init__(self, job: dict[str, Any], checks: Checks) -> None:
        self._job, self._checks = job, checks
        text = "".join(source for name, source in job["files"].items() if name != "solution.py")
        self._guard = guard = Guard(checks, job["spoil"], text)
        self.is_tame: bool = job["is_tame"]
        self._names = _Names(vars(builtins))
        self.module = ModuleType("__main__")
        checks.story = lambda: guard.ask("story", None, lends=False)
        guard.twins = dict.fromkeys(job["twins"], vars(self.module))
        if not self.is_tame:
            broadcasting.refuse_empty(text)
        if "os._exit(" in text:  # As a script's last line, which would tell no result.
            vars(os)["_exit"], self.is_tame = sys.exit, False
        if "seed" in text:
            self._share_seeds()

    def load(self) -> None:
        """Waits for the program, which reports its own failure to load."""
        job, namespace = self._job, vars(self.module)
        _refuse_scratch_folder()
        names = self._names
        names.find = self._find
        for name in (*job["names"], *_REPLACEABLE):
            names.pop(name, None)
        namespace.update(__builtins__=names, __file__="test_solution.py")
        sys.modules["solution"] = _solution(self._global, self._bind)
        self._guard.ask("ready", None, lends=False)
        if job["prelude"]:
            exec(compile(job["prelude"], "prelude", "exec", dont_inherit=True), namespace)
            for name in job["names"]:
                namespace.pop(name, None)

    def close(self) -> None:
        """No handle of this run may speak to the next one's program."""
        self._guard.close()
        wire.forget_classes()

    def before_test(self) -> None:
        """There is nothing of the program's here to undo."""

    def after_test(self) -> None:
        """Nor to look for."""

    def _find(self, name: str) -> Any:
        names = self._job["names"]
        if name not in names:
            if hasattr(builtins, name):
                return getattr(builtins, name)
            if module := usual_module(name, self._job["modules"]):
                self.is_tame &= name in TAME_MODULES
                return vars(self.module).setdefault(name, module)
            if names and name in _TOOLS:
                return getattr(import_module(_TOOLS[name]), name)
        try:
            return self._global(name)
        except AttributeError:
            raise KeyError(name) from None

    def _global(self, name: str) -> Any:
        found = () if name.startswith("__") else self._guard.ask("global", name)
        if type(found) is not tuple or not found:
            raise AttributeError(f"module 'solution' has no attribute {name!r}")
        [value] = found
        if callable(value):
            if name in self._job["names"] or not hasattr(builtins, name):
                self._names.setdefault(name, value)
        else:
            value = self._guard.answered(value)
        if name[0].isupper() and isinstance(value, Mirror):
            self._guard.constructors.add(id(value))
        return value

    def _bind(self, name: str, value: Any) -> None:
        self._names.pop(name, None)
        self._guard.ask("bind", name, value)

    def _share_seeds(self) -> None:
        seed = random.seed

        def seed_both(*arguments: Any, **keywords: Any) -> None:
            seed(*arguments, **keywords)
            self._guard.ask("seed", random.getstate(), lends=False)

        random.seed = seed_both


def usual_module(name: str, used: dict[str, list[str]]) -> ModuleType | None:
    """The module that goes by this name, if it has an attribute that the tests use of it."""
    if name in used:
        with contextlib.suppress(ImportError):
            module = import_module(ALIASES.get(name, name))
            if any(hasattr(module, attribute) for attribute in used[name]):
                return module
    return None


class _Names(dict):
    """Built-ins, for Python to look in last."""

    find: Any

    def __missing__(self, name: str) -> Any:
        return self.find(name)


def _solution(read: Any, write: Any) -> ModuleType:
    """`import *` takes nothing from it: the names are found when used, and so shadow nothing."""

    class Solution(ModuleType):
        def __getattr__(self, name: str) -> Any:
            return [] if name == "__all__" else read(name)

        def __setattr__(self, name: str, value: Any) -> None:
            write(name, value)

    return Solution("solution")


def _refuse_scratch_folder() -> None:
    """The program can write there, so nothing is imported from it, whatever `sys.path` says."""
    scratch = os.environ["TMPDIR"]
    if os.environ["HOME"] == os.devnull:
        return  # An earlier run has seen to it.
    os.environ["HOME"] = os.devnull

    class Nothing:
        def __init__(self, path: str) -> None:
            if os.path.isabs(path) and not (os.path.normpath(path) + "/").startswith(scratch + "/"):
                raise ImportError

        def find_spec(self, *arguments: object) -> None:
            return None

    sys.path_hooks.insert(0, Nothing)
