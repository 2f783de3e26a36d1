"""Cuts one hole in a kernel of any length. Of a long one, the model sees only a slice around it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kcode.execution.opencl.lexer import lex, variable_names
from kcode.tasks.kernel_synthesis.holes import Holes, holed
from kcode.tasks.kernel_synthesis.preparing import MOST_TOKENS
from kcode.tasks.kernel_synthesis.settings import HoleSettings
from kcode.tasks.kernel_synthesis.slices import Slicer, variables_in
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.tasks.kernel_synthesis.tokenizer import END, HOLE, START

_ROOMY = 0.75  # A kernel that fills more of a row than this has little room to grow in it.
_WINDOW = 0.5


class Edit(NamedTuple):
    """`spliced` takes what fills the hole of a slice, and gives the whole kernel's tokens."""

    row: list[int]
    hidden: int = 0
    spliced: Callable[[Sequence[str]], list[str]] | None = None


class Editor:
    """Works on renamed kernels. A row holds `longest` ids, and `insertions` is a share of edits."""

    def __init__(
        self, model: Synthesizer, settings: HoleSettings, longest: int, insertions: float = 0
    ) -> None:
        self._tokenizer, self._longest, self._insertions = model.tokenizer, longest, insertions
        self._holes = Holes(model.tokenizer, settings)
        self._length = model.layout.sizes.sequence_length
        self._read = functools.lru_cache(maxsize=256)(self._row_and_slicer)

    def can_edit(self, text: str) -> bool:
        return text.isascii() and self._read(text) is not None

    def cut(self, text: str, random: np.random.RandomState) -> Edit:
        """For a text that it `can_edit`."""
        row, slicer = self._read(text) or ([], None)
        while slicer:  # Some window is known to fit.
            if edit := self._in_window(slicer, random):
                return edit
        return self.in_row(row, random)

    def in_row(self, row: list[int], random: np.random.RandomState) -> Edit:
        room = self._length - len(row)
        if room > 2 and (inserted := self._insertion(row, random)):
            return Edit([*row[: inserted[0]], inserted[1], HOLE, *row[inserted[0] :]])
        ((start, stop),) = spans = self._holes.spans(row, random, room)
        return Edit(holed(row, spans), int(stop - start))

    def _insertion(self, row: list[int], random: np.random.RandomState) -> tuple[int, int] | None:
        """Now and then, a place between two statements, and the first id of any statement.

        A model would leave most empty holes empty, and a kernel would then grow only by chance.
        """
        if random.rand() >= self._insertions:
            return None
        spans = [self._holes.statements(row, random) for _ in range(2)]
        if not spans[0] or not spans[1] or (first := row[spans[1][0]]) == self._tokenizer.ids["}"]:
            return None
        return (spans[0][0], first) if first >= self._tokenizer.ids["a"] else None

    def _row_and_slicer(self, text: str) -> tuple[list[int], Slicer | None] | None:
        tokens = lex(text)
        row = [START, *self._tokenizer.encode(tokens), END]
        if len(row) > _ROOMY * self._longest and len(tokens) <= MOST_TOKENS:
            slicer = Slicer(tokens)
            if self._in_window(slicer, np.random.RandomState(0)):
                return row, slicer
        return (row, None) if len(row) <= self._longest else None

    def _in_window(self, slicer: Slicer, random: np.random.RandomState) -> Edit | None:
        if not (places := slicer.window(round(_WINDOW * self._longest), random)):
            return None
        seen, tokens = slicer.renamed(places), slicer.tokens
        row = [START, *self._tokenizer.encode(seen), END]
        if len(row) >= self._longest or not (span := self._holes.statements(row, random)):
            return None
        begun: list[int] = []
        if inserted := self._insertion(row, random):
            span, begun = (inserted[0], inserted[0]), [inserted[1]]
        first, last = (len(lex(self._tokenizer.decode(row[:edge]))) for edge in span)
        start, stop = places[first], places[last - 1] + 1 if last > first else places[first]

        def spliced(fill: Sequence[str]) -> list[str]:
            """The slice's names are turned back, and new ones are made new to the whole kernel."""
            fill = [*lex(self._tokenizer.decode(begun)), *fill]
            names, result = {seen[n]: tokens[places[n]] for n in variables_in(seen)}, list(fill)
            unused = itertools.filterfalse(set(tokens).__contains__, variable_names())
            for place in variables_in(fill):
                result[place] = names.setdefault(fill[place], next(unused))
            return [*tokens[:start], *result, *tokens[stop:]]

        return Edit([*row[: span[0]], *begun, HOLE, *row[span[1] :]], span[1] - span[0], spliced)
