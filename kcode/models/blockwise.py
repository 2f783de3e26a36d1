"""Attention in linear memory: a block of queries at a time, and again in the backward pass."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kcode.models.masks import AttentionMask

MOST_SCORES = 2**26  # That one device holds at a time: 256 MB.
LEAST_BLOCK = 128  # Queries. Fewer would leave an accelerator's matrix units idle.

# Takes `[rows, heads, queries, head_dim]`, their dropout keys and their mask. Gives the same shape.
Attend = Callable[[jax.Array, jax.Array | None, AttentionMask], jax.Array]


def in_blocks(
    attend: Attend,
    queries: jax.Array,
    dropout_keys: jax.Array | None,
    mask: AttentionMask,
    scores: int,
) -> jax.Array:
    """What `attend` gives, where it holds so many `scores` for each place in the row."""
    rows, heads, length, width = queries.shape
    size = LEAST_BLOCK * max(1, MOST_SCORES // scores // LEAST_BLOCK)
    if length <= size or length * scores <= MOST_SCORES or mask.bias is not None:
        return attend(queries, dropout_keys, mask)

    def split(x: jax.Array) -> jax.Array:
        """`[rows, length, ...]` as `[blocks, rows, size, ...]`."""
        x = jnp.pad(x, [(0, 0), (0, -length % size)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(len(x), -1, size, *x.shape[2:]).swapaxes(0, 1)

    @jax.checkpoint
    def of_block(block: Any) -> jax.Array:
        own, keys, places = block
        y = attend(own.swapaxes(1, 2), keys, dataclasses.replace(mask, queries=places))
        return y.swapaxes(1, 2)

    blocks = jax.tree.map(split, (queries.swapaxes(1, 2), dropout_keys, mask.queries))
    y = jax.lax.map(of_block, blocks).swapaxes(0, 1).reshape(rows, -1, heads, width)
    return y[:, :length].swapaxes(1, 2)
