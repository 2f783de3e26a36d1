"""Self- and cross-attention, by whichever path suits the device and the length."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import keras

from kcode.data.batch import Tokens
from kcode.errors import InputError
from kcode.models.arithmetic import (
    at_site,
    capped,
    device_count,
    dropped,
    is_one_cpu,
    masked_softmax,
)
from kcode.models.blockwise import in_blocks
from kcode.models.fused import attend_fused, fused_kernel
from kcode.models.kv_cache import KVCache
from kcode.models.layers import Linear, Module
from kcode.models.masks import AttentionMask
from kcode.models.pages import BITS, PAGE
from kcode.models.products import for_each_row, product, project
from kcode.models.rotary import Rotation
from kcode.models.target import platform


def require_divisible(kv_heads: int) -> None:
    """A distribution of the caller's own may well leave the heads whole."""
    if kv_heads % (parts := getattr(keras.distribution.distribution(), "tensor_parallel", 1)):
        raise InputError(
            f"Tensor parallelism over {parts} devices does not divide the model's {kv_heads} key "
            "and value heads. Give --tensor-parallel a number that does."
        )


class SelfAttention(Module):
    """Multi-head attention, or grouped-query attention (GQA) with fewer `kv_heads`."""

    cap: float | None = None  # Soft-caps the scores.

    def __init__(
        self, name: str, out: Linear, kv_heads: int, head_dim: int, scale: float, rate: float
    ) -> None:
        super().__init__(name)
        require_divisible(kv_heads)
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
        return "float32" if platform() == "cpu" else self.compute_dtype

    def attend_to_self(
        self,
        x: jax.Array,
        tokens: Tokens,
        mask: AttentionMask,
        cache: KVCache | None,
        rotation: Rotation | None = None,
    ) -> tuple[jax.Array, KVCache]:
        """Self-attention over `x` alone, or of new tokens over `cache`, which gains them."""
        queries, kv = self.project_qkv(x, tokens.dropout_keys)
        if rotation is not None:
            queries = rotation.apply(queries)
            kv = kv._replace(keys=rotation.apply(kv.keys))
        if cache is not None:
            kv = (
                cache.with_packed(kv, tokens)
                if mask.tiles
                else cache.with_step(kv, tokens.positions)
            )
        return self._attend(queries, tokens.dropout_keys, kv, mask), kv

    def _attend(
        self, queries: jax.Array, dropout_keys: jax.Array | None, kv: KVCache, mask: AttentionMask
    ) -> jax.Array:
        rows, heads, length, _ = queries.shape
        kernel = fused_kernel(self.compute_dtype, queries.shape, mask, self.cap)
        keys = None if dropout_keys is None or not self.rate else at_site(dropout_keys, self.name)
        if mask.tiles:
            y = mask.tiles.attend(queries * self.scale, kv, mask.window, self.cap, self._step_dtype)
        elif kernel and keys is None:
            y = attend_fused(kernel, queries, kv, mask, self.scale, self.cap, self.compute_dtype)
        else:
            scores = max(1, rows // device_count()) * heads * kv.keys.shape[2]
            y = in_blocks(self._attend_unfused, queries, kv, keys, mask, scores)
        return self.out(y.swapaxes(1, 2).reshape(rows, length, -1).astype("float32"), dropout_keys)

    def _attend_unfused(
        self, queries: jax.Array, kv: KVCache, dropout_keys: jax.Array | None, mask: AttentionMask
    ) -> jax.Array:
        """`[rows, heads, length, head_dim]`, from the full matrix of attention weights."""
        rows, heads, length, _ = queries.shape
        dtype = self._step_dtype if length == 1 else self.compute_dtype
        # A group's queries lie end to end, so that the shared keys are never repeated.
        grouped = rows, self.kv_heads, -1
        queries = (queries * self.scale).reshape(*grouped, self.head_dim)
        pages, (keys, values) = mask.pages, kv
        scores = pages.scores(queries, keys) if pages else project(queries, keys, dtype)
        scores = capped(scores.reshape(rows, heads, length, -1), self.cap)
        if mask.bias is not None:
            scores += for_each_row(mask.bias, rows)
        if mask.prefix:
            early, weights = mask.prefix.attend(queries, scores, mask.visible(), dtype)
        else:
            weights = masked_softmax(scores, mask.visible())
        if dropout_keys is not None:
            units = mask.keys.positions[:, None, None] * heads + jnp.arange(heads)[:, None, None]
            weights = dropped(weights, self.rate, dropout_keys[:, None], units)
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
