"""Smaller kernels inside a kernel: some of its statements, with all that they need to compile.

A small corpus is soon learned by heart. Its slices are many, and in each one the variables
have other letters, so a model has to learn which are declared. They also fit long kernels in a row.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from kcode.execution.opencl.lexer import VARIABLE, closing, variable_names

_UNSAFE = frozenset(["goto", "struct", "union", "typedef", "enum"])  # They bring other names.
_STORING = ("=", "+=", "-=", "*=")
CONTROL = frozenset(["{", "if", "for", "while", "do", "switch"])
_TRIES = 48


@dataclasses.dataclass
class _Part:
    """A parameter or a statement. `places` are its own tokens, and not an inner one's."""

    parent: int | None
    places: list[int] = dataclasses.field(default_factory=list)
    is_leaf: bool = True


class Slicer:
    """For the tokens of a renamed kernel, where each name is declared once and before its uses."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens, self.parts = list(tokens), list[_Part]()
        self._names, self.parameters = set(variables_in(tokens)), 0
        self.needs: list[set[int]] = []
        self.declared: dict[str, int] = {}  # The part that declares each name.
        self.owners: dict[int, int] = {}  # The part that each place is in.
        self._leaves: list[int] = []
        self._stores: list[int] = []
        self._start = self.tokens.index("(") + 1
        self._end = closing(self.tokens, self._start - 1) or 0
        if _UNSAFE.isdisjoint(tokens) and self.tokens[self._end + 1] == "{":
            self._read_parameters()
            self.parameters = len(self.parts)
            self._read_block(self._end + 2, len(tokens) - 1, None)
            self._link()

    def slice(self, budget: int, random: np.random.RandomState) -> list[str] | None:
        """Up to `budget` tokens, grown from one statement that stores. None if none fits."""
        firsts = random.permutation(self._stores).tolist()
        others = random.permutation(self._leaves).tolist()
        if (first := self._first(firsts, budget)) is None:
            return None
        return self.renamed(self._grown(self.needs[first], others, budget))

    def window(self, budget: int, random: np.random.RandomState) -> list[int] | None:
        """The places of a slice that is grown from any statement by its neighbours."""
        parts = range(self.parameters, len(self.parts))
        if (first := self._first(random.permutation(parts).tolist(), budget)) is None:
            return None
        return self._grown(self.needs[first], sorted(parts, key=lambda n: abs(n - first)), budget)

    def renamed(self, places: Sequence[int]) -> list[str]:
        """Those tokens, with the variables named anew from a."""
        names = dict.fromkeys(self.tokens[place] for place in places if place in self._names)
        new = dict(zip(names, variable_names(), strict=False))
        return [new[self.tokens[p]] if p in self._names else self.tokens[p] for p in places]

    def _first(self, parts: Sequence[int], budget: int) -> int | None:
        return next((n for n in parts[:_TRIES] if self._size(self.needs[n]) <= budget), None)

    def _grown(self, kept: set[int], parts: Sequence[int], budget: int) -> list[int]:
        """The places of `kept`, and of each of `parts` in turn that there is room for."""
        for part in parts[:_TRIES]:
            if self._size(grown := kept | self.needs[part]) <= budget:
                kept = grown
        places = sorted(place for number in kept for place in self.parts[number].places)
        parameters = [place for place in places if place <= self._end]
        body = [self._end, self._end + 1, *places[len(parameters) :], len(self.tokens) - 1]
        return [*range(self._start), *parameters[:-1], *body]

    def _size(self, parts: set[int]) -> int:
        return self._start + 3 + sum(len(self.parts[number].places) for number in parts)

    def _read_parameters(self) -> None:
        """Each with the comma or bracket after it."""
        part, depth = _Part(None), 0
        for place in range(self._start, self._end + 1):
            part.places.append(place)
            depth += (self.tokens[place] == "(") - (self.tokens[place] == ")")
            if place == self._end or (self.tokens[place] == "," and not depth):
                self.parts.append(part)
                part = _Part(None)

    def _read_block(self, place: int, end: int, parent: int | None) -> None:
        tokens = self.tokens
        while place < end:
            number, first, loops = len(self.parts), place, 0
            self.parts.append(part := _Part(parent))
            while place < end:
                token, last = tokens[place], place
                is_block = token == "{" and tokens[place - 1] in ("{", "}", ";", ")", "else", "do")
                is_block &= tokens[first] in CONTROL  # Or it is a compound literal.
                if token in ("(", "{"):
                    last = closing(tokens, place) or end
                if is_block and "switch" not in (tokens[p] for p in part.places):
                    part.places += [place, last]
                    part.is_leaf = False
                    self._read_block(place + 1, last, number)
                else:
                    part.places += range(place, last + 1)
                place, loops = last + 1, loops + (token == "do")
                if (token == ";" or is_block) and tokens[place] != "else":
                    if not loops:
                        break
                    loops -= 1

    def _link(self) -> None:
        """A part needs the one around it, and those that declare its names."""
        declared = self.declared
        self.owners = owners = {
            place: n for n, part in enumerate(self.parts) for place in part.places
        }
        for place in sorted(owners):
            if place in self._names:
                declared.setdefault(self.tokens[place], owners[place])
        for number, part in enumerate(self.parts):
            own = [self.tokens[place] for place in part.places]
            direct = {declared[self.tokens[p]] for p in part.places if p in self._names}
            earlier = direct - {number} | ({part.parent} if part.parent is not None else set())
            self.needs.append({number}.union(*(self.needs[n] for n in earlier if n < number)))
            # A declaration comes in only when it is needed.
            if part.is_leaf and number >= self.parameters and number not in direct:
                self._leaves.append(number)
                is_store = any(a == "]" and b in _STORING for a, b in itertools.pairwise(own))
                if is_store or own[0].startswith(("atom", "vstore", "write_image")):
                    self._stores.append(number)


def variables_in(tokens: Sequence[str]) -> list[int]:
    """The places of the variables' names. A field may be spelled like one."""
    pairs = enumerate(zip(["", *tokens], tokens, strict=False))
    return [
        n for n, (before, token) in pairs if VARIABLE.fullmatch(token) and before not in (".", "->")
    ]
