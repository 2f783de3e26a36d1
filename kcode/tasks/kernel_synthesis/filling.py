"""Fills the holes of rows with a model, and has the compiler judge what comes of it."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.toolchain import Report, Toolchain
from kcode.tasks.kernel_synthesis.guard.guard import Guard
from kcode.tasks.kernel_synthesis.guard.reader import Words
from kcode.tasks.kernel_synthesis.layouts import Wish
from kcode.tasks.kernel_synthesis.settings import FillingSettings
from kcode.tasks.kernel_synthesis.stores import digest
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.tasks.kernel_synthesis.tokenizer import HOLE, MASK

logger = logging.getLogger(__name__)

AT_ONCE = 1024  # Rows that the engine is given in one call.


class Filled(NamedTuple):
    """`text` has names in order of declaration if it compiles, and the model's own if not."""

    text: str
    ids: list[int]
    new_ids: list[int]
    report: Report


class Filler:
    """Keep it, and it compiles once. Given `rows`, it is made for no longer prompts than theirs."""

    def __init__(
        self,
        model: Synthesizer,
        toolchain: Toolchain,
        settings: FillingSettings,
        seed: int,
        rows: Sequence[Sequence[int]] = (),
        locates: bool = False,
    ) -> None:
        self.model, self.toolchain, self._locates = model, toolchain, locates
        self._positions = int(model.generator.max_positions or 0)
        length = model.layout.sizes.sequence_length
        decoding = DecodingSettings(
            max_new_tokens=min(settings.max_new_tokens or length, length),
            temperature=settings.temperature,
            top_p=settings.top_p,
            decode_batch_size=settings.decode_batch_size,
        )
        self._most = decoding.max_new_tokens
        self._words = Words(model.tokenizer) if settings.guard else None
        lengths = [len(model.layout.prompt(row, None)) for row in rows if _holes(row) == [HOLE]]
        is_known = rows and len(lengths) == len(rows)
        self._engine = Engine(model, decoding, seed, lengths if is_known else [self._positions])

    def fill(
        self,
        rows: Sequence[Sequence[int]],
        keys: Sequence[object],
        wishes: Sequence[Wish | None] | None = None,
        spaces: Collection[str] = (),
        splices: Mapping[int, Callable[[Sequence[str]], list[str]]] | None = None,
    ) -> list[Filled]:
        """Each row's holes from left to right. A result follows from its row, key and wish.

        A row whose place is in `splices` is a slice, whose fill that function puts into its kernel.
        """
        ids, new = [list(row) for row in rows], [list[int]() for _ in rows]
        while waiting := [index for index, row in enumerate(ids) if _holes(row)][:AT_ONCE]:
            requests = {}
            for index in waiting:
                row = ids[index]
                left = _holes(row)
                row[row.index(left[0])] = HOLE
                prompt = self.model.layout.prompt(row, wishes[index] if wishes else None)
                if len(prompt) < self._positions:
                    key = int(digest([keys[index], len(left)])[:8], 16)
                    most = 1 if left[0] == MASK else min(self._most, self._positions - len(prompt))
                    size = self.model.generator.vocab_size
                    guard = Guard(self._words, row, most, size) if self._words else None
                    requests[index] = Request(prompt, key, most_tokens=most, allows=guard)
            outputs = dict(zip(requests, self._engine.generate([*requests.values()]), strict=True))
            for index in waiting:
                said = outputs[index][0].ids if index in outputs else []  # Or the row is full.
                said = [one for one in said if one not in self.model.stop_ids]
                place = ids[index].index(HOLE)
                ids[index][place : place + 1] = said
                new[index] += said
        tokens = [lex(self.model.tokenizer.decode(row)) for row in ids]
        for index, spliced in (splices or {}).items():
            tokens[index] = spliced(lex(self.model.tokenizer.decode(new[index])))
        return [
            one._replace(ids=row, new_ids=added)
            for one, row, added in zip(self.judged(tokens, spaces), ids, new, strict=True)
        ]

    def judged(self, kernels: Sequence[Sequence[str]], spaces: Collection[str]) -> list[Filled]:
        """Of whole kernels' tokens."""
        distinct = list(dict.fromkeys(map(tuple, kernels)))
        jobs = [self.toolchain.renaming(one, spaces, locate=self._locates) for one in distinct]
        reports = dict(zip(distinct, self.toolchain.run(jobs), strict=True))
        return [
            Filled(formatted((report := reports[tuple(one)]).tokens or one), [], [], report)
            for one in kernels
        ]


def prompt_row(model: Synthesizer, text: str, needs_hole: bool = True) -> list[int]:
    row, most = model.tokenizer.encode_prompt(text), model.layout.longest_row()
    if needs_hole and not _holes(row):
        raise InputError(
            "The prompt has no [HOLE], so there is nothing to fill. Put one in, as in "
            "'kernel void A(global float* a) { [HOLE] }'."
        )
    if len(row) >= most:
        raise InputError(f"The prompt has {len(row)} ids, and this model takes under {most}.")
    if row[-2] == HOLE:
        logger.warning("The prompt ends in its hole. Fills compile more often before a closing }.")
    return row


def _holes(row: Sequence[int]) -> list[int]:
    return [one for one in row if one in (HOLE, MASK)]
