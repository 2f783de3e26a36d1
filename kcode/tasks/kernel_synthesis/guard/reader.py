"""What the parsers of expressions and of statements share: the next token, and the scopes.

A parser is a generator. It yields the set of ids that may come next, and is sent the one that
came. A set of ids is the bits of an integer.
"""

import functools
import operator
import re
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from kcode.execution.opencl.lexer import VARIABLE
from kcode.tasks.kernel_synthesis.guard import types
from kcode.tasks.kernel_synthesis.guard.types import Type
from kcode.tasks.kernel_synthesis.tokenizer import META, KernelTokenizer

T = TypeVar("T")
Parser = Generator[int, str, T]
SPELLED = "'"  # Marks a character, since the letter a is not the variable a.


class Unfamiliar(Exception):
    """A prompt has syntax that the parsers lack, such as a `struct` or a `switch`."""


class Words:
    """A tokenizer's ids, sorted into kinds."""

    def __init__(self, tokenizer: KernelTokenizer) -> None:
        words, characters = tokenizer.words, tokenizer.pieces[len(META) : -len(tokenizer.words)]
        self.pieces = [*META, *(SPELLED + one for one in characters), *words]
        self.bit = {piece: 1 << index for index, piece in enumerate(self.pieces)}
        self.of = functools.cache(lambda text: self.union(text.split()))
        self.names = self.union(filter(VARIABLE.fullmatch, words))
        self.signatures = {word: found for word in words if (found := types.signature(word))}
        self.constants = {
            word: kind
            for pattern, kind in types.CONSTANTS.items()
            for word in words
            if re.fullmatch(pattern, word)
        }
        self.cached: dict[object, int] = {}

    def union(self, pieces: Iterable[str]) -> int:
        return functools.reduce(operator.or_, (self.bit.get(one, 0) for one in pieces), 0)

    def where(self, key: object, pieces: Callable[[], Iterable[str]]) -> int:
        """Their union, which is worked out once for each key."""
        if key not in self.cached:
            self.cached[key] = self.union(pieces())
        return self.cached[key]


class Reader:
    def __init__(self, words: Words) -> None:
        self.words, self.of = words, words.of
        self.scopes: list[dict[str, Type]] = [{}]
        self._next: str | None = None

    def peek(self, allowed: int) -> Parser[str]:
        """Only the first look at a token says what it may be. A prompt's may be anything."""
        if self._next is None:
            self._next = yield allowed
        return self._next

    def take(self, allowed: int = 0) -> Parser[str]:
        token = yield from self.peek(allowed)
        self._next = None
        return token

    def expect(self, text: str) -> Parser[None]:
        for wanted in text.split():
            if (yield from self.take(self.of(wanted))) != wanted:
                raise Unfamiliar

    def variables(self) -> dict[str, Type]:
        return {name: kind for scope in self.scopes for name, kind in scope.items()}

    def named(self, is_fit: Callable[[Type], bool]) -> int:
        return self.words.union(name for name, kind in self.variables().items() if is_fit(kind))
