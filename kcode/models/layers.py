"""The layers that generators are built from.

A layer's name is its path in the Hugging Face checkpoint, and its weights have that checkpoint's
shapes. So import and export need no table, and LoRA targets are spelled as in PEFT.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.models import quantization
from kcode.models.arithmetic import ACTIVATIONS, dropout
from kcode.models.products import project
from kcode.models.target import platform

_STORAGE = contextvars.ContextVar("storage", default=("float32", False))


@contextlib.contextmanager
def storing(kind: str, trains_tables: bool) -> Iterator[None]:
    """The matrices that are made in the block are stored so. Only float32 can be trained."""
    token = _STORAGE.set((kind, trains_tables))
    try:
        yield
    finally:
        _STORAGE.reset(token)


class Module(keras.layers.Layer):
    """A Keras layer that makes its weights in its constructor and computes with plain JAX."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.built = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras' own `__call__` would cast the float32 residual stream to the compute type.
        return self.call(*args, **kwargs)

    def parameter(
        self, name: str, *shape: int, initializer: str = "zeros", dtype: str = "float32"
    ) -> keras.Variable:
        """Adds a weight. Matrices start at zero, to be loaded or `randomize`d."""
        return self.add_weight(shape, initializer, dtype, name=f"{self.name}.{name}")

    def randomize(self, random: np.random.RandomState) -> None:
        """Draws this layer's own weights afresh."""


class Matrix(Module):
    """A layer around one large `weight`, which may be stored in fewer bits."""

    def __init__(self, name: str, shape: tuple[int, int], std: float, storage: str) -> None:
        super().__init__(name)
        self.shape, self.std, self.storage = shape, std, storage
        self.scales: keras.Variable | None = None
        if storage in quantization.CODES:
            codes, scales = quantization.shapes(storage, *shape)
            self.weight = self.parameter("weight", *codes, dtype=quantization.CODES[storage])
            self.scales = self.parameter("scales", *scales)
        else:
            self.weight = self.parameter("weight", *shape, dtype=storage)

    def randomize(self, random: np.random.RandomState) -> None:
        self.store(random.normal(0, self.std, self.shape))

    def store(self, matrix: np.ndarray | jax.Array) -> None:
        if self.scales is None:
            self.weight.assign(matrix.astype(self.storage, copy=False))
        else:
            codes, scales = quantization.quantized(matrix, self.storage)
            self.weight.assign(codes)
            self.scales.assign(scales)

    def codes(self) -> tuple[keras.Variable, ...]:
        """The codes and their scales, if it is stored so."""
        return () if self.scales is None else (self.weight, self.scales)

    def stored(self) -> tuple[jax.Array, jax.Array | None]:
        return self.weight.value, None if self.scales is None else self.scales.value

    def merged_weight(self) -> jax.Array:
        """The float32 matrix that the layer computes with."""
        return quantization.restored(*self.stored())


class Embedding(Matrix):
    """A `[count, width]` table, which is never stored in less than bfloat16."""

    def __init__(self, name: str, count: int, width: int, std: float) -> None:
        storage, is_trained = _STORAGE.get()
        is_rounded = storage != "float32" and not is_trained
        # A CPU would widen all of the table for each look-up.
        is_narrow = is_rounded and platform() != "cpu"
        super().__init__(name, (count, width), std, "bfloat16" if is_narrow else "float32")
        self.is_rounded = is_rounded

    def store(self, matrix: np.ndarray | jax.Array) -> None:
        super().store(matrix.astype("bfloat16", copy=False) if self.is_rounded else matrix)

    def call(self, ids: jax.Array) -> jax.Array:
        return jnp.take(self.weight.value, ids, axis=0, mode="clip").astype("float32")


class Adapter(Module):
    """LoRA's low-rank term, `(alpha / rank) · B·A·x` (Hu et al., arXiv 2106.09685)."""

    def __init__(
        self, name: str, inputs: int, outputs: int, rank: int, alpha: float, rate: float
    ) -> None:
        super().__init__(name)
        self.alpha, self.scale, self.rate = alpha, alpha / rank, rate
        self.down = self.parameter("lora_A.weight", rank, inputs)
        self.up = self.parameter("lora_B.weight", outputs, rank)

    def randomize(self, random: np.random.RandomState) -> None:
        """Draws A and zeroes B, after which the adapter changes nothing."""
        bound = self.down.shape[1] ** -0.5
        self.down.assign(random.uniform(-bound, bound, self.down.shape))
        self.up.assign(np.zeros(self.up.shape))

    def call(self, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        x = dropout(x, self.rate, dropout_keys, self.down.name)
        low = self.scale * project(x, self.down.value, self.compute_dtype)
        return project(low, self.up.value, self.compute_dtype)

    def delta(self) -> jax.Array:
        """The `[outputs, inputs]` matrix that the adapter adds to its projection."""
        return self.scale * jnp.matmul(self.up.value, self.down.value, precision="highest")


class Linear(Matrix):
    """A projection with an `[outputs, inputs]` weight, and perhaps a bias and an adapter.

    If `transposed`, the weight is `[inputs, outputs]`.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        outputs: int,
        std: float,
        use_bias: bool = False,
        transposed: bool = False,
    ) -> None:
        shape = (inputs, outputs) if transposed else (outputs, inputs)
        super().__init__(name, shape, std, _STORAGE.get()[0])
        self.inputs, self.outputs, self.transposed = inputs, outputs, transposed
        self.bias = self.parameter("bias", outputs) if use_bias else None
        self.adapter: Adapter | None = None

    def merged_weight(self) -> jax.Array:
        """The weight with any LoRA adapter merged in."""
        delta = self.adapter.delta() if self.adapter else jnp.zeros(())
        return super().merged_weight() + (delta.T if self.transposed else delta)

    def merge_adapter(self) -> None:
        """Folds the adapter into the weight, and removes it. Codes are too coarse to take it."""
        if self.adapter is not None and self.scales is None:
            self.store(self.merged_weight())
            self._tracker.untrack(self.adapter)  # Keras has no public way to forget a sublayer.
            self.adapter = None

    def call(self, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        weight, dtype = self.weight.value, self.compute_dtype
        if self.storage in ("float32", dtype):
            y = project(x, weight.T if self.transposed else weight, dtype)
        else:
            y = quantization.project_frozen(x, *self.stored(), self.transposed, dtype)
        if self.bias is not None:
            y += self.bias.value
        if self.adapter is not None:
            y += self.adapter(x, dropout_keys)
        return y


class RMSNorm(Module):
    """`weight · x / sqrt(mean(x²) + epsilon)`, always in float32."""

    start = "ones"

    def __init__(self, name: str, width: int, epsilon: float) -> None:
        super().__init__(name)
        self.epsilon = epsilon
        self.weight = self.parameter("weight", width, initializer=self.start)

    def gain(self) -> jax.Array:
        return self.weight.value

    def call(self, x: jax.Array) -> jax.Array:
        scale = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.epsilon)
        return x * scale * self.gain()


class CenteredRMSNorm(RMSNorm):
    """Gemma's, whose weight is stored less one."""

    start = "zeros"

    def gain(self) -> jax.Array:
        return 1 + self.weight.value


class LayerNorm(RMSNorm):
    """The RMS norm of `x - mean(x)`, plus a bias."""

    def __init__(self, name: str, width: int, epsilon: float) -> None:
        super().__init__(name, width, epsilon)
        self.bias = self.parameter("bias", width)

    def call(self, x: jax.Array) -> jax.Array:
        return super().call(x - x.mean(axis=-1, keepdims=True)) + self.bias.value


class FeedForward(Module):
    """The MLP: `down(activation(gate·x) ⊙ up·x)`, or `down(activation(up·x))` without a gate."""

    def __init__(
        self,
        name: str,
        gate: Linear | None,
        up: Linear,
        down: Linear,
        activation: str,
        rate: float = 0.0,
    ) -> None:
        super().__init__(name)
        self.gate, self.up, self.down = gate, up, down
        self.activation, self.rate = ACTIVATIONS[activation], rate

    def call(self, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        @jax.checkpoint  # Cheaper to compute again than to store.
        def activated(up: jax.Array, gate: jax.Array | None) -> jax.Array:
            inner = self.activation(up) if gate is None else up * self.activation(gate)
            return dropout(inner, self.rate, dropout_keys, self.name)

        gate = None if self.gate is None else self.gate(x, dropout_keys)
        return self.down(activated(self.up(x, dropout_keys), gate), dropout_keys)
