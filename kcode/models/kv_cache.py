"""The KV cache of each row, and that of a prefix which all rows share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kcode.data.batch import Tokens
from kcode.models.pages import narrowed
from kcode.models.products import product


class KVCache(NamedTuple):
    """One layer's keys and values, each `[rows, kv_heads, length, head_dim]`.

    As a KV cache, index `i` of `length` holds position `i`. Under `jit` the updates are in place.
    """

    keys: jax.Array
    values: jax.Array

    def with_step(self, new: "KVCache", positions: jax.Array) -> "KVCache":
        """Stores one token for each row, at its own position in `positions: [rows, 1]`."""
        return self._store(new, jnp.arange(len(positions))[:, None], positions)

    def with_packed(self, new: "KVCache", tokens: Tokens) -> "KVCache":
        """Stores packed `tokens`, where segment `s` goes to row `s - 1`."""
        rows = jnp.where(tokens.segments > 0, tokens.segments - 1, len(self.keys))
        return self._store(new, rows, tokens.positions)

    def _store(self, new: "KVCache", rows: jax.Array, positions: jax.Array) -> "KVCache":
        # Indexing all three leading axes keeps the scatter from transposing the whole cache.
        index = rows[:, None], jnp.arange(self.keys.shape[1])[:, None], positions[:, None]
        return jax.tree.map(
            lambda old, part: old.at[index].set(narrowed(part, old.dtype), mode="drop"), self, new
        )


class Prefix(NamedTuple):
    """The keys and values of a beginning that all rows share. They are stored and read once."""

    cache: KVCache  # Of one row.
    length: jax.Array  # [1]: how much of it is filled.

    def attend(
        self, queries: jax.Array, scores: jax.Array, visible: jax.Array, dtype: str
    ) -> tuple[jax.Array, jax.Array]:
        """The prefix's part of the attention's result, and the weights of a row's own keys.

        Args:
            queries: `[rows, kv_heads, queries, head_dim]`, and so is that part.
            scores: `[rows, heads, length, keys]`, for a row's own keys, and so are the weights.
            visible: which of those count.
            dtype: of the products' operands.
        """
        keys, values = (x[0] for x in self.cache)
        heads, room, width = keys.shape
        together = queries.swapaxes(0, 1).reshape(heads, -1, width)
        early = product("hqd,hkd->hqk", together, keys, dtype)
        early = jnp.where(jnp.arange(room) < self.length, early, -jnp.inf)
        own = jnp.where(visible, scores, -jnp.inf).reshape(*queries.shape[:3], -1)

        def by_row(x: jax.Array) -> jax.Array:
            return x.reshape(heads, len(queries), -1, x.shape[-1]).swapaxes(0, 1)

        # One softmax over both, without the copy that joining them would take.
        most = early.max(axis=-1, keepdims=True)
        early, most = jnp.exp(early - most), by_row(most)
        top = jnp.maximum(most, own.max(axis=-1, keepdims=True))
        own, scale = jnp.exp(own - top), jnp.exp(most - top)
        total = scale * by_row(early.sum(axis=-1, keepdims=True)) + own.sum(axis=-1, keepdims=True)
        part = by_row(product("hqk,hkd->hqd", early, values, dtype))
        return part * (scale / total), (own / total).reshape(scores.shape)
