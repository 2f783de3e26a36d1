"""A function's fingerprint: its code, and that of the helpers and the constants that it reaches.

None of it is run. Installed libraries count by name alone, so that upgrading them changes nothing.
"""

import collections
import contextlib
import dis
import enum
import functools
import glob
import importlib
import importlib.util
import inspect
import math
import numbers
import os
import re
import sys
import sysconfig
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from kcode.training.fingerprints.code import CODE, Uses, digest, nested, read_code, same_code

# Each part by the names that lead to it. None is for state, which may differ from run to run.
Fingerprint = dict[str, str | None]

ITSELF = ""

_MOST_PARTS, _MOST_VALUES, _MOST_OBJECTS, _MOST_ARRAY_SIZE = 2000, 10_000, 64, 256
_IMPLICIT = {"__call__", "__getitem__", "__contains__", "__iter__"}
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)
_YEAR = 365 * 24 * 3600
_CREDENTIAL = re.compile(r"(api|access|auth|hf)_?(key|token)|secret_?key|password", re.IGNORECASE)
# A time of day or a random UUID, as in the name of a log.
_STAMP = re.compile(
    r"20\d\d-?[01]\d-?[0-3]\d[ T_-]?[0-2]\d[:_-]?[0-5]\d"
    r"|[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}"
)
_LONGEST_NAME = 100


def fingerprint(
    root: object, own: Collection[str] = (), opened: Collection[str] = ()
) -> Fingerprint:
    """The parts of anything callable.

    Args:
        root: a function, a partial, a method or an object.
        own: packages that are read though they are installed.
        opened: libraries of whose functions the closures are read, and not the code.
    """
    uses = Uses(mentioned=set(_IMPLICIT))
    while True:  # An attribute counts if code mentions it, and may lead to code that mentions more.
        walk = _Walk(uses, own, opened)
        parts = walk.parts(root)
        if walk.found == uses:
            return parts
        uses = walk.found


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[str]:
    """In words. What only one of them reaches shows as a change in the code that reaches it."""
    for path, now in new.items():
        if (was := old.get(path)) is None or now is None or was == now:
            continue
        if was.startswith(f"{CODE} ") and now.startswith(f"{CODE} "):
            if same_code(was, now) is False:
                yield f"the code of `{path}` is different" if path else "its code is different"
        elif " " in was or " " in now:
            yield f"`{path}` is different" if path else "it is another function"
        else:
            yield f"{f'`{path}`' if path else 'it'} was {was} and is now {now}"


def with_state(first: Fingerprint, later: Fingerprint) -> Fingerprint:
    """`first`, where all that has changed, come or gone by `later` is known to be state."""
    return {
        path: first.get(path) if first.get(path) == later.get(path) else None
        for path in first | later
    }


@functools.cache
def _is_installed(file: str | None) -> bool:
    """Whether a file is of Python, of kcode or of an installed library."""
    if not file or file in ("built-in", "frozen") or file.startswith("<frozen "):
        return True
    libraries = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2]
    path = Path(file)
    is_packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    # `pip install --target` leaves its record beside the package, wherever that is.
    records = (f"{glob.escape(str(folder))}-*.dist-info" for folder in path.parents)
    return is_packaged or any(map(path.is_relative_to, libraries)) or any(map(glob.glob, records))


class _Walk:
    """One pass, breadth first, that knows what the pass before it found of the code's `uses`."""

    def __init__(self, uses: Uses, own: Collection[str], opened: Collection[str]) -> None:
        self._uses, self._own, self._opened = uses, own, opened
        self.found = Uses()
        self.found.add(uses)

    def parts(self, root: object) -> Fingerprint:
        parts: Fingerprint = {}
        waiting, seen = collections.deque([(ITSELF, ITSELF, root)]), dict[int, object]()
        while waiting and len(parts) < _MOST_PARTS:
            path, name, value = waiting.popleft()
            if name in self._uses.written and not isinstance(value, ModuleType):
                parts[path] = None
                continue
            try:
                parts[path], inside = self._opened_up(name, value)
            except Exception:  # The caller's objects may raise anything, as a deleted array does.
                parts[path], inside = None, {}
            if inside and id(value) not in seen:
                seen[id(value)] = value
                for key, item in inside.items():
                    joint = "." * bool(path and not key.startswith("["))
                    waiting.append((f"{path}{joint}{key}", key, item))
        return parts

    def _opened_up(self, name: str, value: Any) -> tuple[str | None, dict[str, Any]]:
        """What a value is, and the values that it leads to."""
        kind = type(value)  # Not `isinstance`, which a proxy answers by running its own code.
        if issubclass(kind, functools.partial | MethodType | FunctionType):
            return self._function(value)
        if issubclass(kind, staticmethod | classmethod):
            return self._opened_up(name, value.__func__)
        if issubclass(kind, property | functools.cached_property):
            return self._opened_up(name, value.fget if issubclass(kind, property) else value.func)
        if issubclass(kind, (dict, *_CONTAINERS)):
            return self._container(name, value)
        if kind is str and _CREDENTIAL.search(name):  # It may be renewed.
            return None, {}
        if (plain := _plain(value)) is not NotImplemented:
            return plain, {}
        if issubclass(kind, ModuleType):
            is_own = self._is_own(value.__name__, vars(value).get("__file__"))
            return "a module", self._attributes(vars(value)) if is_own else {}
        if issubclass(kind, type):
            return "a class", self._members(value, value, {"__init__", "__post_init__"})
        if inspect.isbuiltin(value) or kind.__name__ == "ufunc":
            return value.__name__, {}
        held = {}
        with contextlib.suppress(AttributeError):
            held = object.__getattribute__(value, "__dict__")
        if "__wrapped__" in held and not self._is_own_class(kind):  # As by `functools.cache`.
            return self._opened_up(name, held["__wrapped__"])
        if _package(kind.__module__) in self._opened:
            return "an object", dict(held)
        is_record = kind.__name__ in ("SimpleNamespace", "Namespace")
        is_read = is_record or any(map(self._is_own_class, kind.__mro__))
        return "an object", self._members(kind, value) | self._attributes(held) if is_read else {}

    def _function(self, function: Any) -> tuple[str | None, dict[str, Any]]:
        """Arguments that are bound to a function stand where its defaults would."""
        if isinstance(function, MethodType):
            what, inside = self._opened_up(ITSELF, function.__func__)
            return what, inside | {"self": function.__self__}
        if isinstance(function, functools.partial):
            what, inside = self._opened_up(ITSELF, function.func)
            code = getattr(function.func, "__code__", None)
            names = code.co_varnames[: code.co_argcount] if code else ()
            names = names[isinstance(function.func, MethodType) :]
            bound = dict(zip(names, function.args, strict=False)) | function.keywords
            # Which arguments are bound is a part too, as a new one has nothing to be compared with.
            more = {"*args": function.args[len(names) :], "**kwargs": bound.keys() - inside.keys()}
            return what, inside | bound | more
        code, package = function.__code__, _package(function.__globals__.get("__name__"))
        inside = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # Not assigned yet.
                inside[name] = cell.cell_contents
        if not self._is_own(package, code.co_filename):
            if package in self._opened:
                return code.co_qualname, inside
            if hasattr(function, "__wrapped__"):
                return self._opened_up(ITSELF, function.__wrapped__)
            return function.__name__, {}
        what, uses = read_code(function)
        self.found.add(uses)
        defaults = (
            reversed(code.co_varnames[: code.co_argcount]),
            (function.__defaults__ or ())[::-1],
        )
        inside |= dict(zip(*defaults, strict=False)) | (function.__kwdefaults__ or {})
        return what, self._globals(function) | inside

    def _globals(self, function: FunctionType) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for step in (s for code in nested(function.__code__) for s in dis.get_instructions(code)):
            name = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not name.startswith("__"):
                found |= {name: function.__globals__[name]} if name in function.__globals__ else {}
            elif step.opname == "IMPORT_NAME":
                with contextlib.suppress(Exception):  # The function itself will meet any error.
                    spec = importlib.util.find_spec(_package(name))
                    if spec and self._is_own(name, spec.origin):
                        found[f"import {name}"] = importlib.import_module(name)
        return found

    def _container(self, name: str, value: Any) -> tuple[str | None, dict[str, Any]]:
        """A short one has a part for each item, and a long one is one part."""
        if len(value) > _MOST_OBJECTS or isinstance(value, set | frozenset):
            return f"values {digest(_contents(value, _MOST_VALUES))}", {}
        if isinstance(value, dict):
            items = {key: item for key, item in value.items() if isinstance(key, str | int)}
            # Of a table of settings, only those that are looked up.
            if name in self._uses.keyed and name not in self._uses.whole:
                return None, {f"[{k!r}]": v for k, v in items.items() if k in self._uses.keys}
            rest = {key: item for key, item in value.items() if key not in items}
            whole = digest([sorted(map(ascii, items)), _contents(rest, _MOST_VALUES)])
            return f"keys {whole}", {f"[{k!r}]": items[k] for k in sorted(items, key=ascii)}
        fields = getattr(value, "_fields", None) or [f"[{n}]" for n in range(len(value))]
        inside = dict(zip(fields, value, strict=True))
        if all(isinstance(item, str) for item in value):
            return f"values {digest(_contents(value, _MOST_VALUES))}", {}
        return f"{len(value)} items", self._members(type(value), value) | inside

    def _attributes(self, held: Mapping[str, Any]) -> dict[str, Any]:
        names = sorted(self._uses.mentioned & held.keys())
        return {name: held[name] for name in names if not name.startswith("__")}

    def _members(self, kind: type, holder: Any, more: Collection[str] = ()) -> dict[str, Any]:
        """The methods and the class attributes that are mentioned, overridden ones too."""
        found: dict[str, Any] = {}
        for base in filter(self._is_own_class, kind.__mro__):
            for name in sorted({*self._uses.mentioned, *more} & vars(base).keys()):
                member = vars(base)[name]
                if isinstance(member, MemberDescriptorType):  # A slot.
                    member = getattr(holder, name, None) if holder is not kind else None
                if not name.startswith("__") or _is_written_out(member):
                    found[f"{base.__name__}.{name}" if name in found else name] = member
        return found

    def _is_own_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        if module is None or kind.__module__ == "__main__":
            return True
        return self._is_own(kind.__module__, vars(module).get("__file__"))

    def _is_own(self, module: str | None, file: str | None) -> bool:
        return _package(module) in self._own or not _is_installed(file)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_written_out(method: object) -> bool:
    """Not so those that `dataclasses` makes, whose code depends on the release of Python."""
    return isinstance(method, FunctionType) and "__create_fn__" not in method.__code__.co_qualname


def _plain(value: Any) -> Any:
    """A simple value as text, None for one that tells where or when, or else `NotImplemented`."""
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return str(value.name)
    if value is None or kind is bool:
        return str(value)
    if issubclass(kind, os.PathLike) or (kind is str and _is_place(value)):
        return None
    if issubclass(kind, str | bytes):  # Never as it is, since it may be a key.
        return f"text {digest(value if kind is bytes else str(value))}"
    if issubclass(kind, re.Pattern):
        return f"pattern {digest([value.pattern, value.flags])}"
    if issubclass(kind, numbers.Real) and _is_clock(value):
        return None
    if issubclass(kind, numbers.Integral):
        return str(int(value)) if abs(value) < 10**12 else f"number {digest(hex(value))}"
    if issubclass(kind, numbers.Real):
        return f"{float(value):.12g}"
    if issubclass(kind, numbers.Number | range):
        return f"number {digest(str(value))}"
    if hasattr(kind, "tolist") and hasattr(kind, "shape"):
        if math.prod(value.shape) > _MOST_ARRAY_SIZE:
            return f"array {digest(tuple(value.shape))}"
        # Fewer digits, since another device may have computed it.
        items = np.ravel(value.tolist()).tolist()
        shown = [f"{item:.5g}" if isinstance(item, float) else _plain(item) for item in items]
        return shown[0] if len(shown) == 1 else f"array {digest(shown)}"
    return NotImplemented


def _is_place(text: str) -> bool:
    """Whether it is an absolute path, or a name that each process makes anew."""
    is_stamped = len(text) <= _LONGEST_NAME and _STAMP.search(text)
    return bool(is_stamped or re.fullmatch(r"(/[\w.~@+-][\w .~@+-]*){2,}/?", text))


def _is_clock(value: Any) -> bool:
    """Whether it is the date, in seconds, milliseconds or nanoseconds."""
    now = time.time()
    return any((now - _YEAR) * unit < value < (now + _YEAR) * unit for unit in (1, 1e3, 1e9))


def _contents(value: Any, room: int, depth: int = 0) -> Any:
    """The plain values in a container, as far as there is `room`. Other objects count as alike."""
    if not issubclass(type(value), (dict, *_CONTAINERS)):
        return _plain(value)
    if len(value) > room or depth > 8:
        return len(value)
    is_unordered = isinstance(value, dict | set | frozenset)
    items = value.items() if isinstance(value, dict) else value
    share = max(room // max(len(value), 1), 2)  # Equal, so that a set's order has no say.
    found = [_contents(item, share, depth + 1) for item in items]
    return sorted(map(ascii, found)) if is_unordered else found
