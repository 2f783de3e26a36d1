"""Fused attention: cuDNN's flash attention on NVIDIA GPUs, and Pallas' splash kernel on TPUs.

Neither can be partitioned by XLA, so each device runs its own on its own rows and heads.
"""

import functools
import os
from typing import Any, Literal

import jax
import jax.numpy as jnp
import keras

from kcode.models.arithmetic import by_rows_and_heads, device_count
from kcode.models.blockwise import in_blocks
from kcode.models.kv_cache import KVCache
from kcode.models.masks import AttentionMask
from kcode.models.target import platform

# "xla" and "interpreted" are JAX's stand-ins for the two, which run anywhere.
Kernel = Literal["cudnn", "xla", "splash", "interpreted"]

_LANES = 128  # A TPU's blocks are multiples of this.
_SPLASH_BLOCK = 512  # A shorter row gains nothing from the kernel.


def fused_kernel(
    dtype: str, shape: tuple[int, ...], mask: AttentionMask, cap: float | None
) -> Kernel | None:
    """The kernel that takes queries of `[rows, heads, length, head_dim]`, if there is one."""
    rows, _, length, head_dim = shape
    if os.environ.get("KCODE_FUSED_ATTENTION") == "0" or rows % device_count():
        return None
    if mask.bias is not None or mask.prefix is not None:
        return None
    if platform() == "tpu":
        is_packed = mask.causal and mask.queries.parents is None
        return "splash" if is_packed and length >= _SPLASH_BLOCK and head_dim % 64 == 0 else None
    if platform() != "gpu" or dtype != "bfloat16" or cap:
        return None
    device = jax.local_devices()[0]
    is_recent = "cuda" in device.client.platform_version and float(device.compute_capability) >= 8
    fits = head_dim <= 128 and head_dim % 8 == length % 2 == mask.keys.positions.shape[1] % 2 == 0
    return "cudnn" if is_recent and fits else None


def attend_fused(
    kernel: Kernel,
    queries: jax.Array,
    kv: KVCache,
    mask: AttentionMask,
    scale: float,
    cap: float | None,
    dtype: str,
) -> jax.Array:
    """`[rows, heads, length, head_dim]`, like the queries."""

    def on_device(queries: jax.Array, kv: KVCache, mask: AttentionMask) -> jax.Array:
        kv = KVCache(kv.keys.astype(dtype), kv.values.astype(dtype))
        if kernel in ("splash", "interpreted"):
            return _splash((queries * scale).astype(dtype), kv, mask, cap, kernel != "splash")
        flash = functools.partial(jax.nn.dot_product_attention, scale=scale, implementation=kernel)

        def attend(own: jax.Array, kv: KVCache, _: object, mask: AttentionMask) -> jax.Array:
            by_place = (x.swapaxes(1, 2) for x in (own, *kv))
            return flash(*by_place, mask=mask.visible()).swapaxes(1, 2)

        # cuDNN holds no scores, but takes a dense mask, which the heads share.
        rows, _, length, _ = kv.keys.shape
        return in_blocks(attend, queries.astype(dtype), kv, None, mask, rows * length)

    if keras.distribution.distribution() is None:
        return on_device(queries, kv, mask)
    heads = by_rows_and_heads(kv.keys.shape[1])
    given = heads.spec, heads.spec, jax.P(heads.spec[0])
    sharded = jax.shard_map(
        on_device, mesh=heads.mesh, in_specs=given, out_specs=heads.spec, check_vma=False
    )
    return sharded(queries, kv, mask)


def _splash(
    queries: jax.Array, kv: KVCache, mask: AttentionMask, cap: float | None, interpret: bool
) -> jax.Array:
    """Causal self-attention. The kernel goes by places in the row, so each example is joined."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, heads, length, _ = queries.shape
    room = length + -length % _LANES
    block = max(size for size in range(_LANES, _SPLASH_BLOCK + 1, _LANES) if room % size == 0)
    names = "q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq"
    sizes: dict[str, Any] = {f"block_{name}": block for name in names}
    triangle = splash.LocalMask((room, room), (mask.window and mask.window - 1, 0), offset=0)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([triangle] * heads),
        block_sizes=splash.BlockSizes(**sizes),
        attn_logits_soft_cap=cap,
        interpret=interpret,
    )

    def of_row(operands: tuple[jax.Array, ...], segments: jax.Array) -> jax.Array:
        segments = jnp.pad(segments, (0, room - length))
        order = jnp.argsort(segments, stable=True)
        padded = (jnp.pad(x, [(0, 0), (0, room - length), (0, 0)]) for x in operands)
        ids = splash.SegmentIds(segments[order], segments[order])
        return kernel(*(x[:, order] for x in padded), ids)[:, jnp.argsort(order)[:length]]

    assert mask.queries.segments is not None
    return jax.vmap(of_row)((queries, *kv), mask.queries.segments)
