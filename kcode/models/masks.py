"""Which keys each query attends to, in memory that is linear in their number."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from kcode.data.batch import Tokens
from kcode.models.kv_cache import KVCache, Prefix
from kcode.models.pages import Pages, is_paged
from kcode.models.tiles import Tiles


class Places(NamedTuple):
    """Where some tokens stand, as in `Tokens`. Every field is `[rows or 1, length]`."""

    positions: jax.Array
    segments: jax.Array | None = None  # None where a row is one example.
    parents: jax.Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttentionMask:
    """The layers of a stack share one.

    Attributes:
        causal: a query sees no later position. Such a key never lies later in its row, either.
        window: a query sees only so many positions, with its own.
        bias: `[rows or 1, heads, queries, keys]`, added to the scores.
        pages: the KV cache's pages that hold a visible key.
        prefix: what every query sees before these keys, in one layer.
        tiles: where the queries are one stream, whose spans go on from rows of the KV cache.
    """

    queries: Places
    keys: Places
    causal: bool = dataclasses.field(metadata={"static": True})
    window: int | None = dataclasses.field(default=None, metadata={"static": True})
    bias: jax.Array | None = None
    pages: Pages | None = None
    prefix: Prefix | None = None
    tiles: Tiles | None = None

    @classmethod
    def packed(cls, queries: Tokens, keys: Tokens, causal: bool) -> Self:
        """Each query sees its own example."""
        own = Places(queries.positions, queries.segments, queries.parents)
        return cls(own, Places(keys.positions, keys.segments), causal)

    @classmethod
    def cached(cls, lengths: jax.Array, cache: KVCache) -> Self:
        """Each row's one query sees the first `lengths: [rows]` entries of a cache."""
        positions = jnp.arange(cache.keys.shape[2])[None]
        pages = Pages.filled(lengths, positions.size) if is_paged(cache.keys) else None
        return cls(Places(lengths[:, None] - 1), Places(positions), True, pages=pages)

    def visible(self) -> jax.Array:
        """`[rows, 1, queries, keys]`, true where the query attends to the key."""
        queries = jax.tree.map(lambda x: x[:, None, :, None], self.queries)
        keys = jax.tree.map(lambda x: x[:, None, None, :], self.keys)
        mask = jnp.array(True) if keys.segments is None else queries.segments == keys.segments
        if queries.parents is not None:
            mask |= queries.parents == keys.segments
        if self.causal:
            mask &= keys.positions <= queries.positions
        if self.window:
            mask &= keys.positions > queries.positions - self.window
        return mask
