"""The layers that generators are built from.

A layer's name is its path in the Hugging Face checkpoint, and its weights have that checkpoint's
shapes. So import and export need no table, and LoRA targets are spelled as in PEFT.
"""

from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.models.arithmetic import ACTIVATIONS, dropout
from kcode.models.products import project


class Module(keras.layers.Layer):
    """A Keras layer that makes its weights in its constructor and computes with plain JAX."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.built = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras' own `__call__` would cast the float32 residual stream to the compute type.
        return self.call(*args, **kwargs)

    def parameter(self, name: str, *shape: int, initializer: str = "zeros") -> keras.Variable:
        """Adds a float32 weight. Matrices start at zero, to be loaded or `randomize`d."""
        return self.add_weight(shape=shape, initializer=initializer, name=f"{self.name}.{name}")

    def randomize(self, random: np.random.RandomState) -> None:
        """Draws this layer's own weights afresh."""


class Embedding(Module):
    """A `[count, width]` table."""

    def __init__(self, name: str, count: int, width: int, std: float) -> None:
        super().__init__(name)
        self.std = std
        self.weight = self.parameter("weight", count, width)

    def randomize(self, random: np.random.RandomState) -> None:
        self.weight.assign(random.normal(0, self.std, self.weight.shape))

    def call(self, ids: jax.Array) -> jax.Array:
        return jnp.take(self.weight.value, ids, axis=0, mode="clip")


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


class Linear(Module):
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
        super().__init__(name)
        self.inputs, self.outputs, self.std, self.transposed = inputs, outputs, std, transposed
        self.weight = self.parameter("weight", *(outputs, inputs)[:: -1 if transposed else 1])
        self.bias = self.parameter("bias", outputs) if use_bias else None
        self.adapter: Adapter | None = None

    def randomize(self, random: np.random.RandomState) -> None:
        self.weight.assign(random.normal(0, self.std, self.weight.shape))

    def merged_weight(self) -> jax.Array:
        """The weight with any LoRA adapter merged in."""
        delta = self.adapter.delta() if self.adapter else jnp.zeros(())
        return self.weight.value + (delta.T if self.transposed else delta)

    def merge_adapter(self) -> None:
        """Folds the adapter into the weight, and removes it."""
        if self.adapter is not None:
            self.weight.assign(self.merged_weight())
            self._tracker.untrack(self.adapter)  # Keras has no public way to forget a sublayer.
            self.adapter = None

    def call(self, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        weight = self.weight.value
        y = project(x, weight.T if self.transposed else weight, self.compute_dtype)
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
