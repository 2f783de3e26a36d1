"""The ids that may come next in a hole, from what stands before it and after it."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from kcode.execution.opencl.lexer import PUNCTUATION, VARIABLE, lex
from kcode.tasks.kernel_synthesis.guard.reader import SPELLED, Unfamiliar, Words
from kcode.tasks.kernel_synthesis.guard.statements import Statements
from kcode.tasks.kernel_synthesis.guard.types import NAMED
from kcode.tasks.kernel_synthesis.tokenizer import END, END_HOLE, HOLE, MASK

_OPENER = {")": "(", "]": "[", "}": "{"}
_STOP = 1 << END_HOLE
_INSIDE = {*PUNCTUATION, "else"} - {*lex("( { ; * ++ --")}  # No statement begins with one.
_SYNTAX = {*PUNCTUATION, *NAMED, *lex("if else for while do return break continue const")} - {
    *lex("~ # ->")
}
_OTHER_TYPE = re.compile(r"half\d*|signed|\w+_t")
_SPARE = 10  # Ids in which to end a statement, once room runs short.
_ENDINGS = ("; ) ] } :", ",", "'f", "'.", "{", "'1")  # Then the first of these that is allowed.


class Guard:
    """For the first hole of a row, whose fill may have `limit` ids, of a model's `size`.

    It is called with ever longer fills. After a prompt that it cannot parse, it allows every id.
    """

    def __init__(self, words: Words, row: Sequence[int], limit: int, size: int) -> None:
        self._words, self._limit, self._size = words, limit, size
        place = row.index(HOLE)
        self._before, self._read, self._open = list(row[1:place]), 0, list[str]()
        self._is_last = not {HOLE, MASK}.intersection(row[place + 1 :])
        self._after = [words.pieces[one] for one in row[place + 1 :] if one != END]
        self._closed, self._needed, declared = _owed(self._after)
        self._parser = Statements(words, words.union(declared))
        self._steps = self._parser.kernel()
        self._allowed: int | None = None if "kernel" in self._after else next(self._steps)
        self._is_foreign = bool(self._after) and not _is_familiar(self._after[0], words)

    def __call__(self, fill: Sequence[int]) -> np.ndarray:
        """`[size]`, true for the ids that may follow."""
        for one in [*self._before, *fill][self._read :]:
            self._advance(self._words.pieces[one])
        allowed = -1 if self._allowed is None else self._narrowed(self._allowed, len(fill))
        return _flags(allowed or -1, self._size)

    def _advance(self, piece: str) -> None:
        self._read += 1
        if piece in _OPENER:
            del self._open[-1:]
        elif piece in _OPENER.values():
            self._open.append(piece)
        try:
            self._allowed = None if self._allowed is None else self._steps.send(piece)
        except StopIteration:  # The kernel is whole.
            self._allowed = _STOP if self._read > len(self._before) and not self._after else None
        except (Unfamiliar, RecursionError):
            self._allowed = None

    def _narrowed(self, allowed: int, length: int) -> int:
        if not self._is_last:  # A later hole may supply whatever is missing.
            return allowed | _STOP
        of, surplus = self._words.of, len(self._open) - len(self._closed)
        joins = not self._after or self._is_foreign or allowed & self._words.bit[self._after[0]]
        # A suffix may begin with a statement that would not be offered.
        joins = joins or (allowed & of("if") and self._after[0] not in _INSIDE)
        if joins and self._open == self._closed and self._needed <= self._parser.names():
            allowed |= _STOP * bool(self._after)
        if self._open == ["{"] and self._closed:
            allowed &= ~of("}")
        if self._limit - length <= min(_SPARE, self._limit // 4) + 2 * surplus:
            endings = (allowed & ids for ids in (_STOP, *map(of, _ENDINGS)))
            return next(filter(None, endings), allowed)
        return allowed


def _is_familiar(piece: str, words: Words) -> bool:
    """Whether the parsers know where it may stand."""
    is_word = piece in _SYNTAX or piece in words.signatures or piece in words.constants
    return is_word or bool(VARIABLE.fullmatch(piece)) or piece.removeprefix(SPELLED).isdigit()


def _owed(after: Sequence[str]) -> tuple[list[str], set[str], set[str]]:
    """The brackets that a suffix closes, the names that it needs, and those that it declares."""
    closed, depth, needed, declared = list[str](), 0, set[str](), set[str]()
    in_list = None  # The depth of the declaration that is being read.
    for place, piece in enumerate(after):
        before = [
            one for one in after[max(0, place - 3) : place] if one not in ("*", "restrict", "const")
        ]
        last = before[-1] if before else ""
        if piece in _OPENER.values():
            depth += 1
        elif piece in _OPENER:
            closed[:0] = [_OPENER[piece]] * (not depth)
            depth = max(0, depth - 1)
        in_list = None if piece in (";", "{") else in_list
        if VARIABLE.fullmatch(piece) and last not in (".", "->") and piece not in declared:
            is_typed = last in NAMED or _OTHER_TYPE.fullmatch(last)
            if is_typed or (last == "," and in_list == depth):
                declared.add(piece)
                in_list = depth
            else:
                needed.add(piece)
    return closed, needed, declared - needed


@functools.lru_cache(maxsize=4096)
def _flags(ids: int, size: int) -> np.ndarray:
    content = (ids & ((1 << size) - 1)).to_bytes(-(-size // 8), "little")
    return np.unpackbits(np.frombuffer(content, np.uint8), count=size, bitorder="little") > 0
