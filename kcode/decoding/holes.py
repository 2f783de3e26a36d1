"""Decodes the middle of a text, from what stands before and after it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from kcode.data.infilling import encode_open, last_ids, overlap
from kcode.decoding.engine import LONGEST_PROMPT, Engine, Output, Request
from kcode.models.language_model import LanguageModel


class Asked(NamedTuple):
    """A request, whose output begins by writing the `overlap` of its prefix again."""

    request: Request
    overlap: str = ""


def prompt_room(positions: int | None, new_tokens: int, most: int = LONGEST_PROMPT) -> int:
    """It leaves room for the output, but takes up to half of a model's positions."""
    return min(most, max(positions - new_tokens, positions // 2)) if positions else most


def with_suffix(
    model: LanguageModel, prefix: str, suffix: str, room: int, path: str, like: Request
) -> Asked:
    """`like`, with the prompt for a hole."""
    space = model.infill_overlap(prefix)
    ids = model.encode_infill(prefix.removesuffix(space), suffix, room, path)
    return Asked(dataclasses.replace(like, prompt=ids, continues=True), space)


def at_its_best(
    model: LanguageModel, prefix: str, suffix: str, room: int, path: str, like: Request
) -> Asked:
    """A model without sentinels gets all the room for the prefix, which ends where a token does."""
    if model.sentinels:
        return with_suffix(model, prefix, suffix, room, path, like)
    tokenizer, space = model.tokenizer, overlap(model.tokenizer, prefix)
    start = tokenizer.prefix_ids
    ids = [*start, *last_ids(tokenizer, prefix.removesuffix(space), room - len(start), encode_open)]
    return Asked(dataclasses.replace(like, prompt=ids or model.stop_ids[:1], continues=True), space)


def filled(engine: Engine, asked: Sequence[Asked]) -> list[list[Output]]:
    """Each one's samples, whose texts continue its whole prefix."""
    written = engine.generate([one.request for one in asked])
    return [
        [output._replace(text=output.text.removeprefix(one.overlap)) for output in outputs]
        for one, outputs in zip(asked, written, strict=True)
    ]
