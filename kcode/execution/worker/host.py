"""The program's process under tests: it loads the code, then does what the tests ask of it.

Nothing here is trusted. The program may replace all of it, and gains only the choice of answers.
"""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Set, Sized
from importlib import import_module
from os import _exit, write
from typing import Any, NoReturn

from . import judge, tracebacks
from .batches import Batch
from .child import REPORT
from .handles import SIGNATURE, Handle
from .link import DATA_FRAMES, LINK, Link, loaded_class, with_room
from .wire import ATOMS, Reader, Writer, base_value

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

CONSOLE = (
    (sys, "stdin"),
    (sys, "stdout"),
    (sys, "stderr"),
    (builtins, "input"),
    (builtins, "print"),
)
"""What the tests can replace for the program from their own process."""

_REHEARSALS = 10
_SAMPLE = "from typing import List\ndef f(x: List[int], y): return [n + 1 for n in x if y]"
_SAMPLE_MESSAGES = (
    b'["ready",[],[null],null]',
    b'["global",[],["f"],[[],[]]]',
    b'["call",[],[["yours",0],null,["builtins.list",1,[],[1,2.5]],"a"],[[],[]]]',
    b'["call",[],[["yours",0],null,["builtins.list",2,[],[1,2.5]],"a"],[[],[1]]]',
)


def run(job: dict[str, Any]) -> None:
    """`definitions` has the source of each import or class of the task's that the code may lack."""
    namespace = judge.load(job["code"], job["prelude"])
    for name, source in job["definitions"]:
        if name not in namespace and (name == "*" or name in job["code"]):
            with contextlib.suppress(Exception):  # The tests meet the same error.
                exec(source, defined := {"__name__": "solution"})
                namespace.update({k: v for k, v in defined.items() if k not in namespace})
    Host(namespace, job).serve()


class Host(Link):
    """The program's end of the link."""

    def __init__(self, namespace: dict[str, Any], job: dict[str, Any]) -> None:
        super().__init__(-1)
        self.twins = dict.fromkeys(job["twins"], namespace)
        self._namespace, self._code = namespace, job["code"]
        self._console: dict[int, Any] = {}  # What the program had in place of each replacement.
        self._raised: BaseException | None = None
        self._batch = Batch(self, lambda value: self._send("return", [value], False))

    def serve(self) -> NoReturn:
        """Until the tests' process ends."""
        while True:
            with self._lock:
                message = with_room(DATA_FRAMES, self._receive)
            self._answer(message)

    def perform(self, verb: str, target: Any, *values: Any) -> Any:
        if verb == "global":
            return (self._namespace[target],) if target in self._namespace else ()
        if verb == "bind":
            return self._namespace.update({target: values[0]})
        if verb == "surround":
            return self._surround(target, *values)
        if verb == "batch":
            return self._batch.run(target, *values)
        if verb == "odd":
            return self._batch.odd()
        if verb == "story":
            earlier = tracebacks.parts(self._raised, {judge.CODE: self._code}, skip=1)
            return tuple(earlier)
        if verb in _VERBS:
            return _VERBS[verb](target, *values)
        return super().perform(verb, target, *values)

    def attribute(self, handle: Any, name: str) -> Any:
        """A callback's signature is that of an empty function with its parameters."""
        if name not in SIGNATURE or type(handle).__name__ not in ("function", "method"):
            return super().attribute(handle, name)
        stub = eval(f"lambda {self.ask('parameters', handle)}: None")
        return stub.__code__ if name == "__code__" else import_module("inspect").signature(stub)

    def lost(self, error: BaseException | None) -> NoReturn:
        if error is not None:
            write(REPORT, judge.raised(error))
        _exit(int(error is not None))

    def same_class(self, module: str, name: str) -> type | None:
        return None if module in ("__main__", "test_solution") else loaded_class(module, name)

    def pack_other(self, value: Any, writer: Writer) -> Any:
        """An object in a container brings its plain value, so that no comparison need ask."""
        packed = super().pack_other(value, writer)
        if packed[0] == "error" and type(value).__module__ == "solution":
            packed.append(self._number(value))  # So that the tests can use its methods.
        if packed[0] == "object" and writer.depth and type(value).__eq__ is not object.__eq__:
            packed.append(Writer(super().pack_other).pack(plain_value(value)))
        return packed

    def unpack_other(self, packed: list[Any], reader: Reader) -> Any:
        if packed[0] != "named":
            return super().unpack_other(packed, reader)
        module = import_module(packed[1])
        return getattr(module, packed[2]) if packed[2] else module

    def error_parts(self, error: BaseException) -> tuple[Any, ...]:
        self._raised = error
        return (*super().error_parts(error)[:-1], tuple(tracebacks.places(error)))

    def _surround(self, replaced: tuple[bool, ...], folder: str, recursion_limit: int) -> None:
        for index, (module, name) in enumerate(CONSOLE):
            if replaced[index] and index not in self._console:
                self._console[index] = getattr(module, name)
                stream = _Stream(self, name)
                setattr(module, name, stream if module is sys else stream.call)
            elif not replaced[index] and index in self._console:
                setattr(module, name, self._console.pop(index))
        if folder:
            os.chdir(folder)
        sys.setrecursionlimit(max(recursion_limit, sys.getrecursionlimit()))


def rehearsed(serve: Callable[[], object]) -> None:
    """Calls `serve` once Python has adapted this code to its use, or else each fork would."""
    kept = os.dup(LINK)
    os.dup2(1, LINK)  # The null device.
    for _ in range(_REHEARSALS):
        _Rehearsal().serve_all()
    os.dup2(kept, LINK)
    os.close(kept)
    serve()


class _Rehearsal(Host):
    def __init__(self) -> None:
        super().__init__({}, {"twins": [], "code": ""})
        exec(compile(_SAMPLE, judge.CODE, "exec", dont_inherit=True), self._namespace)
        self._unread = list(reversed(_SAMPLE_MESSAGES))

    def serve_all(self) -> None:
        while self._unread:
            self._answer(with_room(DATA_FRAMES, self._receive))

    def _read(self) -> bytes:
        return self._unread.pop()


class _Stream(io.TextIOBase):
    """One of `CONSOLE`, in the tests' process."""

    def __init__(self, host: Host, name: str) -> None:
        self._host, self._name = host, name

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        return self._host.ask("console", self._name, "__call__", arguments, keywords, lends=False)

    def _method(self, name: str, argument: Any) -> Any:
        return self._host.ask("console", self._name, name, (argument,), {}, lends=False)

    def write(self, text: str) -> Any:
        return self._method("write", text)

    def read(self, size: int | None = -1) -> Any:
        return self._method("read", size)

    def readline(self, size: int = -1) -> Any:  # type: ignore[override]
        return self._method("readline", size)

    @property
    def buffer(self) -> _Bytes:
        return _Bytes(self)


class _Bytes(io.BufferedIOBase):
    def __init__(self, text: _Stream) -> None:
        self._text = text

    def write(self, data: Any) -> int:
        self._text.write(bytes(data).decode())
        return len(data)

    def read(self, size: int | None = -1) -> Any:
        return self._text.read(size).encode()

    def readline(self, size: int | None = -1) -> Any:
        return self._text.readline(size or -1).encode()


def plain_value(value: Any) -> Any:
    """The one plain value that an object stands for, or `NotImplemented`.

    It is made from the object alone, so the object has one guess and is told nothing.
    """
    if (base := base_value(value)) is not NotImplemented:
        return base
    for make in _forms(value):
        try:
            if (value == (candidate := make(value))) is True:
                return candidate
        except Exception:  # An honest `__eq__` may assume its own type.
            continue
    return NotImplemented


def _forms(value: Any) -> Iterator[Any]:
    kind = type(value)
    yield from (form for form in (int, float, complex) if hasattr(kind, f"__{form.__name__}__"))
    if isinstance(value, (Mapping, Set)):
        yield dict if isinstance(value, Mapping) else set
    elif isinstance(value, Sized):
        yield from (list, tuple, bytes)
    if parts := tuple(_attributes(value).values()):
        yield lambda _: parts[0] if len(parts) == 1 else parts
    if kind.__str__ is not object.__str__:
        yield str


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    found = {
        name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)
    }
    return {**found, **getattr(value, "__dict__", {})}


def _state(root: Any) -> list[Any]:
    """The attributes of an object and of each that it leads to, which stand there as numbers."""
    objects, numbers = [root], {id(root): 0}

    def flat(value: Any) -> Any:
        if type(value) in ATOMS or isinstance(value, (Handle, type)):
            return value
        if isinstance(value, (list, tuple)):
            return tuple(map(flat, value))
        if isinstance(value, dict):
            return {key: flat(item) for key, item in value.items()}
        if not _attributes(value):
            return value.tolist() if hasattr(value, "tolist") else value
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return ("object", numbers[id(value)])

    return [(flat(_attributes(each)), flat(base_value(each))) for each in objects]


_VERBS: dict[str, Any] = {
    "ready": bool,
    "value": plain_value,
    "state": _state,
    "seed": random.setstate,
}
