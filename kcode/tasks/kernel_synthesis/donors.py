"""A measured kernel as statements, each with its share of Grewe's counts."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from kcode.execution.opencl.lexer import closing
from kcode.metrics.features import GREWE_COUNTS
from kcode.tasks.kernel_synthesis.slices import CONTROL, Slicer

_ASSIGNING = frozenset("= += -= *= /= %= <<= >>= &= |= ^= ++ --".split())  # noqa: SIM905
_STORING_CALLS = ("atom", "vstore", "write_image")
_MOST_STORES, _MOST_PARTS = 16, 2000


class Donor(Slicer):
    """A part is a parameter or a statement, and an effect is a statement that is kept for its own
    sake: no declaration, and none with a block.

    Args:
        tokens: of a renamed kernel that compiles.
        counted: each occurrence's token, its place in `GREWE_COUNTS`, and how much it counts.

    Attributes:
        counts: `[parts, 6]`, of each one's own tokens.
        stores: the effects that write to global memory.
    """

    def __init__(self, tokens: Sequence[str], counted: Sequence[Sequence[int]]) -> None:
        super().__init__(tokens)
        self.counts = np.zeros((len(self.parts), len(GREWE_COUNTS)))
        self.effects, self.stores = list[int](), list[int]()
        self._writers: dict[int, list[int]] = {}  # By the part that declares what they write.
        is_alone = closing(self.tokens, self.tokens.index("{")) == len(tokens) - 1
        if not (self.parts and is_alone and len(self.parts) <= _MOST_PARTS):
            return
        for place, feature, amount in counted:
            self.counts[self.owners[place], feature] += amount
        declarers = set(self.declared.values())
        for number in range(self.parameters, len(self.parts)):
            part, own = self.parts[number], self.own(number)
            if part.parent is None and own[0] == "return":  # Nothing can follow it.
                break
            is_declaration = number in declarers and own[0] not in CONTROL
            if not part.is_leaf or is_declaration:
                continue
            self.effects.append(number)
            for declarer in sorted(self.declared[n] for n in self.declared.keys() & _written(own)):
                if not {"global", "write_only"}.intersection(self.own(declarer)):
                    self._writers.setdefault(declarer, []).append(number)
                elif declarer < self.parameters and number not in self.stores[-1:]:
                    self.stores.append(number)

    def own(self, part: int) -> list[str]:
        return [self.tokens[place] for place in self.parts[part].places]

    @functools.cached_property
    def needed(self) -> np.ndarray:
        """`[effects, parts]`, 1 where the effect cannot compile without the part."""
        matrix = np.zeros((len(self.effects), len(self.parts)), np.float32)
        for row, effect in enumerate(self.effects):
            matrix[row, list(self.needs[effect])] = 1
        return matrix

    def pieces(self) -> list[set[int]]:
        """The backward slice of each store, and of them all."""
        stores = self.stores[:_MOST_STORES]
        return [self._backward(one) for one in [*([n] for n in stores), stores] if one]

    def _backward(self, stores: Sequence[int]) -> set[int]:
        """With all that writes what they read, the jumps before them, and any barrier of use."""
        kept, waiting = set[int](), list(stores)
        waiting += self._having(("return", "break", "continue"), max(stores))
        while waiting:
            for part in sorted(self.needs[waiting.pop()] - kept):
                kept.add(part)
                waiting += self._writers.get(part, [])
                waiting += (
                    self._having(["barrier"], max(stores)) if "local" in self.own(part) else []
                )
                if not self.parts[part].is_leaf:  # It may be a loop that only a break ends.
                    waiting += [n for n in self._breaks if part in self.needs[n]]
        return kept

    @functools.cached_property
    def _breaks(self) -> list[int]:
        return self._having(["break"], len(self.parts))

    def _having(self, words: Iterable[str], before: int) -> list[int]:
        wanted = set(words)
        return [n for n in self.effects if n < before and not wanted.isdisjoint(self.own(n))]


def _written(statement: Sequence[str]) -> set[str]:
    """The names that it may write, or write through.

    >>> sorted(_written("if ( a ) b [ c [ d ] ] . x += e ++ ;".split()))
    ['b', 'e']
    """
    found, last = set[str](), [""]  # The last operand's name at each depth of subscripts.
    is_passed = any(word.startswith(_STORING_CALLS) for word in statement)
    for before, token in zip(["", *statement], statement, strict=False):
        if token == "[":
            last.append("")
        elif token == "]":
            last.pop()
        elif token in _ASSIGNING:
            found.add(last[-1])
        elif token.isidentifier() and before not in (".", "->"):
            last[-1] = token
            found |= {token} if before in ("++", "--") or is_passed else set()
    return found
