"""Rotary position embeddings (RoPE; Su et al., arXiv 2104.09864), and RoPE scaling."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from kcode.errors import InputError
from kcode.models.arithmetic import is_one_cpu
from kcode.models.config import ConfigReader


class Rope(NamedTuple):
    frequencies: np.ndarray  # [pairs]: angles per position.
    gain: float = 1.0  # Multiplies queries and keys.
    reach: int = 0  # The positions that its scaling is made for, if it says.


class Rotation(NamedTuple):
    """Rotates a whole head, pairing each channel of its first half with one of its second."""

    cos: jax.Array  # [rows, 1, length, pairs]
    sin: jax.Array

    @classmethod
    def at(cls, positions: jax.Array, rope: Rope) -> Self:
        angles = positions[:, None, :, None] * rope.frequencies

        def turned() -> Any:
            return cls(rope.gain * jnp.cos(angles), rope.gain * jnp.sin(angles))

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


def read_rope(config: Mapping[str, Any], head_dim: int, theta: float = 10_000) -> Rope:
    """That of a Llama-type config: plain, `linear` (DeepSeek-Coder), `llama3` or `yarn`."""
    if head_dim % 2:
        raise InputError(f"`head_dim` is {head_dim}; rotary positions need an even one.")
    # transformers 5 gathers under `rope_parameters` what used to be top-level keys.
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    scaling = scaling if isinstance(scaling, dict) else {"rope_type": scaling}
    reader = ConfigReader({**config, **scaling})
    reader.only(partial_rotary_factor=1, rope_interleaved=False)
    key = "rope_type" if "rope_type" in reader.config else "type"
    kind = reader.choice(key, "default", ("default", "linear", "llama3", "yarn"))
    frequencies = plain_frequencies(head_dim, theta := reader.number("rope_theta", theta))
    if kind == "default":
        return Rope(frequencies)
    if not (factor := reader.number("factor", 0)):
        raise InputError(f"The {kind} rotary scaling has no `factor`; add one above 0.")
    if kind == "linear":
        return Rope(frequencies / factor)
    if kind == "yarn":
        return _yarn(reader, frequencies, theta, factor)
    # A pair that turned many times within the trained length stays, and one that did not slows.
    low, high = reader.number("low_freq_factor", 1), reader.number("high_freq_factor", 4)
    if high <= low:
        raise InputError(f"`high_freq_factor` is {high}; it must be above `low_freq_factor`.")
    turns = reader.size("original_max_position_embeddings") * frequencies / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return Rope(frequencies * (kept + (1 - kept) / factor))


def _yarn(reader: ConfigReader, frequencies: np.ndarray, theta: float, factor: float) -> Rope:
    """As `llama3`, but blended by the pair's number, and with a gain (arXiv 2309.00071)."""
    reader.only(mscale=None, mscale_all_dim=None)
    longest = reader.config.get("max_position_embeddings")
    trained, pairs = reader.size("original_max_position_embeddings", longest), len(frequencies)
    first, last = (
        pairs * math.log(trained / (2 * math.pi * (reader.number(key, 0) or turns)), theta)
        for key, turns in (("beta_fast", 32), ("beta_slow", 1))
    )
    if reader.switch("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 1e-3), 0, 1)
    gain = reader.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    return Rope(frequencies * (1 - slowed + slowed / factor), gain, int(factor * trained))
