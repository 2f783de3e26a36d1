"""The array functions that every architecture shares."""

import contextlib
import contextvars
import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.models.target import platform

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
}
_STANDING_IN = contextvars.ContextVar[tuple[Sequence[str], Any]]("standing_in", default=(("",), 0))


def capped(x: jax.Array, cap: float | None) -> jax.Array:
    """Soft-capping, which bends `x` smoothly to within `±cap`."""
    return cap * jnp.tanh(x / cap) if cap else x


@jax.custom_vjp
def masked_softmax(scores: jax.Array, mask: jax.Array) -> jax.Array:
    """A softmax over the places where `mask` is true. Its gradient needs only its result.

    Automatic differentiation would keep three arrays of this size for each layer.
    """
    # A finite floor, since a padding query may see no key at all.
    return jax.nn.softmax(jnp.where(mask, scores, -1e30))


def _softmax_forward(scores: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    weights = masked_softmax(scores, mask)
    return weights, weights


def _softmax_backward(weights: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, None]:
    return weights * (cotangent - (weights * cotangent).sum(axis=-1, keepdims=True)), None


masked_softmax.defvjp(_softmax_forward, _softmax_backward)


@jax.custom_vjp
def log_probs_of(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The log-probability of each of `labels: [...]` under `logits: [..., vocab]`.

    Its gradient is one pass over the logits. What a negative label gets means nothing.
    """
    return _log_probs_forward(logits, labels)[0]


def _log_probs_forward(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, Any]:
    total = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1, mode="clip")
    return (chosen - total)[..., 0], (logits, labels, total)


def _log_probs_backward(kept: Any, cotangent: jax.Array) -> tuple[jax.Array, None]:
    logits, labels, total = kept
    is_chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    return cotangent[..., None] * (is_chosen - jnp.exp(logits - total)), None


log_probs_of.defvjp(_log_probs_forward, _log_probs_backward)


def dropout(x: jax.Array, rate: float, dropout_keys: jax.Array | None, site: str) -> jax.Array:
    """Dropout whose mask is a hash of the token's key, the site and the unit.

    No random state is carried, and a token keeps its mask wherever it lies in a batch. So packing,
    accumulation and the number of devices change nothing, and a resumed run draws the same masks.

    Args:
        x: `[..., units]`.
        rate: the share of units to drop.
        dropout_keys: uint32, broadcast against `x.shape[:-1]`, or None for no dropout.
        site: a name that no other use of dropout in the model has.
    """
    if dropout_keys is None or rate == 0:
        return x
    return dropped(x, rate, at_site(dropout_keys, site))


def at_site(dropout_keys: jax.Array, site: str) -> jax.Array:
    """The keys that `dropped` takes."""
    names, index = _STANDING_IN.get()
    sites = [name + site.removeprefix(names[0]) for name in names]
    hashes = np.array([zlib.crc32(one.encode()) for one in sites], np.uint32)
    own = jnp.take(hashes, index, mode="clip") if sites[1:] else hashes[0]
    return dropout_keys ^ own


@contextlib.contextmanager
def standing_in(names: Sequence[str], index: jax.Array) -> Iterator[None]:
    """Gives the dropout sites inside the layer `names[0]` the masks of those in `names[index]`."""
    token = _STANDING_IN.set((names, index))
    try:
        yield
    finally:
        _STANDING_IN.reset(token)


@functools.partial(jax.jit, static_argnames="rate")  # So that one trace serves every layer.
def dropped(
    x: jax.Array, rate: float, keys: jax.Array, units: jax.Array | None = None
) -> jax.Array:
    """`units` tell apart the values under one key. By default, the last axis's index does."""
    if units is None:
        units = jnp.arange(x.shape[-1])
    key = _mix(keys)[..., None]
    bits = _mix(key + units.astype(jnp.uint32) * jnp.uint32(0x9E3779B9))
    return jnp.where(bits >= jnp.uint32(math.floor(rate * 2**32)), x / (1 - rate), 0)


def _mix(x: jax.Array) -> jax.Array:
    """The 32-bit finaliser of MurmurHash3, in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def rematerialized(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gradient checkpointing, for a function whose first result has its first argument's shape.

    XLA's CPU scheduler in JAX 0.10 runs all of `jax.checkpoint`'s recomputations early, which saves
    no memory. Here each one's input depends on its cotangent, so none can start before its turn.
    """

    def backward(arguments: tuple[Any, ...], cotangents: tuple[Any, ...]) -> Any:
        x, *others = arguments
        return jax.vjp(function, x + 0 * cotangents[0], *others)[1](cotangents)

    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda *arguments: (function(*arguments), arguments), backward)
    return wrapped


def device_count() -> int:
    """How many devices the rows of a batch are spread over."""
    if (distribution := keras.distribution.distribution()) is None:
        return 1
    mesh = distribution.device_mesh
    return mesh.shape[mesh.axis_names.index(distribution.batch_dim_name)]


def devices_per_replica() -> int:
    """How many devices share the work on one row."""
    distribution = keras.distribution.distribution()
    return distribution.device_mesh.devices.size // device_count() if distribution else 1


def axes_of(layout: Any) -> tuple[Any, ...]:
    """The mesh's axis for each of a variable's. Keras 3.13 turns its layout into JAX's own."""
    return layout.axes if isinstance(layout, keras.distribution.TensorLayout) else (*layout.spec,)


def is_one_cpu() -> bool:
    """True on a single CPU device. Workarounds for XLA's slow CPU code would hinder sharding."""
    return platform() == "cpu" and device_count() == devices_per_replica() == 1


def replicate(x: jax.Array) -> jax.Array:
    """Replicates `x` on every device, so that every host can read it."""
    distribution = keras.distribution.distribution()
    if distribution is None:
        return x
    layout = keras.distribution.TensorLayout([], distribution.device_mesh)
    return jax.lax.with_sharding_constraint(x, layout.backend_layout)


def shard_rows(x: jax.Array) -> jax.Array:
    """Shards the first axis over the devices, where there are several and it divides.

    With sharded weights, this makes XLA gather the weights instead of moving the activations.
    """
    distribution = keras.distribution.distribution()
    if distribution is None or len(x) % device_count():
        return x
    return jax.lax.with_sharding_constraint(x, distribution.get_data_layout(x.shape).backend_layout)


def by_rows_and_heads(heads: int) -> jax.NamedSharding:
    """How `[rows, heads, ...]` lies on the mesh, whose other axes split the heads if they can."""
    distribution = keras.distribution.distribution()
    mesh, rows = distribution.device_mesh.backend_mesh, distribution.batch_dim_name
    others = tuple(name for name in mesh.axis_names if name != rows)
    splits = others and heads % devices_per_replica() == 0
    return jax.NamedSharding(mesh, jax.P(rows, others if splits else None))


def shard_heads(x: jax.Array) -> jax.Array:
    """`shard_rows` for `[rows, heads, ...]`, whose heads tensor parallelism splits too."""
    if devices_per_replica() == 1 or len(x) % device_count():
        return shard_rows(x)
    return jax.lax.with_sharding_constraint(x, by_rows_and_heads(x.shape[1]))
