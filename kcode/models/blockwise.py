"""Attention in linear memory: a block of queries at a time, and again in the backward pass.

Each loop writes its results over its input. XLA's GPU scheduler would make a loop's own zeroed
output for every layer at the step's very start, which cost a 7B model 6 GB at 8,192 tokens.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from kcode.models.kv_cache import KVCache
from kcode.models.masks import AttentionMask

MOST_SCORES = 2**26  # That one device holds at a time: 256 MB.
LEAST_BLOCK = 128  # Queries. Fewer would leave an accelerator's matrix units idle.

# Of `[rows, heads, queries, head_dim]`, all keys and values, the queries' dropout keys and the
# mask. It gives an array like the first, and depends on no other that is traced.
Attend = Callable[[jax.Array, KVCache, jax.Array | None, AttentionMask], jax.Array]


def in_blocks(
    attend: Attend,
    queries: jax.Array,
    kv: KVCache,
    dropout_keys: jax.Array | None,
    mask: AttentionMask,
    scores: int,
) -> jax.Array:
    """What `attend` gives, where it holds so many `scores` for each place in the row."""
    length = queries.shape[2]
    size = LEAST_BLOCK * max(1, MOST_SCORES // scores // LEAST_BLOCK)
    if length <= size or length * scores <= MOST_SCORES or mask.bias is not None:
        return attend(queries, kv, dropout_keys, mask)
    none, rest = (0, 0), (0, -length % size)
    keys, places = jax.tree.map(lambda x: jnp.pad(x, [none, rest]), (dropout_keys, mask.queries))
    queries = jnp.pad(queries, [none, none, rest, none])
    given = keys, dataclasses.replace(mask, queries=places)
    return _blockwise(attend, size, queries, kv, given)[:, :, :length]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _blockwise(attend: Attend, size: int, queries: jax.Array, kv: KVCache, given: Any) -> jax.Array:
    def step(block: jax.Array, x: jax.Array) -> jax.Array:
        own = jax.lax.dynamic_slice_in_dim(x, block * size, size, 2)
        y = _of_block(attend, block * size, given, own, kv)
        return jax.lax.dynamic_update_slice_in_dim(x, y, block * size, 2)

    return jax.lax.fori_loop(0, queries.shape[2] // size, step, queries)


def _backward(attend: Attend, size: int, kept: Any, cotangent: jax.Array) -> Any:
    queries, kv, given = kept

    def step(block: jax.Array, carry: tuple[jax.Array, KVCache]) -> tuple[jax.Array, KVCache]:
        (x, total), start = carry, block * size
        own, of_result = (jax.lax.dynamic_slice_in_dim(a, start, size, 2) for a in (queries, x))
        _, pull_back = jax.vjp(functools.partial(_of_block, attend, start, given), own, kv)
        of_queries, of_kv = pull_back(of_result)
        x = jax.lax.dynamic_update_slice_in_dim(x, of_queries, start, 2)
        return x, jax.tree.map(jnp.add, total, of_kv)

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape) + 0 * cotangent[:, :1, :1, :1], kv)
    x, total = jax.lax.fori_loop(0, queries.shape[2] // size, step, (cotangent, zeros))
    return x, jax.tree.map(lambda summed, like: summed.astype(like.dtype), total, kv), None


_blockwise.defvjp(lambda *arguments: (_blockwise(*arguments), arguments[2:]), _backward)


def _of_block(
    attend: Attend, start: jax.Array, given: Any, queries: jax.Array, kv: KVCache
) -> jax.Array:
    keys, mask = given
    own = functools.partial(
        jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=queries.shape[2], axis=1
    )
    keys, places = jax.tree.map(own, (keys, mask.queries))
    return attend(queries, kv, keys, dataclasses.replace(mask, queries=places))
