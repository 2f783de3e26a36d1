"""BenchPress's BERT, which predicts the first token that a hole hides, and BenchDirect's features.

As a generator, it takes a row with a hole as its prompt and puts each new token before the hole.
Every position sees every other, so there is no KV cache: each step reads the whole row again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.data.batch import Example, Tokens
from kcode.models.arithmetic import ACTIVATIONS, dropout, shard_rows
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.generator import Generator, context_lengths
from kcode.models.kv_cache import KVCache
from kcode.models.layers import Embedding, FeedForward, LayerNorm, Linear, Module
from kcode.models.masks import AttentionMask
from kcode.models.stack import block_calls

MODEL_TYPE = "hole-bert"
SLOTS = 256  # A directed model's prompt begins with so many value ids, of which 0 is padding.
VALUES = 529

_STD, _EPSILON = 0.02, 1e-12


class HoleState(NamedTuple):
    ids: jax.Array  # [rows, length]
    lengths: jax.Array  # [rows]
    condition: jax.Array  # [rows, SLOTS or 0]: the feature encoder's output.


class EncoderBlock(Module):
    """Post-norm attention and feed-forward network, under the names that BERT has for them."""

    def __init__(
        self, name: str, width: int, heads: int, inner: int, activation: str, rate: float
    ) -> None:
        super().__init__(name)

        def linear(part: str, inputs: int = width, outputs: int = width) -> Linear:
            return Linear(f"{name}.{part}", inputs, outputs, _STD, use_bias=True)

        parts = "self.query", "self.key", "self.value", "output.dense"
        projections, size = [linear(f"attention.{part}") for part in parts], width // heads
        self.attention = Attention(f"{name}.attention", projections, size, size**-0.5, rate)
        self.attention_norm = LayerNorm(f"{name}.attention.output.LayerNorm", width, _EPSILON)
        up, down = linear("intermediate.dense", width, inner), linear("output.dense", inner, width)
        self.mlp, self.rate = FeedForward(f"{name}.mlp", None, up, down, activation), rate
        self.mlp_norm = LayerNorm(f"{name}.output.LayerNorm", width, _EPSILON)

    def call(self, x: jax.Array, tokens: Tokens, mask: AttentionMask) -> tuple[jax.Array, KVCache]:
        y, kv = self.attention.attend_to_self(x, tokens, mask, None)
        y = dropout(y, self.rate, tokens.dropout_keys, f"{self.name} attended")
        x = self.attention_norm(x + y)
        y = self.mlp(x, tokens.dropout_keys)
        y = dropout(y, self.rate, tokens.dropout_keys, f"{self.name} fed")
        return shard_rows(self.mlp_norm(x + y)), kv


class FeatureEncoder(Module):
    """Encodes the target features as one scalar for each slot. Padding is masked, and gives 0."""

    def __init__(self, name: str, width: int, rate: float) -> None:
        super().__init__(name)
        self.embedding = Embedding(f"{name}.embedding", VALUES, width, width**-0.5)
        self.blocks = [
            EncoderBlock(f"{name}.layer.{i}", width, 4, 2 * width, "relu", rate) for i in range(2)
        ]
        self.norm = LayerNorm(f"{name}.LayerNorm", width, _EPSILON)
        self.out = Linear(f"{name}.out", width, 1, _STD, use_bias=True)

    def call(self, ids: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        """`[rows, SLOTS]` value ids to `[rows, SLOTS]` scalars."""
        width = self.embedding.weight.shape[1]
        angles = np.arange(SLOTS)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(SLOTS, width)
        x = self.embedding(ids) * width**0.5 + waves.astype(np.float32)
        places = jnp.broadcast_to(jnp.arange(SLOTS), ids.shape)
        tokens = Tokens(ids, (ids > 0).astype(jnp.int32), places, dropout_keys)
        for block in self.blocks:
            x, _ = block(x, tokens, AttentionMask.packed(tokens, tokens, causal=False))
        return jnp.where(ids > 0, self.out(self.norm(x), dropout_keys)[..., 0], 0)


@keras.saving.register_keras_serializable("kcode")
class HoleBert(Generator):
    """`model_type: hole-bert`. With a `feature_size` it is directed, and rows are not packed.

    The k-th target of an example is what its k-th hole hides first.
    """

    is_encoder_decoder = False
    transformers_class = "HoleBert"
    tied_by_default = True
    embedding_name = "bert.embeddings.word_embeddings"

    def make_layers(self) -> None:
        read = ConfigReader(self.config)
        width, vocab = read.size("hidden_size"), read.size("vocab_size")
        self.hole, self.length = read.size("hole_token_id"), read.size("max_position_embeddings")
        self.rate = read.number("hidden_dropout_prob", 0.1)
        self.embedding, self.head = Embedding(self.embedding_name, vocab, width, _STD), None
        self.positions = Embedding("bert.embeddings.position_embeddings", self.length, width, _STD)
        self.norm = LayerNorm("bert.embeddings.LayerNorm", width, _EPSILON)
        sizes = width, read.size("num_attention_heads"), read.size("intermediate_size")
        self.blocks = [
            EncoderBlock(f"bert.encoder.layer.{number}", *sizes, "gelu", self.rate)
            for number in range(read.size("num_hidden_layers"))
        ]
        self.slots = SLOTS if self.config.get("feature_size") else 0
        if self.slots:
            self.features = FeatureEncoder("features", read.size("feature_size"), self.rate)
        self.max_positions = self.length + self.slots
        name = "cls.predictions"
        self.dense = Linear(f"{name}.transform.dense", width + self.slots, width, _STD, True)
        self.head_norm = LayerNorm(f"{name}.transform.LayerNorm", width, _EPSILON)
        self.bias = self.add_weight((vocab,), initializer="zeros", name=f"{name}.bias")

    def example(self, prompt: Sequence[int], target: Sequence[int] = ()) -> Example:
        return Example(list(prompt), self.hole, list(target), offset=0)

    def hidden(self, context: Tokens, target: Tokens) -> jax.Array:
        slots = jax.tree.map(lambda x: x[:, : self.slots], context)
        row = jax.tree.map(lambda x: x[:, self.slots :], context)
        row = row._replace(positions=jnp.maximum(row.positions - self.slots, 0))
        # [rows, targets, length]: true at the holes of the target's example, and then at its own.
        is_hole = (row.ids == self.hole)[:, None]
        holes = (target.segments[..., None] == row.segments[:, None]) & is_hole
        holes &= holes.cumsum(axis=-1) == target.positions[..., None] + 1
        states = jnp.take_along_axis(self._encoded(row), holes.argmax(axis=-1)[..., None], axis=1)
        return self._transformed(states, self._condition(slots.ids, slots.dropout_keys))

    def logits(self, hidden: jax.Array) -> jax.Array:
        return super().logits(hidden) + self.bias.value

    def empty_state(self, rows: int, context_length: int, new_tokens: int) -> HoleState:
        length = min(self.length, context_length - self.slots + new_tokens)
        ids = jnp.zeros((rows, length), jnp.int32)
        return HoleState(ids, ids[:, 0], jnp.zeros((rows, self.slots)))

    def prefill(self, state: HoleState, context: Tokens) -> HoleState:
        rows, length = state.ids.shape
        places = jnp.where(context.segments > 0, context.segments - 1, rows), context.positions
        ids = jnp.zeros((rows, self.slots + length), jnp.int32)
        ids = ids.at[places].set(context.ids, mode="drop")
        lengths = context_lengths(context, rows) - self.slots
        return HoleState(ids[:, self.slots :], lengths, self._condition(ids[:, : self.slots], None))

    def step(self, state: HoleState, ids: jax.Array) -> tuple[jax.Array, HoleState]:
        """The first hole is the one that is filled. A hole's own id puts nothing before it."""
        places = jnp.broadcast_to(jnp.arange(state.ids.shape[1]), state.ids.shape)
        hole, grows = (state.ids == self.hole).argmax(axis=1)[:, None], (ids != self.hole)[:, None]
        moved = jnp.where(places == hole, ids[:, None], jnp.roll(state.ids, 1, axis=1))
        row = jnp.where(grows & (places >= hole), moved, state.ids)
        lengths = state.lengths + grows[:, 0]
        states = self._encoded(Tokens(row, (places < lengths[:, None]).astype(jnp.int32), places))
        states = jnp.take_along_axis(states, (hole + grows)[..., None], axis=1, mode="clip")
        hidden = self._transformed(states, state.condition)[:, 0]
        return hidden, HoleState(row, lengths, state.condition)

    def _encoded(self, tokens: Tokens) -> jax.Array:
        x = self.norm(self.embedding(tokens.ids) + self.positions(tokens.positions))
        x = shard_rows(dropout(x, self.rate, tokens.dropout_keys, self.embedding_name))
        mask = AttentionMask.packed(tokens, tokens, causal=False)
        for block in block_calls(self.blocks, self.remat):
            x, _ = block(x, tokens, mask)
        return x

    def _condition(self, ids: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        return self.features(ids, dropout_keys) if self.slots else jnp.zeros(ids.shape)

    def _transformed(self, states: jax.Array, condition: jax.Array) -> jax.Array:
        """`[rows, holes, width]`, with each row's `condition` concatenated."""
        condition = jnp.broadcast_to(condition[:, None], (*states.shape[:2], self.slots))
        x = self.dense(jnp.concatenate([states, condition], axis=-1), None)
        return self.head_norm(ACTIVATIONS["gelu"](x))
