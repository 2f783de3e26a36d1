"""Blocks with holes: context-level FIM (Bavarian et al., arXiv 2207.14255, section 3.2).

A hole is cut after the stream is cut into blocks, so its prefix and its suffix are in the same row.
A block of source files gets one hole, and the files before it in the block stand under their
paths. Records have no paths, and each gets a hole of its own. The suffix's end and the prefix's
beginning make room for the sentinels and paths, which are given and never predicted.

In SPM the prefix is given too. Nothing there marks where the middle begins, so a model that
predicted the prefix would learn that the suffix is mostly far off, and in a prompt it is near.

A row that reaches the block's end is made shorter at random, or runs a little past it and is cut.
If every middle ended with its block, a model would learn to stop at that position, in mid-line.
"""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from kcode.data.batch import Example
from kcode.data.blocks import Blocks, Stream
from kcode.data.dice import Dice
from kcode.data.functions.languages import Language, language_named, language_of
from kcode.data.infilling import UNNAMED, Infiller, encode_open, overlap
from kcode.data.related_files import related_order
from kcode.data.spans import draw_span

_FEWEST_TOKENS = 16  # A shorter part of a document gets no hole.
_PARSED_BEFORE, _PARSED_AFTER = 16_384, 2048  # Tokens around a block that the parser reads.


class _Piece(NamedTuple):
    """The part of a document's text that is in a block, from its token `offset` on."""

    document: int
    offset: int
    ids: list[int]
    is_last: bool  # Whether the block has the document's end-of-text id too.


class _Row(NamedTuple):
    ids: list[int]
    is_learned: list[bool]


class InfillBlocks(Blocks):
    """As `Blocks`, with each file after those that it imports, and new holes in each epoch.

    Args:
        infiller: of the tokenizer that made the stream.
        rate: the share of the blocks, or of the records in them, that get a hole.
        spm_rate: the share of the holes that are laid out in SPM.
        language: that of the records, if it is known.
    """

    def __init__(
        self,
        stream: Stream,
        block_size: int,
        batch_size: int,
        row_multiple: int,
        seed: int,
        drop_last: bool,
        *,
        infiller: Infiller,
        rate: float,
        spm_rate: float,
        language: Language | None = None,
    ) -> None:
        corpus, self._tokenizer = stream.corpus, infiller.tokenizer
        if corpus.paths:
            order = related_order(stream.members.tolist(), corpus.paths, corpus.imports)
            stream = Stream(corpus, stream.chosen, np.array(order))
        layout = block_size, batch_size, row_multiple, seed, drop_last
        super().__init__(stream, *layout, self._tokenizer.prefix_ids)
        self._infiller, self._rate, self._spm_rate = infiller, rate, spm_rate
        self._language, self._paths = language, corpus.paths
        self._end = stream.ids(-1, 0).item()

    def _example(self, member: int, epoch: int) -> tuple[Example, np.ndarray]:
        dice = Dice((self._seed or 0) << 96 | epoch << 64 | member)
        pieces, rows = self._pieces(member * self._stride), list[_Row | None]()
        if self._paths and pieces:
            ends = list(itertools.accumulate(len(piece.ids) + 1 for piece in pieces))
            place = bisect.bisect(ends, dice.pick(range(ends[-1])))
            rows, pieces = [self._with_hole(dice, pieces[place], pieces[:place])], pieces[place:]
        else:
            rows = [self._with_hole(dice, piece, ()) for piece in pieces]
        if not any(rows):
            return super()._example(member, epoch)
        ids, is_learned = [], []
        for piece, row in itertools.zip_longest(pieces, rows):
            plain = piece.ids + [self._end] * piece.is_last
            ids += [*self._prefix, *(row.ids if row else plain)]
            is_learned += [False] * len(self._prefix)
            is_learned += row.is_learned if row else [True] * len(plain)
        first, *target = ids[: self._block_size + 1]
        return Example([], first, target, offset=0), ~np.array(is_learned[1 : len(target) + 1])

    def _pieces(self, start: int) -> list[_Piece]:
        pieces = []
        for document, begin, stop in self._stream.parts(start, start + self._stride):
            text, skipped = self._text_ids(document), len(self._prefix)
            begin, stop = max(begin - skipped, 0), max(stop - skipped, 0)
            if ids := text[begin:stop].tolist():
                pieces.append(_Piece(document, begin, ids, stop > len(text)))
        return pieces

    def _text_ids(self, document: int) -> np.ndarray:
        return self._stream.corpus.document(document)[len(self._prefix) : -1]

    def _with_hole(self, dice: Dice, piece: _Piece, earlier: Sequence[_Piece]) -> _Row | None:
        """A row to take the place of these pieces, or None to leave them as they are."""
        if not dice.chance(self._rate) or len(piece.ids) < _FEWEST_TOKENS:
            return None
        tokenizer, suffix_first = self._tokenizer, dice.chance(self._spm_rate)
        path = self._paths[piece.document] if self._paths else ""
        before, inside, after = self._cut(dice, piece, path)
        if suffix_first and (space := overlap(tokenizer, before)):
            before, inside = before.removesuffix(space), space + inside
        prefix = encode_open(tokenizer, before) if suffix_first else tokenizer.encode(before)
        middle, suffix = map(tokenizer.encode_continuation, (inside, after))

        # Editors do not always send the path, and llama.cpp never does.
        path = path and dice.pick([path, path, "", "" if suffix_first else UNNAMED])
        related = [(self._paths[one.document], one.ids) for one in earlier]
        room = sum(len(one.ids) + one.is_last for one in (*earlier, piece))
        least = room // 4  # Of the suffix.
        if not piece.is_last:
            room -= dice.pick(range(-len(middle) // 2, room // 4))

        def excess() -> int:
            head, _ = self._infiller.head(path, related, suffix_first)
            return max(len(head) + len(prefix) + len(suffix) + len(middle) + 3 - room, 0)

        suffix = suffix[: max(len(suffix) - excess(), least)]
        while related and (over := excess()):
            name, ids = related.pop(0)
            related[:0] = [(name, ids[over:])] if ids[over:] else []
        prefix = prefix[excess() :]
        if excess():
            return None
        head, is_learned = self._infiller.head(path, related, suffix_first)
        body = self._infiller.body(prefix, suffix, suffix_first)
        marks = self._infiller.sentinels.suffix, self._infiller.sentinels.middle
        rest = [*body, *middle, self._end]
        mask = [index not in marks for index in rest]
        if suffix_first:
            mask[len(body) - len(prefix) : len(body)] = [False] * len(prefix)
        return _Row([*head, *rest], [*is_learned, *mask])

    def _cut(self, dice: Dice, piece: _Piece, path: str) -> tuple[str, str, str]:
        """A prefix, a middle and a suffix. The middle is not in a line that the block cuts."""
        tokenizer, whole = self._tokenizer, self._text_ids(piece.document)
        decode = tokenizer.decode_continuation if piece.offset else tokenizer.decode
        text = decode(piece.ids).strip("\ufffd")  # A block may end inside a character.
        begin = text.find("\n") + 1 if piece.offset else 0
        end = len(text) if piece.is_last or "\n" not in text[begin:] else text.rfind("\n")

        def around() -> tuple[str, str]:
            last = piece.offset + len(piece.ids)
            earlier = tokenizer.decode(whole[max(piece.offset - _PARSED_BEFORE, 0) : piece.offset])
            later = tokenizer.decode_continuation(whole[last : last + _PARSED_AFTER])
            return earlier + text[:begin], text[end:] + later

        language = language_of(PurePosixPath(path)) if path else self._language
        language = language_named("python") if path.endswith(".ipynb") else language
        start, stop = (begin + at for at in draw_span(dice, text[begin:end], language, around))
        return text[:start], text[start:stop], text[stop:]
