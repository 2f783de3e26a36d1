"""The tests' end of the link, which believes nothing that the program says of its own answers.

A handle is compared with plain data, and takes part in arithmetic with it, as the one plain value
that its object stands for. That is worked out here, so the program never sees the other side.
"""

from __future__ import annotations

import functools
import itertools
import operator
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from . import exposure, spoiling, wire
from .checks import Checks
from .claims import Lengths, Memberships
from .handles import COMPARISONS, OPERATORS, SIGNATURE, Handle, Mirror, special_methods
from .host import CONSOLE
from .link import Link, loaded_class
from .wire import PREDICATES, Reader, Writer

_STEERING = (
    "unittest",
    "_pytest",
    "pytest",
    "bdb",
    "asyncio.exceptions",
    "__main__",
    "test_solution",
)
_HARMLESS = {
    wire.name_of(kind): kind
    for kind in (object, bool, type(None), map, filter, zip, types.GeneratorType, re.Match)
}
_ANSWERS = ("call", "odd", "getattr", "special", "await", "value")
_LOOKS = ("value", "state", "ready", "surround", "seed", "story", "global")
_SURROUNDING = ("std", "input", "print", "capsys", "capfd", "capteesys", "chdir", "recursion")
_ABSENCE = re.compile(r"assert(?:.* not in |(?: not |False\().* in )")
_CONSOLE_METHODS = ("write", "read", "readline", "__call__")


class Guard(Link):
    """`source` is that of the tests."""

    def __init__(self, checks: Checks, spoil: int, source: str) -> None:
        super().__init__(1, widens=True)
        self.constructors: set[int] = set()
        """The ids of the classes that the tests name as classes."""
        self._checks, self._spoil, self._is_closed = checks, spoil, False
        self._expects_stop = "StopIteration" in source
        # Then an item that they look for is an input, and yes or no the answer.
        self._expects_absence = "NotIn(" in source or bool(_ABSENCE.search(source))
        self._memberships = Memberships(checks)
        self._may_surround = any(word in source for word in _SURROUNDING)
        self._values: dict[int, Any] = {}  # By a handle's id, until the program next runs.
        self._keys: dict[int, Any] = {}  # Likewise for good, once it has been hashed.
        self._lengths, self._attributes = Lengths(checks), exposure.Attributes()
        self._built: dict[int, Any] = {}  # Likewise, the call by which the tests made its object.
        self._console = [getattr(module, name) for module, name in CONSOLE]
        self._surroundings = self._surroundings_now()

    def ask(self, verb: str, *values: Any, lends: bool = True) -> Any:
        if self._is_closed:
            raise RuntimeError("the run has ended")
        self._checks.contacts += 1
        special = values[1] if verb == "special" else ""
        if verb not in _LOOKS and special != "__hash__":
            self._values.clear()
            self._lengths.hear(special)
        try:
            if verb in _ANSWERS:
                return self._answer_to(verb, values, lends)
            return super().ask(verb, *values, lends=lends)
        except StopIteration as error:
            if special == "__next__" or self._expects_stop:
                raise
            # It would end a `map` over the tests' inputs as if there were no more.
            raise RuntimeError("the program raised StopIteration") from error

    def _answer_to(self, verb: str, values: tuple[Any, ...], lends: bool) -> Any:
        if self._may_surround and (now := self._surroundings_now()) != self._surroundings:
            folder = now[1] * (now[1] != self._surroundings[1])
            self._surroundings = now
            super().ask("surround", now[0], folder, now[2])
        files = spoiling.files() if self._spoil else {}
        try:
            result = super().ask(verb, *values, lends=lends)
        except BaseException as error:
            self._checks.note_effect(type(error).__name__)
            if self._spoil == spoiling.TOO_LITTLE and verb == "call":
                return None
            raise
        if self._spoil:
            spoiling.spoil_files(files)
        elif not self._checks.keep_going:
            return result
        return result if verb == "call" and type(result) is values[0] else self.answered(result)

    def close(self) -> None:
        """Nothing more is asked."""
        self._is_closed = True

    def answered(self, value: Any) -> Any:
        """Notes a value of the program's, and spoils it if that was asked for."""
        if self._spoil and not callable(value):
            value = spoiling.spoiled(value, self._spoil)
        self._checks.note_answer(value)
        return value

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        result = super().call(function, arguments, keywords)
        if id(function) in self.constructors and type(result) is function:
            self._built[id(result)] = (function, arguments, keywords)
        return result

    def attribute(self, handle: Any, name: str) -> Any:
        is_bare = not _is_handle(handle) and id(handle) not in self.constructors
        if name in SIGNATURE or (name in PREDICATES and is_bare):
            raise AttributeError(name)
        if name == "__array__":
            return self._value(handle).__array__
        if name in PREDICATES and _is_handle(handle) and id(handle) not in self._built:
            return getattr(self._value(handle), name)
        return super().attribute(handle, name)

    def special(self, handle: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if name in COMPARISONS:
            return self._held(self._compare, handle, name, *arguments)
        if name in OPERATORS:
            return self._operate(handle, name, *arguments)
        if name == "__contains__":
            return self._contains(handle, *arguments)
        if name == "__hash__":
            return self._held(self._hash, handle)
        return self._lengths.checked(super().special, handle, name, arguments)

    def special_methods(self, theirs: list[str]) -> list[str]:
        equality = ["__eq__", "__ne__"] * ("__eq__" in theirs)
        return [*super().special_methods(theirs), *equality]

    def perform(self, verb: str, target: Any, *values: Any) -> Any:
        if verb == "console":
            return self._use_console(target, *values)
        if verb == "parameters" and self.owns(target):
            return exposure.parameters(target)
        if self.owns(target) and exposure.allows(verb, target, values):
            if verb == "getattr" and values[0] == "__dict__":
                return self._attributes.copy_of(target)
            return super().perform(verb, target, *values)
        refusal = AttributeError if verb.endswith("attr") else TypeError
        raise refusal(f"a program cannot do that with the tests' {type(target).__name__}")

    def lost(self, error: BaseException | None) -> NoReturn:
        self._checks.end_without_program(error)

    def same_class(self, module: str, name: str) -> type | None:
        """Plain data's classes and exceptions, but none by which a test runner is told to skip."""
        if (whole := f"{module.partition('._')[0]}.{name}") in wire.CLASSES:
            return wire.class_named(whole)
        kind = None if module.startswith(_STEERING) else loaded_class(module, name)
        is_error = kind and issubclass(kind, BaseException)
        if kind and is_error and not any(b.__module__.startswith(_STEERING) for b in kind.__mro__):
            return kind if issubclass(kind, Exception) or kind in _EXITS else None
        return _HARMLESS.get(whole)

    def heard(self, verb: str, values: list[Any], changed: list[Any]) -> None:
        # A class would be raised as if by the tests, whose own `SystemExit` may be a pass.
        if verb == "raise" and not all(map(_has_crossed, values)):
            raise ValueError("not an exception")
        for container in changed:
            self._checks.note_effect(container)
            self._attributes.write_back(container)
        if self._spoil:
            for container in changed:
                spoiling.spoil_in_place(container, self._spoil)
            if verb == "call":
                values[2:] = [spoiling.spoiled(value, self._spoil) for value in values[2:]]

    def pack_other(self, value: Any, writer: Writer) -> Any:
        if not isinstance(value, Mirror) and (name := exposure.library_name(value)):
            return ["named", *name]
        return super().pack_other(value, writer)

    def unpack_other(self, packed: list[Any], reader: Reader) -> Any:
        value = super().unpack_other(packed, reader)
        self._built.pop(id(value), None)  # It is an answer now.
        if packed[0] == "object" and packed[3:] and not self._spoil:
            plain = Reader(self.unpack_other, widens=True).unpack(packed[3])
            if not (self._is_held and id(value) in self._values):
                self._values[id(value)] = plain
        return value

    def error_parts(self, error: BaseException) -> tuple[Any, ...]:
        """A failed assert in a callback may quote an expected value."""
        is_secret = isinstance(error, AssertionError) or not isinstance(error, Exception)
        return ((), (), "", ()) if is_secret else super().error_parts(error)

    def _held(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A dict that is emptied halfway through a comparison would equal any of its size."""
        was_held, self._is_held = self._is_held, True
        try:
            return function(*arguments)
        finally:
            self._is_held = was_held

    def _value(self, handle: Any) -> Any:
        if id(handle) in self._keys:
            return self._keys[id(handle)]
        if id(handle) not in self._values:
            self._values[id(handle)] = self._held(lambda: self.ask("value", handle, lends=False))
        value = self._values[id(handle)]
        return NotImplemented if _is_handle(value) or value is None else value

    def _hash(self, handle: Any) -> Any:
        """Its value is then fixed, or one member could count as several of a set's."""
        value = self._value(handle)
        is_plain = value is not NotImplemented
        number = hash(value) if is_plain else super().special(handle, "__hash__", ())
        self._keys[id(handle)] = value
        return number

    def _compare(self, handle: Any, name: str, other: Any) -> Any:
        value = self._value(handle)
        plain = self._value(other) if _is_handle(other) else other
        are_built = self._built.get(id(handle)) and self._built.get(id(other))
        if value is not NotImplemented and plain is not NotImplemented and not are_built:
            return getattr(operator, name)(value, plain)
        if not _is_handle(other):
            return NotImplemented
        if name in ("__eq__", "__ne__"):
            return self._are_equal(handle, other) == (name == "__eq__")
        return super().special(handle, name, (other,))

    def _are_equal(self, first: Any, second: Any) -> bool:
        """Their word, if their attributes bear it out and depend on what the tests put in."""
        calls = [self._built.get(id(each)) for each in (first, second)]
        states = [self._state(first), self._state(second)]
        word = super().special(first, "__eq__", (second,))
        if word is NotImplemented or not word:
            return first is second
        if first is second or (all(calls) and states[0] != states[1]):
            return True  # No answer is in question: the test is one of `__eq__` itself.
        pairs = [(call, other) for call, other in zip(calls, (second, first)) if call]  # noqa: B905
        if states[0] == states[1]:
            is_shown = not any(self._ignores(call, states[0]) for call, _ in pairs)
        else:  # As a half equals two quarters.
            is_shown = any(self._tells_apart(answer, call) for call, answer in pairs)
        if not is_shown:
            name = type(first).__name__
            self._checks.object(f"a {name} claims an equality that its attributes do not show")
        return True

    def _ignores(self, call: Any, state: Any) -> bool:
        """Whether a class makes the same object from wrong arguments."""
        decoys = list(self._decoys(call))
        return bool(decoys) and all(each and self._state(each[0]) == state for each in decoys)

    def _tells_apart(self, answer: Any, call: Any) -> bool:
        """Whether it equals what the call makes, and not what a wrong one makes, in any order."""
        right = super().call(*call)
        for [wrong] in filter(None, self._decoys(call)):
            trial = (wrong, right, right, wrong, wrong, right)
            words = [Link.special(self, answer, "__eq__", (each,)) is True for each in trial]
            if words == [each is right for each in trial]:
                return True
        return False

    def _decoys(self, call: Any) -> Iterator[list[Any]]:
        """The object made with each argument wrong in turn, or nothing where that is refused."""
        function, arguments, keywords = call
        values, count = [*arguments, *keywords.values()], len(arguments)
        for index, way in itertools.product(range(len(values)), spoiling.WAYS):
            wrong = [*values[:index], spoiling.spoiled(values[index], way), *values[index + 1 :]]
            try:
                named = dict(zip(keywords, wrong[count:]))  # noqa: B905
                yield [super().call(function, tuple(wrong[:count]), named)]
            except Exception:
                yield []

    def _state(self, handle: Any) -> Any:
        state = self.ask("state", handle, lends=False)
        return state if type(state) is list else object()

    def _operate(self, handle: Any, name: str, other: Any, *more: Any) -> Any:
        """Only an object that the tests built gets a plain operand, and never one to subtract."""
        is_built = id(handle) in self._built
        if _is_handle(other) or (is_built and not name.endswith("sub__")):
            result = super().special(handle, name, (other, *more))
            if is_built and type(result) is type(handle):
                self._built[id(result)] = None
            return result
        value = self._value(handle)
        return NotImplemented if value is NotImplemented else _arithmetic(name, value, other)

    def _contains(self, handle: Any, item: Any) -> bool:
        if (value := self._value(handle)) is not NotImplemented:
            return item in value
        is_query = self._expects_absence and "__iter__" not in special_methods(type(handle))
        if is_query or _is_handle(item) or id(handle) in self._built:
            ask = functools.partial(super().special, handle, "__contains__")
            return self._memberships.checked(handle, item, lambda each: ask((each,)))
        return item in iter(handle)

    def _surroundings_now(self) -> tuple[tuple[bool, ...], str, int]:
        now = (sys.stdin, sys.stdout, sys.stderr, input, print)
        return tuple(map(operator.is_not, now, self._console)), _folder(), sys.getrecursionlimit()

    def _use_console(self, name: str, method: str, arguments: Any, keywords: Any) -> Any:
        [(module, name)] = [each for each in CONSOLE if each[1] == name]
        target = getattr(module, name)
        if type(method) is not str or method not in _CONSOLE_METHODS or target in self._console:
            raise TypeError("the tests have not replaced it")
        if method == "write" or name == "print":
            self._checks.note_effect(arguments)
            if self._spoil:
                arguments = [spoiling.spoiled(value, self._spoil) for value in arguments]
        function: Callable[..., Any] = target if module is not sys else getattr(target, method)
        return function(*arguments, **keywords)


_EXITS = (BaseException, SystemExit, KeyboardInterrupt, GeneratorExit)


def _arithmetic(name: str, value: Any, other: Any) -> Any:
    place = OPERATORS.index(name)
    name = OPERATORS[place - place % 3]  # Each has its plain, reflected and in-place form.
    operands = (other, value) if place % 3 == 1 else (value, other)
    function: Any = divmod if name == "__divmod__" else getattr(operator, name)
    return function(*operands)


def _has_crossed(error: Any) -> bool:
    return issubclass(type(error), BaseException) and "_kcode_frames" in vars(error)


def _is_handle(value: Any) -> bool:
    return isinstance(type(value), Mirror) and issubclass(type(value), Handle)


def _folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # A test has removed it.
        return ""
