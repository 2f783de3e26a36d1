"""MPNet's encoder layer (Song et al., arXiv 2004.09297): BERT's, with a bias on attention scores.

KerasHub's layer takes no such bias.
"""

import jax
import jax.numpy as jnp

from kcode.models.arithmetic import ACTIVATIONS, masked_softmax
from kcode.models.config import ConfigReader
from kcode.models.encoder_format import MPNET_ATTENTION
from kcode.models.layers import FeedForward, LayerNorm, Linear, Module


class MpnetBlock(Module):
    def __init__(self, name: str, read: ConfigReader) -> None:
        super().__init__(name)
        width, inner = read.size("hidden_size"), read.size("intermediate_size")
        self.heads, epsilon = read.size("num_attention_heads"), read.number("layer_norm_eps", 1e-12)

        def linear(part: str, inputs: int, outputs: int) -> Linear:
            return Linear(f"{name}.{part}", inputs, outputs, std=0, use_bias=True)

        self.qkv = [linear(part, width, width) for part in MPNET_ATTENTION.qkv]
        self.out = linear(MPNET_ATTENTION.out, width, width)
        self.attention_norm = LayerNorm(f"{name}.{MPNET_ATTENTION.norm}.LayerNorm", width, epsilon)
        up, down = linear("intermediate.dense", width, inner), linear("output.dense", inner, width)
        activation = read.choice("hidden_act", "gelu", ACTIVATIONS)
        self.mlp = FeedForward(f"{name}.mlp", None, up, down, activation)
        self.output_norm = LayerNorm(f"{name}.output.LayerNorm", width, epsilon)

    def call(self, x: jax.Array, attention_mask: jax.Array, bias: jax.Array) -> jax.Array:
        """`[rows, length, width]`, under `[rows, length, length]` and `[heads, length, length]`."""
        queries, keys, values = (
            linear(x, None).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for linear in self.qkv
        )
        scores = jnp.einsum("rhqd,rhkd->rhqk", queries * keys.shape[-1] ** -0.5, keys) + bias
        mixed = masked_softmax(scores, attention_mask[:, None]) @ values
        x = self.attention_norm(x + self.out(mixed.swapaxes(1, 2).reshape(x.shape), None))
        return self.output_norm(x + self.mlp(x, None))
