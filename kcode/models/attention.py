"""Attention, its masks and its cache."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp

from kcode.data.batch import Tokens
from kcode.models.arithmetic import device_count, dropout, masked_softmax
from kcode.models.layers import Linear, Module
from kcode.models.pages import PAGE, Pages, is_paged
from kcode.models.products import for_each_row, product, project
from kcode.models.rotary import Rotation


class KeysValues(NamedTuple):
    """One layer's keys and values, each `[rows, kv_heads, length, head_dim]`.

    As a cache, index `i` of `length` holds position `i`. Under `jit` the updates are in place.
    """

    keys: jax.Array
    values: jax.Array

    def with_step(self, new: "KeysValues", positions: jax.Array) -> "KeysValues":
        """Stores one token for each row, at its own position in `positions: [rows, 1]`."""
        return self._store(new, jnp.arange(len(positions))[:, None], positions)

    def with_packed(self, new: "KeysValues", tokens: Tokens) -> "KeysValues":
        """Stores packed `tokens`, where segment `s` goes to row `s - 1`."""
        rows = jnp.where(tokens.segments > 0, tokens.segments - 1, len(self.keys))
        return self._store(new, rows, tokens.positions)

    def _store(self, new: "KeysValues", rows: jax.Array, positions: jax.Array) -> "KeysValues":
        # Indexing all three leading axes keeps the scatter from transposing the whole cache.
        index = rows[:, None], jnp.arange(self.keys.shape[1])[:, None], positions[:, None]
        return jax.tree.map(
            lambda old, part: old.at[index].set(part.astype(old.dtype), mode="drop"), self, new
        )


class View(NamedTuple):
    """What a set of queries may see. The layers of a stack share one."""

    mask: jax.Array  # [rows, queries, keys], true where the query attends to the key.
    key_positions: jax.Array  # [rows or 1, keys]
    bias: jax.Array | None = None  # [rows or 1, heads, queries, keys], added to the scores.
    pages: Pages | None = None  # The parts of a cache outside which the mask is false.

    @classmethod
    def packed(cls, queries: Tokens, keys: Tokens, causal: bool) -> Self:
        """Each query sees its own example; if `causal`, only up to its own position."""
        mask = queries.segments[:, :, None] == keys.segments[:, None, :]
        if causal:
            mask &= queries.positions[:, :, None] >= keys.positions[:, None, :]
        return cls(mask, keys.positions)

    @classmethod
    def cached(cls, lengths: jax.Array, cache: KeysValues) -> Self:
        """Each row's one query sees the first `lengths: [rows]` entries of a cache."""
        positions = jnp.arange(cache.keys.shape[2])[None]
        pages = Pages.filled(lengths, positions.size) if is_paged(cache.keys.shape) else None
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
    """Multi-head attention, in which a group of query heads may share a key head."""

    def __init__(
        self, name: str, out: Linear, kv_heads: int, head_dim: int, scale: float, rate: float
    ) -> None:
        super().__init__(name)
        self.out, self.kv_heads, self.head_dim = out, kv_heads, head_dim
        self.scale, self.rate = scale, rate

    def projected(self, x: jax.Array, noise: jax.Array | None) -> tuple[jax.Array, KeysValues]:
        """The `[rows, heads, length, head_dim]` queries of `x`, with its keys and values."""
        raise NotImplementedError

    def empty_cache(self, rows: int, length: int) -> KeysValues:
        shape = rows, self.kv_heads, length + -length % PAGE, self.head_dim
        return KeysValues(*(jnp.zeros(shape, self._step_dtype) for _ in range(2)))

    @property
    def _step_dtype(self) -> str:
        """A CPU would widen the whole of a bfloat16 cache, and narrow it again, for every token."""
        return "float32" if jax.default_backend() == "cpu" else self.compute_dtype

    def attend_to_self(
        self,
        x: jax.Array,
        tokens: Tokens,
        view: View,
        cache: KeysValues | None,
        rotation: Rotation | None = None,
    ) -> tuple[jax.Array, KeysValues]:
        """Self-attention over `x` alone, or of one new token over `cache`, which it joins."""
        queries, memory = self.projected(x, tokens.noise)
        if rotation is not None:
            queries = rotation.apply(queries)
            memory = memory._replace(keys=rotation.apply(memory.keys))
        if cache is not None:
            memory = cache.with_step(memory, tokens.positions)
        return self._mix(queries, tokens.noise, memory, view), memory

    def _mix(
        self, queries: jax.Array, noise: jax.Array | None, memory: KeysValues, view: View
    ) -> jax.Array:
        rows, _, length, _ = queries.shape
        kernel = fused_kernel(self.compute_dtype, queries.shape, memory.keys.shape)
        if kernel and view.bias is None and (noise is None or self.rate == 0):
            q, k, v = (x.swapaxes(1, 2).astype(self.compute_dtype) for x in (queries, *memory))
            mixed = jax.nn.dot_product_attention(
                q, k, v, mask=view.mask[:, None], scale=self.scale, implementation=kernel
            )
        else:
            mixed = self._mix_in_full(queries, noise, memory, view).swapaxes(1, 2)
        return self.out(mixed.reshape(rows, length, -1).astype("float32"), noise)

    def _mix_in_full(
        self, queries: jax.Array, noise: jax.Array | None, memory: KeysValues, view: View
    ) -> jax.Array:
        """`[rows, heads, length, head_dim]`, by way of the whole matrix of weights."""
        rows, heads, length, _ = queries.shape
        dtype = self._step_dtype if length == 1 else self.compute_dtype
        # A group's queries lie end to end, so that the shared keys are never repeated.
        grouped = rows, self.kv_heads, -1
        queries = (queries * self.scale).reshape(*grouped, self.head_dim)
        pages, (keys, values) = view.pages, memory
        scores = pages.scores(queries, keys) if pages else project(queries, keys, dtype)
        scores = scores.reshape(rows, heads, length, -1)
        if view.bias is not None:
            scores += for_each_row(view.bias, rows)
        weights = masked_softmax(scores, view.mask[:, None])
        if noise is not None:
            units = view.key_positions[:, None, None] * heads + jnp.arange(heads)[:, None, None]
            weights = dropout(weights, self.rate, noise[:, None], self.name, units)
        weights = weights.reshape(*grouped, weights.shape[-1])
        if pages:
            mixed = pages.mixed(weights, values)
        else:
            mixed = product("rhqk,rhkd->rhqd", weights, values, dtype)
        return mixed.reshape(rows, heads, length, -1)

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], -1, self.head_dim).swapaxes(1, 2)


class Attention(SelfAttention):
    """With a projection each for queries, keys and values, it can attend to another text too.

    `norms` are those of each query head and each key head, if there are any.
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

    def projected(self, x: jax.Array, noise: jax.Array | None) -> tuple[jax.Array, KeysValues]:
        return self._queries(x, noise), self.keys_values(x, noise)

    def keys_values(self, x: jax.Array, noise: jax.Array | None) -> KeysValues:
        """Projects `x: [rows, length, width]` to what queries attend to."""
        keys, values = self._heads(self.key(x, noise)), self._heads(self.value(x, noise))
        return KeysValues(self.norms[1](keys) if self.norms else keys, values)

    def call(
        self, x: jax.Array, noise: jax.Array | None, memory: KeysValues, view: View
    ) -> jax.Array:
        """Attends from `x: [rows, queries, width]` to `memory`."""
        return self._mix(self._queries(x, noise), noise, memory, view)

    def _queries(self, x: jax.Array, noise: jax.Array | None) -> jax.Array:
        queries = self._heads(self.query(x, noise))
        return self.norms[0](queries) if self.norms else queries


class FusedAttention(SelfAttention):
    """One projection, whose outputs are `[shards, 3, heads / shards, head_dim]`.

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

    def projected(self, x: jax.Array, noise: jax.Array | None) -> tuple[jax.Array, KeysValues]:
        parts = self.fused(x, noise).reshape(*x.shape[:2], self.shards, 3, -1)
        queries, *memory = (self._heads(parts[..., self.order.index(part), :]) for part in "qkv")
        return queries, KeysValues(*memory)
