"""One end of the connection between the tests' process and the program's.

Either end asks, and while it waits for the reply, answers what the other asks in turn. Plain data
crosses as a copy, and anything else stays where it is and crosses as a handle.
"""

from __future__ import annotations

import builtins
import copy
import sys
from _thread import RLock
from abc import ABCMeta
from importlib import import_module
from os import read, write
from sys import getrecursionlimit, setrecursionlimit
from types import CoroutineType
from typing import Any, NoReturn

from . import handles, tracebacks
from .handles import Handle, Mirror
from .limits import MESSAGE_BYTES
from .loans import Loans
from .wire import ATOMS, PREDICATES, Reader, Writer, dumps, loads

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

LINK = 6
"""The descriptor, in both processes."""

_REPLIES = ("return", "return argument", "raise")
_AWAITABLE = ("async_generator_asend", "async_generator_athrow")
_ABSTRACT = ("abc", "collections.abc")
_HEADER = 4
_LONG, _MOST_FRAMES = 1 << 64, (1 << 31) - 1
_OWN_FRAMES = 12  # Those that a call across the link puts under a callback.
DATA_FRAMES = 12_000
"""For packing and unpacking, at three to a level of nesting."""


class Link:
    """What the two ends have in common. `step` is 1 at one and -1 at the other."""

    def __init__(self, step: int, widens: bool = False) -> None:
        """`widens` is as for `Reader`."""
        self.twins: dict[str, Any] = {}
        """By name, the namespace with this side's class of a name that both sides define."""
        self.attached = self.arrived = b""
        """Bytes that go as they are with the next message, and that came with the last."""
        self._lock, self._loans = RLock(), Loans(step)
        self._own: list[Any] = []  # By number, what the other side has handles to.
        self._own_numbers: dict[int, int] = {}
        self._theirs: dict[int, Any] = {}
        self._their_numbers: dict[int, int] = {}
        self._same: dict[int, Any] = {}  # By number, the other side's classes that exist here too.
        self._undescribed: list[Any] = []
        self._loop: Any = None
        self._widens = widens
        self._is_held = False  # No message changes a container that is here already.

    def ask(self, verb: str, *values: Any, lends: bool = True) -> Any:
        """What the other side returns or raises. Unless it `lends`, no change comes back."""
        with self._lock:
            with_room(DATA_FRAMES, self._send, verb, values, lends)
            while (message := with_room(DATA_FRAMES, self._receive))[0] not in _REPLIES:
                self._answer(message)
        reply, (value,), _ = message
        if reply == "raise":
            raise value
        return values[2:][value] if reply == "return argument" else value

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Calls a handle."""
        return self.ask("call", function, tuple(keywords) or None, *arguments, *keywords.values())

    def attribute(self, handle: Any, name: str) -> Any:
        """Reads a handle's attribute."""
        return self.ask("getattr", handle, name)

    def special(self, handle: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        """Calls a handle's special method."""
        if name in ("__exit__", "__aexit__"):
            arguments = (*arguments[:2], None)  # A traceback leads to frames.
        return self.ask("special", handle, name, *arguments)

    def twin(self, name: str) -> type | None:
        """This side's class for the other's of that name."""
        found = self.twins[name].get(name) if name in self.twins else None
        return found if isinstance(found, type) else None

    def perform(self, verb: str, target: Any, *values: Any) -> Any:
        """Does what the other side asked."""
        if verb == "call":
            if (names := values[0]) is None:
                return target(*values[1:])
            count = len(values) - len(names)
            return target(*values[1:count], **dict(zip(names, values[count:])))  # noqa: B905
        if verb == "special":
            return getattr(type(target), values[0])(target, *values[1:])
        if verb == "await":
            return self._await(target)
        return _VERBS[verb](target, *values)

    def owns(self, value: Any) -> bool:
        """Whether the other side was given a handle to it."""
        return id(value) in self._own_numbers

    def lost(self, error: BaseException | None) -> NoReturn:
        """Ends the process, as the other side has gone, or its message could not be read."""
        raise NotImplementedError

    def same_class(self, module: str, name: str) -> type | None:
        """The class here that may stand for the other side's."""
        raise NotImplementedError

    def special_methods(self, theirs: list[str]) -> list[str]:
        """Which a handle has, if its object has these."""
        return [*theirs, "__repr__", "__str__"]

    def heard(self, verb: str, values: list[Any], changed: list[Any]) -> None:
        """Sees each message that has arrived, and may change it."""

    def pack_other(self, value: Any, writer: Writer) -> Any:
        """Packs what is not plain data."""
        if (number := self._their_numbers.get(id(value))) is not None:
            return ["yours", number]
        if isinstance(value, type):
            return ["class", self._class_number(value)]
        kind = type(value)
        if isinstance(value, BaseException):
            return ["error", writer.pack(kind), *map(writer.pack, self.error_parts(value))]
        if kind is CoroutineType or kind.__name__ in _AWAITABLE:
            return ["awaitable", self._number(value), self._class_number(kind)]
        return ["object", self._number(value), self._class_number(kind)]

    def unpack_other(self, packed: list[Any], reader: Any) -> Any:
        """The reverse of `pack_other`."""
        tag, number = packed[:2]
        if tag == "yours":
            return self._own[number]
        if tag == "class":
            return self._same.get(number) or self._theirs[number]
        if tag == "error":
            error = _error(*reader.unpack_all(packed[1:6]))
            if packed[6:] and packed[6] not in self._theirs:
                self._meet(packed[6], error)
            return error
        if tag not in ("object", "awaitable"):
            raise ValueError("an unknown tag")
        if number not in self._theirs:
            if not issubclass(kind := self._theirs[packed[2]], Handle):
                raise ValueError("an object of no class")
            self._meet(number, object.__new__(kind))
        return self._awaited(self._theirs[number]) if tag == "awaitable" else self._theirs[number]

    def error_parts(self, error: BaseException) -> tuple[Any, ...]:
        """Its arguments, public attributes, message and frames."""
        arguments = error.args
        if isinstance(error, OSError) and error.filename is not None:
            arguments = (error.errno, error.strerror, error.filename)
        public = tuple(item for item in vars(error).items() if not item[0].startswith("_"))
        return arguments, public, tracebacks.message(error), ()

    def _await(self, awaitable: Any) -> Any:
        """A loop that is running here is held up by the call which led to this one."""
        asyncio = import_module("asyncio")
        held_up = asyncio._get_running_loop()
        self._loop = self._loop or asyncio.new_event_loop()
        loop = asyncio.new_event_loop() if self._loop.is_running() else self._loop
        asyncio._set_running_loop(None)
        try:
            return loop.run_until_complete(awaitable)
        finally:
            asyncio._set_running_loop(held_up)
            if loop is not self._loop:
                loop.close()

    async def _awaited(self, handle: Any) -> Any:
        return self.ask("await", handle)

    def _number(self, value: Any) -> int:
        if id(value) not in self._own_numbers:
            self._own_numbers[id(value)] = len(self._own)
            self._own.append(value)
        return self._own_numbers[id(value)]

    def _class_number(self, kind: type) -> int:
        if id(kind) not in self._own_numbers:
            own = [base for base in kind.__bases__ if not isinstance(base, Mirror)]
            bases = [self._class_number(base) for base in own if base is not object]
            names = [str(kind.__module__), kind.__name__]
            special = handles.special_methods(kind)
            self._undescribed.append([self._number(kind), *names, bases, special])
        return self._own_numbers[id(kind)]

    def _meet(self, number: int, stand_in: Any) -> None:
        self._theirs[number], self._their_numbers[id(stand_in)] = stand_in, number

    def _meet_class(self, number: int, module: str, name: str, bases: Any, special: Any) -> None:
        same = self.same_class(module, name)
        if same and issubclass(same, BaseException):
            self._theirs[number] = same
            return
        parents = [self._theirs[base] for base in bases]
        inherited = (getattr(parent, "_kcode_class", None) for parent in parents)
        counts_as = same or next(filter(None, inherited), None)
        special = self.special_methods(special)
        self._meet(number, handles.mirror(self, name, str(module), parents, special, counts_as))
        self._same[number] = same
        if module in _ABSTRACT and isinstance(abstract := loaded_class(module, name), ABCMeta):
            abstract.register(self._theirs[number])

    def _answer(self, message: list[Any]) -> None:
        """Empties `message`, so that a container which the callee did not keep is held nowhere."""
        verb, values, lends = message
        message.clear()
        try:
            result = with_room(_OWN_FRAMES, self.perform, verb, *values)
            reply = _returning(result, values[2:] if verb == "call" else ())
        except BaseException as error:
            reply = "raise", [error]
        result = values = None
        with self._lock:
            try:
                with_room(DATA_FRAMES, self._send, *reply, lends)
            except Exception as error:
                self._send("raise", [error.with_traceback(None)], lends)

    def _send(self, verb: str, values: Any, lends: bool) -> None:
        writer, packed = None, []
        for value in values:  # Most messages need no writer, and are twice as quick without.
            if (number := self._their_numbers.get(id(value))) is not None:
                packed.append(["yours", number])
            elif type(value) in ATOMS and (type(value) is not int or -_LONG < value < _LONG):
                packed.append(value)
            else:
                writer = writer or Writer(self.pack_other, self._loans.table if lends else None)
                packed.append(writer.pack(value))
        loans: Any = None
        if lends and (writer or not (loans := self._loans.pass_by(verb in _REPLIES))):
            writer = writer or Writer(self.pack_other, self._loans.table)
            loans = self._loans.sending(writer, verb in _REPLIES)
        classes, self._undescribed = self._undescribed, []
        data = dumps([verb, classes, packed, loans]).encode(errors="surrogatepass")
        parts = [data, b"\0", self.attached] if self.attached else [data]
        self.attached = b""
        data = b"".join([sum(map(len, parts)).to_bytes(_HEADER, "big"), *parts])
        try:
            written = write(LINK, data)
            while written < len(data):
                written += write(LINK, memoryview(data)[written:])
        except OSError:
            self.lost(None)

    def _receive(self) -> list[Any]:
        """The verb, the values, and whether they are lent."""
        try:
            data, _, self.arrived = self._read().partition(b"\0")
            verb, classes, packed, loans = loads(data.decode(errors="surrogatepass"))
            for description in classes:
                self._meet_class(*description)
            values = list(packed)
            if values and type(values[0]) is list and values[0][0] == "yours":
                values[0] = self.unpack_other(values[0], None)
            is_simple = ATOMS.issuperset(map(type, packed[values[0] is not packed[0] :]))
            if is_simple and (
                not loans or (not any(loans) and self._loans.pass_by(verb in _REPLIES))
            ):
                self.heard(verb, values, [])
            else:
                values = self._unpack(verb, packed, loans)
            if verb in _REPLIES and len(values) != 1:
                raise ValueError("not one value")
        except BaseException as error:
            self.lost(error)
        return [verb, values, bool(loans)]

    def _unpack(self, verb: str, packed: list[Any], loans: Any) -> list[Any]:
        table = self._loans.table if loans else None
        reader = Reader(self.unpack_other, table, self._widens, refills=not self._is_held)
        values = reader.unpack_all(list(packed))
        count = len(reader.roots)
        self.heard(verb, values, reader.unpack_all(loans[0]) if loans and loans[0] else [])
        if loans:
            self._loans.received(reader, count, loans[1], verb in _REPLIES)
        return values

    def _read(self) -> bytes:
        parts, size, end = [], 0, _HEADER
        while size < end:
            try:
                parts.append(read(LINK, 1 << 16))
            except OSError:
                self.lost(None)
            if not parts[-1]:
                self.lost(None)
            size += len(parts[-1])
            if end == _HEADER <= size:
                end += int.from_bytes(b"".join(parts)[:_HEADER], "big")
                if end > MESSAGE_BYTES:
                    raise ValueError(f"more than {MESSAGE_BYTES >> 20} MB")
        return b"".join(parts)[_HEADER:]


_VERBS: dict[str, Any] = {
    **{"getattr": getattr, "setattr": setattr, "delattr": delattr, "dir": dir},
    **{"copy": copy.copy, "deepcopy": copy.deepcopy},
}


def with_room(frames: int, function: Any, *arguments: Any) -> Any:
    """Calls it under a recursion limit that is higher by `frames`."""
    limit = getrecursionlimit()
    setrecursionlimit(raised := min(limit + frames, _MOST_FRAMES))
    try:
        return function(*arguments)
    finally:
        if getrecursionlimit() == raised:
            try:  # noqa: SIM105 (a program may have patched `contextlib`)
                setrecursionlimit(limit)
            except RecursionError:
                pass


def _returning(result: Any, arguments: Any) -> tuple[str, list[Any]]:
    """An argument that cannot change is named by its place, so that `f(x) is x` holds for it."""
    if type(result) in (tuple, str, bytes, frozenset):
        for index, argument in enumerate(arguments):
            if argument is result:
                return "return argument", [index]
    return "return", [result]


def _error(kind: Any, arguments: Any, public: Any, message: Any, frames: Any) -> BaseException:
    """No constructor runs but a built-in one."""
    public = tuple(map(tuple, public))
    if not issubclass(kind, BaseException) or any(type(name) is not str for name, _ in public):
        raise ValueError("not an exception")
    base: Any = next(base for base in kind.__mro__ if vars(builtins).get(base.__name__) is base)
    error: BaseException = base.__new__(kind, *arguments)
    try:
        base.__init__(error, *arguments)
    except TypeError:
        error.args = arguments
    own = {*PREDICATES, *(name for each in kind.__mro__ for name in vars(each))}
    vars(error).update(
        {name: value for name, value in public if name[0] != "_" and name not in own}
    )
    frames = [(str(file), int(line), str(name), int(count)) for file, line, name, count in frames]
    vars(error).update(_kcode_message=str(message), _kcode_frames=frames)
    return error


def loaded_class(module: str, name: str) -> type | None:
    """The class of that name in a module that has been imported."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if isinstance(found, type) and not isinstance(found, Mirror) else None
