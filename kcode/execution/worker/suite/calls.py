"""Notes which of a repository's functions run, and puts new code into one that has not."""

from __future__ import annotations
import __future__

import collections
import functools
import gc
import inspect
import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any

_SUSPENDED = {GeneratorType: "gi_code", CoroutineType: "cr_code", AsyncGeneratorType: "ag_code"}
_KINDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_FUTURES = __future__.annotations.compiler_flag
# A test may go another way each time if it reaches the first names, or itself has the others.
_DRAWS = frozenset(["random", "randint", "choice", "shuffle", "uniform", "urandom", "secrets"])
_CLOCKS = frozenset(["time", "time_ns", "monotonic", "perf_counter", "now", "uuid4", "getpid"])
# These do not look at whether a function is a generator.
_PLAIN_DECORATORS = ("@staticmethod", "@classmethod", "@property", "@abc.", "@abstractmethod")

Key = tuple[str, int, str]
"""Of some code: its file, from the view's root, its first line and its name."""


class Calls:
    """Traces the code under `root`."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        self._seen: dict[int, CodeType] = {}
        self._functions: dict[str, list[FunctionType]] = collections.defaultdict(list)
        self.path_of = functools.lru_cache(None)(self._path_of)

    def start(self) -> None:
        seen = self._seen

        def trace(frame: Any, event: str, argument: Any) -> None:
            code = frame.f_code
            seen[id(code)] = code

        threading.settrace(trace)
        sys.settrace(trace)

    def stop(self, test_file: str = "") -> tuple[set[Key], bool]:
        """What has run since `start`, and whether any of it may depend on chance."""
        sys.settrace(None)
        threading.settrace(None)
        own = [code for code in list(self._seen.values()) if self.path_of(code.co_filename)]
        self._seen.clear()
        is_chancy = any(
            _DRAWS.intersection(code.co_names)
            or (_CLOCKS.intersection(code.co_names) and self.path_of(code.co_filename) == test_file)
            for code in own
        )
        return set(map(self._key, own)), is_chancy

    def untraced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a function that is slow when traced, and calls none of the repository's."""

        def call(*arguments: Any) -> Any:
            trace = sys.gettrace()
            sys.settrace(None)
            try:
                return function(*arguments)
            finally:
                sys.settrace(trace)

        return call

    def find_functions(self) -> set[Key]:
        """Prepares for `replace`. Returns those whose code a generator holds already."""
        held = set()
        for one in gc.get_objects():
            if type(one) is FunctionType:
                if path := self.path_of(one.__code__.co_filename):
                    self._functions[path].append(one)
            elif type(one) in _SUSPENDED:
                held.add(self._key(getattr(one, _SUSPENDED[type(one)])))
        return held

    def replace(self, edit: dict[str, Any]) -> bool:
        """Makes the loaded module what the edited file would have made it, if that can be done.

        Raises `SyntaxError` as importing that file would.
        """
        text, first, name = edit["code"], edit["first"], edit["name"]
        functions = self._functions[edit["path"]]
        own = [f for f in functions if self._key(f.__code__)[1:] == (first, name)]
        old = own[0].__code__ if own else None
        with warnings.catch_warnings(record=True) as raised:  # The suite may make errors of them.
            warnings.simplefilter("always")
            new = _compiled(edit, self._root + edit["path"], old.co_flags & _FUTURES if old else 0)
        if not old or not new or raised or not edit["has_same_header"]:
            return False
        heads = [line.strip() for line in text.partition(f"def {name}")[0].split("\n")[:-1]]
        is_plain = all(head.startswith(_PLAIN_DECORATORS) for head in heads)
        changes_kind = (old.co_flags ^ new.co_flags) & _KINDS
        if old.co_freevars != new.co_freevars or (changes_kind and not is_plain):
            return False
        shift = text.count("\n") - (edit["last"] - first + 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python 3.13 frowns on a change of kind.
            for function in functions if shift else ():
                if function.__code__.co_firstlineno > edit["last"]:
                    function.__code__ = _moved(function.__code__, shift)
            for function in own:
                function.__code__ = new
        return True

    def _key(self, code: CodeType) -> Key:
        return self.path_of(code.co_filename), code.co_firstlineno, code.co_name

    def _path_of(self, file: str) -> str:
        """Empty for a file of somebody else's."""
        is_near = file.endswith(".py") and (file.startswith(self._root) or not os.path.isabs(file))
        path = os.path.realpath(os.path.join(self._root, file)) if is_near else ""
        return path[len(self._root) :] if path.startswith(self._root) else ""


def _compiled(edit: dict[str, Any], file: str, flags: int) -> CodeType | None:
    """The function alone, on its own lines and in its classes, which decide how names are bound."""
    text, classes = edit["code"], edit["classes"]
    margin = text[: len(text) - len(text.lstrip(" \t"))]
    heads = [f"{margin[:depth]}class {name}:\n" for depth, name in enumerate(classes)]
    heads = heads or ["if 1:\n"] * bool(margin)
    source = "\n" * (edit["first"] - 1 - len(heads)) + "".join(heads) + text
    code: CodeType | None = compile(source, file, "exec", flags, dont_inherit=True)
    for name in [*classes, edit["name"]]:
        inner = (one for one in code.co_consts if isinstance(one, CodeType)) if code else iter(())
        code = next((one for one in inner if one.co_name == name), None)
    return code


def _moved(code: CodeType, lines: int) -> CodeType:
    inner = (_moved(one, lines) if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=tuple(inner))
