"""Smaller kernels inside a kernel: some of its statements, with all that they need to compile.

A small corpus is soon learned by heart. Its slices are countless, and in each one the variables
have other letters, so a model has to learn which are declared. They also fit long kernels in a row.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from kcode.execution.opencl.lexer import VARIABLE, closing, variable_names

_UNSAFE = frozenset(["goto", "struct", "union", "typedef", "enum"])  # They bring other names.
_STORING = ("=", "+=", "-=", "*=")
_CONTROL = frozenset(["{", "if", "for", "while", "do", "switch"])
_TRIES = 48


@dataclasses.dataclass
class _Part:
    """A parameter or a statement. `places` are its own tokens, and not those of statements inside."""

    parent: int | None
    places: list[int] = dataclasses.field(default_factory=list)
    is_leaf: bool = True


class Slicer:
    """For the tokens of a renamed kernel, where each name is declared once and before its uses."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens, self._parts = list(tokens), list[_Part]()
        self._is_name = [
            bool(VARIABLE.fullmatch(token)) and before not in (".", "->")
            for before, token in zip(["", *tokens], tokens, strict=False)
        ]
        self._needs: list[set[int]] = []
        self._leaves: list[int] = []
        self._stores: list[int] = []
        self._start = self._tokens.index("(") + 1
        self._end = closing(self._tokens, self._start - 1) or 0
        if _UNSAFE.isdisjoint(tokens) and self._tokens[self._end + 1] == "{":
            self._read_parameters()
            self._parameters = len(self._parts)
            self._read_block(self._end + 2, len(tokens) - 1, None)
            self._link()

    def slice(self, budget: int, random: np.random.RandomState) -> list[str] | None:
        """Up to `budget` tokens, grown from one statement that stores. None if none fits."""
        kept: set[int] = set()
        for group in self._stores, self._leaves:
            for leaf in random.permutation(group)[:_TRIES].tolist():
                grown = kept | self._needs[leaf]
                size = self._start + 3 + sum(len(self._parts[n].places) for n in grown)
                if size <= budget:
                    kept = grown
                    if group is self._stores:
                        break
            if not kept:
                return None
        parameters = [
            p for n in sorted(kept) if n < self._parameters for p in self._parts[n].places
        ]
        body = sorted(p for n in kept if n >= self._parameters for p in self._parts[n].places)
        frame = self._end, self._end + 1
        places = [*range(self._start), *parameters[:-1], *frame, *body, len(self._tokens) - 1]
        names, unused = dict[str, str](), variable_names()
        for place in places:
            if self._is_name[place] and self._tokens[place] not in names:
                names[self._tokens[place]] = next(unused)
        return [names[self._tokens[p]] if self._is_name[p] else self._tokens[p] for p in places]

    def _read_parameters(self) -> None:
        """Each with the comma or bracket after it."""
        part, depth = _Part(None), 0
        for place in range(self._start, self._end + 1):
            part.places.append(place)
            depth += (self._tokens[place] == "(") - (self._tokens[place] == ")")
            if place == self._end or (self._tokens[place] == "," and not depth):
                self._parts.append(part)
                part = _Part(None)

    def _read_block(self, place: int, end: int, parent: int | None) -> None:
        tokens = self._tokens
        while place < end:
            number, first, loops = len(self._parts), place, 0
            self._parts.append(part := _Part(parent))
            while place < end:
                token, last = tokens[place], place
                is_block = token == "{" and tokens[place - 1] in ("{", "}", ";", ")", "else", "do")
                is_block &= tokens[first] in _CONTROL  # Or it is a compound literal.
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
        declared: dict[str, int] = {}
        owners = {place: n for n, part in enumerate(self._parts) for place in part.places}
        for place in sorted(owners):
            if self._is_name[place]:
                declared.setdefault(self._tokens[place], owners[place])
        for number, part in enumerate(self._parts):
            own = [self._tokens[place] for place in part.places]
            direct = {declared[self._tokens[p]] for p in part.places if self._is_name[p]}
            earlier = direct - {number} | ({part.parent} if part.parent is not None else set())
            self._needs.append({number}.union(*(self._needs[n] for n in earlier if n < number)))
            # A declaration comes in only when it is needed.
            if part.is_leaf and number >= self._parameters and number not in direct:
                self._leaves.append(number)
                is_store = any(a == "]" and b in _STORING for a, b in itertools.pairwise(own))
                if is_store or own[0].startswith(("atom", "vstore", "write_image")):
                    self._stores.append(number)
