"""Paged attention for a decode step: reads only the filled pages of the KV cache.

On a CPU a step is bound by reading the KV cache, most of which is empty. XLA copies any slice that
it multiplies, so pages are gathered a few at a time, and the copy stays in the processor's cache.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kcode.models.arithmetic import is_one_cpu
from kcode.models.products import product, project

PAGE = 32  # Positions.
_AT_ONCE = 16  # Pages.
_LEAST_CACHE = 2**20  # Numbers in a layer's keys. A smaller cache does not repay the compiling.
# Positions. A page costs up to three times its share of a whole read, so a short row, which is
# mostly filled, is read whole.
_LEAST_ROOM = 192
# A CPU keeps a bfloat16 cache as its bits, since XLA would convert all of it to store one token.
BITS = "uint16"


def is_paged(cache: jax.Array) -> bool:
    """Whether a cache of `[rows, kv_heads, length, head_dim]` is read by pages."""
    is_large = cache.shape[2] >= _LEAST_ROOM and cache.size >= _LEAST_CACHE
    return is_one_cpu() and (is_large or cache.dtype == BITS)


def narrowed(x: jax.Array, dtype: jnp.dtype) -> jax.Array:
    """`x` as a cache of that type stores it."""
    return x.astype("bfloat16").view(BITS) if dtype == BITS else x.astype(dtype)


def widened(x: jax.Array) -> jax.Array:
    """The numbers that part of a cache stands for. A bfloat16 is the upper half of a float32."""
    return (x.astype("uint32") << 16).view("float32") if x.dtype == BITS else x


class Pages(NamedTuple):
    """The filled pages, by row and then in order. So a row's sums depend on no other row."""

    rows: jax.Array  # [turns, _AT_ONCE]. A spare place names a row past the last.
    numbers: jax.Array  # [turns, _AT_ONCE]: which page of its row.
    turns: jax.Array  # How many turns hold a page.

    @classmethod
    def filled(cls, lengths: jax.Array, room: int) -> Self:
        """The pages that hold the first `lengths: [rows]` of each row's `room` positions."""
        used = jnp.arange(0, room, PAGE) < lengths[:, None]
        size = used.size + -used.size % _AT_ONCE
        rows, numbers = jnp.nonzero(used, size=size, fill_value=(len(used), 0))
        turns = -(-used.sum() // _AT_ONCE)
        return cls(rows.reshape(-1, _AT_ONCE), numbers.reshape(-1, _AT_ONCE), turns)

    @jax.jit
    def scores(self, queries: jax.Array, keys: jax.Array) -> jax.Array:
        """Scores of `[rows, kv_heads, group, head_dim]` queries, with 0 on empty pages."""

        def take_turn(turn: jax.Array, scores: jax.Array) -> jax.Array:
            rows, numbers = self.rows[turn], self.numbers[turn]
            found = project(queries[rows], _pages_of(keys, rows, numbers), "float32")
            return scores.at[rows, numbers].set(found, mode="drop")

        empty = jnp.zeros((len(keys), keys.shape[2] // PAGE, *queries.shape[1:3], PAGE))
        scores = jax.lax.fori_loop(0, self.turns, take_turn, empty)
        return jnp.moveaxis(scores, 1, 3).reshape(*queries.shape[:3], -1)

    @jax.jit
    def weighted_sum(self, weights: jax.Array, values: jax.Array) -> jax.Array:
        """Sums the values under `[rows, kv_heads, group, length]` attention weights."""
        by_page = jnp.moveaxis(weights.reshape(*weights.shape[:3], -1, PAGE), 3, 1)

        def take_turn(turn: jax.Array, sums: jax.Array) -> jax.Array:
            rows, numbers = self.rows[turn], self.numbers[turn]
            operands = by_page[rows, numbers], _pages_of(values, rows, numbers)
            return sums.at[rows].add(product("rhqk,rhkd->rhqd", *operands, "float32"), mode="drop")

        empty = jnp.zeros((*weights.shape[:3], values.shape[3]))
        return jax.lax.fori_loop(0, self.turns, take_turn, empty)


def _pages_of(cache: jax.Array, rows: jax.Array, numbers: jax.Array) -> jax.Array:
    """`[pages, kv_heads, PAGE, head_dim]`."""
    size = 1, cache.shape[1], PAGE, cache.shape[3]

    def page(row: jax.Array, number: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(cache, (row, 0, number * PAGE, 0), size)[0]

    return widened(jax.vmap(page)(rows, numbers))
