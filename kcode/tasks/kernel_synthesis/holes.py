"""Draws the spans that holes hide, and new names for variables."""

import string
from collections.abc import Sequence

import numpy as np

from kcode.tasks.kernel_synthesis.settings import HoleSettings
from kcode.tasks.kernel_synthesis.tokenizer import HOLE, KernelTokenizer

Span = tuple[int, int]  # The first place that is hidden, and the first after it that is not.


class Holes:
    """Works on rows: the ids of `[START] kernel [END]`."""

    def __init__(self, tokenizer: KernelTokenizer, settings: HoleSettings) -> None:
        self._tokenizer, self._settings = tokenizer, settings

    def spans(
        self,
        row: Sequence[int],
        random: np.random.RandomState,
        room: int,
        hidden: int = 1,
        open_share: float = 0,
    ) -> list[Span]:
        """In order, and never touching.

        Args:
            row: what to make holes in.
            random: draws them.
            room: by how many ids the row may grow.
            hidden: holes are added until they hide so many ids, with an empty one as 1.
            open_share: the chance of a single hole that reaches the closing brace.
        """
        end, rightward = len(row) - 1, random.rand() < 0.5
        if random.rand() < open_share:
            return [(random.randint(1, max(2, end - 1)), max(2, end - 1))]
        spans: list[Span] = []
        for _ in range(8 * hidden):
            anchor, length = random.randint(1, end), max(self._length(end, random), int(room < 1))
            start = anchor if rightward or not length else anchor + 1 - length
            stop = start + length
            if random.rand() < self._settings.statement_holes and room > 0:
                start, stop = self.statements(row, random) or (start, stop)
                anchor = start
            if any(a - 1 <= anchor <= b for a, b in spans):
                continue
            start = max(start, 1, *(b + 1 for _, b in spans if b < anchor))
            stop = min(stop, end, *(a - 1 for a, _ in spans if a > anchor))
            spans.append((start, stop))
            room += stop - start - 1
            if sum(max(1, b - a) for a, b in spans) >= hidden:
                break
        return sorted(spans)

    def renamed(self, row: Sequence[int], random: np.random.RandomState) -> list[int]:
        """With the one-letter variables permuted, so that a name says nothing. Fields stay."""
        words, ids = self._tokenizer.ids, np.array(row)
        if words["struct"] in row or words["union"] in row:  # It may declare a field named so.
            return list(row)
        letters = [words[letter] for letter in string.ascii_lowercase]
        mapping = np.arange(self._tokenizer.vocab_size)
        mapping[letters] = random.permutation(letters)
        is_field = np.isin(np.roll(ids, 1), [words["."], words["->"]])
        return np.where(is_field, ids, mapping[ids]).tolist()

    def _length(self, end: int, random: np.random.RandomState) -> int:
        settings = self._settings
        if settings.hole_length is None:
            return random.randint(max(1, int(settings.hole_fraction * end)))
        while settings.hole_mean is not None:
            length = round(random.normal(settings.hole_mean, settings.hole_deviation))
            if 0 <= length <= settings.hole_length:
                return length
        return random.randint(settings.hole_length + 1)

    def statements(self, row: Sequence[int], random: np.random.RandomState) -> Span | None:
        """As many whole statements of a block as a drawn length holds, from a place between two."""
        pieces = [self._tokenizer.pieces[i] if i >= self._tokenizer.ids["a"] else "" for i in row]
        blocks: list[int | None] = []  # Where each open bracket is, or None if it opens no block.
        gaps: list[tuple[int, int | None]] = []
        for place, piece in enumerate(pieces[:-1]):
            if piece in ("(", "{"):
                is_block = piece == "{" and pieces[place - 1] != "=" and None not in blocks
                blocks.append(place if is_block else None)
            closed = blocks.pop() if blocks and piece in (")", "}") else None
            ends = piece in ("{", ";") or closed is not None
            if ends and blocks and blocks[-1] is not None and pieces[place + 1] != "else":
                gaps.append((place + 1, blocks[-1]))
        if not gaps:
            return None
        (start, block), length = gaps[random.randint(len(gaps))], self._length(len(row) - 1, random)
        return start, max(gap for gap, its in gaps if its == block and gap <= start + length)


def holed(row: Sequence[int], spans: Sequence[Span]) -> list[int]:
    """`row` with one hole in place of each span."""
    result = list(row)
    for start, stop in reversed(spans):
        result[start:stop] = [HOLE]
    return result
