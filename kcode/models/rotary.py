"""Rotary position embeddings (RoPE; Su et al., arXiv 2104.09864), and RoPE scaling."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from kcode.errors import InputError
from kcode.models.arithmetic import is_one_cpu
from kcode.models.config import ConfigReader


class Rotation(NamedTuple):
    """Rotates a whole head, pairing each channel of its first half with one of its second."""

    cos: jax.Array  # [rows, 1, length, pairs]
    sin: jax.Array

    @classmethod
    def at(cls, positions: jax.Array, frequencies: np.ndarray) -> Self:
        angles = positions[:, None, :, None] * frequencies

        def turned() -> Any:
            return cls(jnp.cos(angles), jnp.sin(angles))

        if not is_one_cpu():
            return turned()
        # No position is negative. Without a branch in its way, XLA would compute the sines again
        # in every layer and for every head. A barrier does not stop that.
        return jax.lax.cond(positions.min() >= 0, turned, lambda: cls(angles, angles))

    def apply(self, x: jax.Array) -> jax.Array:
        """`x` is `[rows, heads, length, head_dim]`."""
        return jnp.concatenate(self._turned(*jnp.split(x, 2, axis=-1)), axis=-1)

    def _turned(self, a: jax.Array, b: jax.Array) -> list[jax.Array]:
        return [a * self.cos - b * self.sin, b * self.cos + a * self.sin]


class AdjacentRotation(Rotation):
    """Interleaved, partial RoPE: rotates neighbouring channels, while there are frequencies."""

    def apply(self, x: jax.Array) -> jax.Array:
        end = 2 * self.cos.shape[-1]
        pairs = jnp.stack(self._turned(x[..., 0:end:2], x[..., 1:end:2]), axis=-1)
        return jnp.concatenate([pairs.reshape(*x.shape[:-1], end), x[..., end:]], axis=-1)


def plain_frequencies(channels: int, theta: float) -> np.ndarray:
    """`[channels / 2]` angles per position."""
    return 1 / np.float32(theta) ** (np.arange(0, channels, 2, dtype=np.float32) / channels)


def read_frequencies(reader: ConfigReader, head_dim: int) -> np.ndarray:
    """The RoPE frequencies of a Llama-type config: plain, `linear` (DeepSeek-Coder) or `llama3`."""
    if head_dim % 2:
        raise InputError(f"`head_dim` is {head_dim}; rotary positions need an even one.")
    # transformers 5 gathers under `rope_parameters` what used to be top-level keys.
    scaling = reader.config.get("rope_scaling") or reader.config.get("rope_parameters") or {}
    scaling = scaling if isinstance(scaling, dict) else {"rope_type": scaling}
    rope = ConfigReader({**reader.config, **scaling})
    rope.only(partial_rotary_factor=1, rope_interleaved=False)
    key = "rope_type" if "rope_type" in rope.config else "type"
    kind = rope.choice(key, "default", ("default", "linear", "llama3"))
    frequencies = plain_frequencies(head_dim, rope.number("rope_theta", 10_000))
    if kind == "default":
        return frequencies
    if not (factor := rope.number("factor", 0)):
        raise InputError(f"The {kind} rotary scaling has no `factor`; add one above 0.")
    if kind == "linear":
        return frequencies / factor
    # A pair that turned many times within the trained length stays, and one that did not slows.
    low, high = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
    if high <= low:
        raise InputError(f"`high_freq_factor` is {high}; it must be above `low_freq_factor`.")
    turns = rope.size("original_max_position_embeddings") * frequencies / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return frequencies * (kept + (1 - kept) / factor)
