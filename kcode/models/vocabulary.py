"""Moves a model's embedding to another vocabulary, keeping what it knows of each piece."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from kcode.data.tokenizer import Tokenizer


def row_sources(
    own: Tokenizer, chosen: Tokenizer, size: int, config: Mapping[str, Any]
) -> np.ndarray | None:
    """Each id's row in the stored embedding or -1, or None if the embedding fits as it is.

    Args:
        own: the tokenizer that the stored rows follow.
        chosen: the one to use, before any repair.
        size: the number of ids after the repair, which only adds to them.
        config: the stored model's.
    """
    if type(rows := config.get("vocab_size")) is not int:
        return None  # Building the model will refuse this.
    sources = np.full(size, -1)
    if own is chosen:
        sources[: own.vocab_size] = np.arange(own.vocab_size)
    else:
        exact = own.vocabulary()
        alike = {_spelled(piece): index for piece, index in exact.items()}
        for piece, index in chosen.vocabulary().items():
            sources[index] = exact.get(piece, alike.get(_spelled(piece), -1))
    sources[sources >= rows] = -1
    return None if (sources == np.arange(size)).all() else sources


def nearly_holds(chosen: Tokenizer, own: Tokenizer) -> bool:
    """Whether 99 in 100 of `own`'s pieces have the same ids in `chosen`."""
    ours, theirs = ({(_spelled(p), i) for p, i in t.vocabulary().items()} for t in (own, chosen))
    return len(ours & theirs) >= 0.99 * len(ours)


def lacks_only_idle_rows(tokenizer: Tokenizer, sources: np.ndarray) -> bool:
    """Such as that of the image token, which ends the tokenizer of Gemma 3's text models."""
    rows = int((sources >= 0).sum())
    is_in_place = (sources[:rows] == np.arange(rows)).all()
    return bool(is_in_place) and all(map(tokenizer.is_idle, range(rows, len(sources))))


def word_parts(before: Tokenizer, after: Tokenizer) -> dict[int, list[int]]:
    """For each word that `after` adds to `before`, the ids that spelled it, less a space."""
    parts = {}
    for index in sorted({*range(before.vocab_size, after.vocab_size)} - after.special_ids):
        ids = before.word_ids(after.decode([index]).strip())
        parts[index] = ids if before.decode(ids[:1]).strip() else ids[1:]
    return parts


def moved_weights(
    weights: Mapping[str, np.ndarray],
    tables: list[str],
    sources: np.ndarray,
    seed: int,
    parts: Mapping[int, list[int]],
) -> Mapping[str, np.ndarray]:
    """`weights`, in which row `i` of each of `tables` is its old row `sources[i]`.

    A row without a source is the mean of the new rows `parts[i]`, or else is drawn from a normal
    distribution fitted to each column.
    """
    moved: dict[str, np.ndarray] = {}
    for name in filter(weights.__contains__, tables):
        table = weights[name].astype(np.float32)
        fresh = (sources < 0) | (sources >= len(table))
        moved[name] = table[np.where(fresh, 0, sources)]
        # One stream for every table, so that tied copies stay equal.
        noise = np.random.RandomState([seed, 2]).normal(size=(fresh.sum(), *table.shape[1:]))
        moved[name][fresh] = table.mean(axis=0) + table.std(axis=0) * noise
        for index, rows in parts.items():
            moved[name][index] = moved[name][rows].mean(axis=0)
    return collections.ChainMap(moved, weights)  # type: ignore[arg-type]


def moved_config(config: Mapping[str, Any], sources: np.ndarray, eos_id: int) -> dict[str, Any]:
    """`config` with the new size and special ids. One that has no new id becomes `eos_id`."""
    new_ids = {int(old): new for new, old in enumerate(sources)}
    moved = {
        key: [new_ids.get(i, eos_id) for i in ids]
        if isinstance(ids, list)
        else new_ids.get(ids, eos_id)
        for key, ids in config.items()
        if key.endswith("_token_id") and ids is not None
    }
    return {**config, **moved, "vocab_size": len(sources)}


def _spelled(piece: str) -> str:
    """SentencePiece and byte-level vocabularies each have their own sign for a space."""
    return piece.replace("▁", " ").replace("Ġ", " ")
