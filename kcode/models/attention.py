"""Attention, the attention mask and the KV cache."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp

from kcode.data.batch import Tokens
from kcode.models.arithmetic import device_count, dropout, is_one_cpu, masked_softmax
from kcode.models.layers import Linear, Module
from kcode.models.pages import BITS, PAGE, Pages, is_paged, narrowed
from kcode.models.products import for_each_row, product, project
from kcode.models.rotary import Rotation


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


class AttentionMask(NamedTuple):
    """Which keys each query attends to, and any position bias. The layers of a stack share one."""

    visible: jax.Array  # [rows, queries, keys], true where the query attends to the key.
    key_positions: jax.Array  # [rows or 1, keys]
    bias: jax.Array | None = None  # [rows or 1, heads, queries, keys], added to the scores.
    pages: Pages | None = None  # The KV cache's pages that hold a visible key.
    prefix: Prefix | None = None  # What every query sees before these keys, in one layer.

    @classmethod
    def packed(cls, queries: Tokens, keys: Tokens, causal: bool) -> Self:
        """Each query sees its own example; if `causal`, only up to its own position."""
        mask = queries.segments[:, :, None] == keys.segments[:, None, :]
        if queries.parents is not None:
            mask |= queries.parents[:, :, None] == keys.segments[:, None, :]
        if causal:
            mask &= queries.positions[:, :, None] >= keys.positions[:, None, :]
        return cls(mask, keys.positions)

    @classmethod
    def cached(cls, lengths: jax.Array, cache: KVCache) -> Self:
        """Each row's one query sees the first `lengths: [rows]` entries of a cache."""
        positions = jnp.arange(cache.keys.shape[2])[None]
        pages = Pages.filled(lengths, positions.size) if is_paged(cache.keys) else None
        return cls((positions < lengths[:, None])[:, None], positions, pages=pages)


def fused_kernel(
    dtype: str, queries: Sequence[int], keys: Sequence[int]
) -> Literal["cudnn", "xla"] | None:
    """cuDNN's flash attention, where it takes these `[rows, heads, length, head_dim]` shapes."""
    if jax.default_backend() != "gpu" or os.environ.get("KCODE_FUSED_ATTENTION") == "0":
        return None
    if device_count() > 1:  # JAX partitions it through a callback, which no cache can keep.
        return None
    device, head_dim = jax.local_devices()[0], queries[3]
    is_recent = "cuda" in device.client.platform_version and float(device.compute_capability) >= 8
    fits = head_dim <= 128 and head_dim % 8 == queries[2] % 2 == keys[2] % 2 == 0
    return "cudnn" if is_recent and fits and dtype == "bfloat16" else None


class SelfAttention(Module):
    """Multi-head attention, or grouped-query attention (GQA) with fewer `kv_heads`."""

    def __init__(
        self, name: str, out: Linear, kv_heads: int, head_dim: int, scale: float, rate: float
    ) -> None:
        super().__init__(name)
        self.out, self.kv_heads, self.head_dim = out, kv_heads, head_dim
        self.scale, self.rate = scale, rate

    def project_qkv(
        self, x: jax.Array, dropout_keys: jax.Array | None
    ) -> tuple[jax.Array, KVCache]:
        """The `[rows, heads, length, head_dim]` queries of `x`, with its keys and values."""
        raise NotImplementedError

    def empty_cache(self, rows: int, length: int) -> KVCache:
        shape = rows, self.kv_heads, length + -length % PAGE, self.head_dim
        dtype = BITS if self.compute_dtype == "bfloat16" and is_one_cpu() else self._step_dtype
        return KVCache(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    @property
    def _step_dtype(self) -> str:
        """That of a decode step's attention. A CPU is slower at such small bfloat16 products."""
        return "float32" if jax.default_backend() == "cpu" else self.compute_dtype

    def attend_to_self(
        self,
        x: jax.Array,
        tokens: Tokens,
        mask: AttentionMask,
        cache: KVCache | None,
        rotation: Rotation | None = None,
    ) -> tuple[jax.Array, KVCache]:
        """Self-attention over `x` alone, or of one new token over `cache`, which gains it."""
        queries, kv = self.project_qkv(x, tokens.dropout_keys)
        if rotation is not None:
            queries = rotation.apply(queries)
            kv = kv._replace(keys=rotation.apply(kv.keys))
        if cache is not None:
            kv = cache.with_step(kv, tokens.positions)
        return self._attend(queries, tokens.dropout_keys, kv, mask), kv

    def _attend(
        self, queries: jax.Array, dropout_keys: jax.Array | None, kv: KVCache, mask: AttentionMask
    ) -> jax.Array:
        rows, _, length, _ = queries.shape
        kernel = fused_kernel(self.compute_dtype, queries.shape, kv.keys.shape)
        is_plain = mask.bias is None and mask.prefix is None
        if kernel and is_plain and (dropout_keys is None or self.rate == 0):
            q, k, v = (x.swapaxes(1, 2).astype(self.compute_dtype) for x in (queries, *kv))
            y = jax.nn.dot_product_attention(
                q, k, v, mask=mask.visible[:, None], scale=self.scale, implementation=kernel
            )
        else:
            y = self._attend_unfused(queries, dropout_keys, kv, mask).swapaxes(1, 2)
        return self.out(y.reshape(rows, length, -1).astype("float32"), dropout_keys)

    def _attend_unfused(
        self, queries: jax.Array, dropout_keys: jax.Array | None, kv: KVCache, mask: AttentionMask
    ) -> jax.Array:
        """`[rows, heads, length, head_dim]`, from the full matrix of attention weights."""
        rows, heads, length, _ = queries.shape
        dtype = self._step_dtype if length == 1 else self.compute_dtype
        # A group's queries lie end to end, so that the shared keys are never repeated.
        grouped = rows, self.kv_heads, -1
        queries = (queries * self.scale).reshape(*grouped, self.head_dim)
        pages, (keys, values) = mask.pages, kv
        scores = pages.scores(queries, keys) if pages else project(queries, keys, dtype)
        scores = scores.reshape(rows, heads, length, -1)
        if mask.bias is not None:
            scores += for_each_row(mask.bias, rows)
        if mask.prefix:
            early, weights = mask.prefix.attend(queries, scores, mask.visible[:, None], dtype)
        else:
            weights = masked_softmax(scores, mask.visible[:, None])
        if dropout_keys is not None:
            units = mask.key_positions[:, None, None] * heads + jnp.arange(heads)[:, None, None]
            weights = dropout(weights, self.rate, dropout_keys[:, None], self.name, units)
        weights = weights.reshape(*grouped, weights.shape[-1])
        if pages:
            y = pages.weighted_sum(weights, values)
        else:
            y = product("rhqk,rhkd->rhqd", weights, values, dtype)
        return (y + early if mask.prefix else y).reshape(rows, heads, length, -1)

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], -1, self.head_dim).swapaxes(1, 2)


class Attention(SelfAttention):
    """Self- or cross-attention, with separate projections for queries, keys and values.

    `norms` are the QK norms, of each query head and each key head, if there are any.
    """

    def __init__(
        self,
        name: str,
        projections: Sequence[Linear],
        head_dim: int,
        scale: float,
        rate: float,
        norms: Sequence[Module] = (),
    ) -> None:
        query, key, value, out = projections
        super().__init__(name, out, key.outputs // head_dim, head_dim, scale, rate)
        self.query, self.key, self.value, self.norms = query, key, value, list(norms)

    def project_qkv(
        self, x: jax.Array, dropout_keys: jax.Array | None
    ) -> tuple[jax.Array, KVCache]:
        return self._queries(x, dropout_keys), self.project_kv(x, dropout_keys)

    def project_kv(self, x: jax.Array, dropout_keys: jax.Array | None) -> KVCache:
        """Projects `x: [rows, length, width]` to keys and values."""
        keys, values = (self._heads(linear(x, dropout_keys)) for linear in (self.key, self.value))
        return KVCache(self.norms[1](keys) if self.norms else keys, values)

    def call(
        self, x: jax.Array, dropout_keys: jax.Array | None, kv: KVCache, mask: AttentionMask
    ) -> jax.Array:
        """Cross-attention from `x: [rows, queries, width]` to `kv`."""
        return self._attend(self._queries(x, dropout_keys), dropout_keys, kv, mask)

    def _queries(self, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        queries = self._heads(self.query(x, dropout_keys))
        return self.norms[0](queries) if self.norms else queries


class FusedAttention(SelfAttention):
    """Self-attention with a fused QKV projection to `[shards, 3, heads / shards, head_dim]`.

    `order` says which of the three is which, such as "qkv".
    """

    def __init__(
        self,
        name: str,
        fused: Linear,
        out: Linear,
        heads: int,
        rate: float,
        order: str,
        shards: int,
    ) -> None:
        head_dim = out.inputs // heads
        super().__init__(name, out, heads, head_dim, head_dim**-0.5, rate)
        self.fused, self.order, self.shards = fused, order, shards

    def project_qkv(
        self, x: jax.Array, dropout_keys: jax.Array | None
    ) -> tuple[jax.Array, KVCache]:
        parts = self.fused(x, dropout_keys).reshape(*x.shape[:2], self.shards, 3, -1)
        queries, *kv = (self._heads(parts[..., self.order.index(part), :]) for part in "qkv")
        return queries, KVCache(*kv)
