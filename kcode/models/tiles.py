"""Attention over a KV cache for one stream of tokens, in which each row has a span of any length.

The spans are cut into tiles. A tile reads only the filled blocks of its own row's cache, with a
running softmax as in flash attention (Dao et al., arXiv 2205.14135). So a pass costs as much as
its tokens and their contexts, however many rows there are and however long they may grow.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kcode.data.batch import Tokens
from kcode.models.arithmetic import capped
from kcode.models.kv_cache import KVCache
from kcode.models.pages import widened
from kcode.models.products import product

BLOCK = 128  # Positions. A cache that is longer must hold a whole number of them.
_WIDE = 32  # Tokens in a wide tile.
_FLOOR = -1e30  # Finite, since a query may see nothing in a block.


class Tiles(NamedTuple):
    """A stream's tiles. A span's last token is one by itself, if it would be alone in its tile."""

    rows: jax.Array  # [tokens]: each token's row of the cache.
    positions: jax.Array  # [tokens]
    sizes: jax.Array  # [tokens]: that of the tile which begins at a token, or 0.

    @classmethod
    def of(cls, tokens: Tokens) -> Self:
        """`tokens` is `[1, tokens]`, and its segment `s` goes on from the cache's row `s - 1`."""
        segments, index = tokens.segments[0], jnp.arange(tokens.ids.shape[1])
        first = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1), index, 0))
        starts = index - (index - first) % _WIDE
        sizes = jnp.zeros_like(index).at[starts].add(segments > 0)
        return cls(segments - 1, tokens.positions[0], sizes)

    @functools.partial(jax.jit, static_argnames=("window", "cap", "dtype"))
    def attend(
        self, queries: jax.Array, cache: KVCache, window: int | None, cap: float | None, dtype: str
    ) -> jax.Array:
        """`[1, heads, tokens, head_dim]`, like the `queries`, which are scaled already."""
        _, heads, count, head_dim = queries.shape
        wide, kv_heads = min(count, _WIDE), cache.keys.shape[1]
        padded = jnp.pad(queries[0], [(0, 0), (0, wide - 1), (0, 0)])
        padded = padded.reshape(kv_heads, heads // kv_heads, -1, head_dim)

        def attend_tiles(y: jax.Array, width: int, chosen: jax.Array) -> jax.Array:
            (starts,) = jnp.nonzero(chosen, size=count)

            def attend_tile(number: jax.Array, y: jax.Array) -> jax.Array:
                own = jax.lax.dynamic_slice_in_dim(padded, at := starts[number], width, axis=2)
                found = self._attend_tile(own, cache, at, window, cap, dtype)
                return jax.lax.dynamic_update_slice_in_dim(y, found, at, axis=2)

            return jax.lax.fori_loop(0, chosen.sum(), attend_tile, y)

        # What a short tile writes past its end, the tiles after it write over.
        y = jnp.zeros_like(padded)
        y = attend_tiles(y, wide, self.sizes > 1) if wide > 1 else y
        y = attend_tiles(y, 1, self.sizes == 1)
        return y[:, :, :count].reshape(queries.shape)

    def _attend_tile(
        self,
        queries: jax.Array,
        cache: KVCache,
        start: jax.Array,
        window: int | None,
        cap: float | None,
        dtype: str,
    ) -> jax.Array:
        """`[kv_heads, group, width, head_dim]`, like the `queries`."""
        kv_heads, group, width, head_dim = queries.shape
        block, first = min(BLOCK, cache.keys.shape[2]), self.positions[start]
        flat = queries.reshape(kv_heads, -1, head_dim)
        places = first + jnp.tile(jnp.arange(width), group)[:, None]

        def read(stored: jax.Array, number: jax.Array) -> jax.Array:
            corner = self.rows[start], 0, number * block, 0
            return widened(jax.lax.dynamic_slice(stored, corner, (1, kv_heads, block, head_dim))[0])

        def add_block(number: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            most, total, y = sums
            scores = capped(product("hqd,hkd->hqk", flat, read(cache.keys, number), dtype), cap)
            back = places - (number * block + jnp.arange(block))
            scores = jnp.where((back >= 0) & (back < (window or 2**30)), scores, _FLOOR)
            top = jnp.maximum(most, scores.max(axis=-1, keepdims=True))
            weights, kept = jnp.exp(scores - top), jnp.exp(most - top)
            part = product("hqk,hkd->hqd", weights, read(cache.values, number), dtype)
            return top, kept * total + weights.sum(axis=-1, keepdims=True), kept * y + part

        earliest = jnp.maximum(first - window + 1, 0) // block if window else 0
        past_last = (first + self.sizes[start] - 1) // block + 1
        zeros = jnp.zeros((*flat.shape[:2], 1))
        empty = zeros + _FLOOR, zeros, jnp.zeros(flat.shape)
        _, total, y = jax.lax.fori_loop(earliest, past_last, add_block, empty)
        return (y / total).reshape(queries.shape)
