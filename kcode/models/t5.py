"""The T5 family of encoder-decoders: T5, Flan-T5 and CodeT5 (Raffel et al., arXiv 1910.10683)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras

from kcode.data.batch import Example, Tokens
from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS, dropout, shard_rows
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.distance_buckets import distance_buckets
from kcode.models.generator import Generator, context_lengths, next_tokens
from kcode.models.kv_cache import KVCache
from kcode.models.layers import Embedding, FeedForward, Linear, Module, RMSNorm
from kcode.models.masks import AttentionMask
from kcode.models.stack import block_calls


class T5Config:
    """What `config.json` says about the computation."""

    def __init__(self, reader: ConfigReader) -> None:
        reader.only(is_encoder_decoder=True, is_decoder=False)
        kinds = [*ACTIVATIONS, *(f"gated-{name}" for name in ACTIVATIONS)]
        kind = reader.choice("feed_forward_proj", "relu", kinds)
        # "gated-gelu" has always meant the tanh form, though plain "gelu" does not.
        activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        self.tied = reader.switch("tie_word_embeddings", True)
        self.buckets = reader.size("relative_attention_num_buckets", 32)
        self.max_distance = reader.size("relative_attention_max_distance", 128)
        if not 4 <= self.buckets < 2 * self.max_distance:
            raise InputError(
                f"`relative_attention_num_buckets` is {self.buckets}; it must be at least 4, and "
                "under twice `relative_attention_max_distance`."
            )
        self.vocab_size = reader.size("vocab_size")
        self.width = reader.size("d_model")
        self.inner_width = reader.size("d_ff")
        self.encoder_layers = reader.size("num_layers")
        self.decoder_layers = reader.size("num_decoder_layers", self.encoder_layers)
        self.heads = reader.size("num_heads")
        self.head_dim = reader.size("d_kv")
        self.gated = reader.switch("is_gated_act", kind.startswith("gated-"))
        self.activation = reader.choice("dense_act_fn", activation, ACTIVATIONS)
        self.epsilon = reader.number("layer_norm_epsilon", 1e-6)
        self.dropout = reader.number("dropout_rate", 0.1)
        self.scale_output = reader.switch("scale_decoder_outputs", self.tied)


class T5State(NamedTuple):
    positions: jax.Array  # [rows]: where the decoder's next id goes.
    context_lengths: jax.Array  # [rows]
    caches: list[KVCache]  # The decoder's own keys and values.
    contexts: list[KVCache]  # The encoder's output, as each decoder layer projects it.


class RelativeBias(Embedding):
    """A learned score for each head and each bucket of distances from query to key."""

    def __init__(self, name: str, c: T5Config, bidirectional: bool) -> None:
        super().__init__(name, c.buckets, c.heads, c.width**-0.5)
        self.max_distance = c.max_distance
        self.buckets = distance_buckets(c.buckets, c.max_distance, bidirectional)

    def add_to(self, mask: AttentionMask, queries: jax.Array) -> AttentionMask:
        """Gives `mask` the bias for queries at `[rows or 1, queries]`, with key `i` at `i`."""
        offsets = jnp.arange(mask.keys.positions.shape[1]) - queries[:, :, None]
        offsets = jnp.clip(offsets, -self.max_distance, self.max_distance) + self.max_distance
        bias = jnp.moveaxis(self(jnp.asarray(self.buckets)[offsets]), -1, 1)
        return dataclasses.replace(mask, bias=bias)


class T5Block(Module):
    """Self-attention, cross-attention if it is a decoder's, and a feed-forward network."""

    def __init__(self, name: str, c: T5Config, is_decoder: bool) -> None:
        super().__init__(name)
        self.rate = c.dropout
        self.norms = [
            RMSNorm(f"{name}.layer.{index}.layer_norm", c.width, c.epsilon)
            for index in range(2 + is_decoder)
        ]
        self.attention = _attention(f"{name}.layer.0.SelfAttention", c)
        if is_decoder:
            self.cross_attention = _attention(f"{name}.layer.1.EncDecAttention", c)
        path = f"{name}.layer.{1 + is_decoder}.DenseReluDense"
        widening = c.width, c.inner_width, c.width**-0.5
        self.mlp = FeedForward(
            path,
            Linear(f"{path}.wi_0", *widening) if c.gated else None,
            Linear(f"{path}.wi_1" if c.gated else f"{path}.wi", *widening),
            Linear(f"{path}.wo", c.inner_width, c.width, c.inner_width**-0.5),
            c.activation,
            c.dropout,
        )

    def call(
        self,
        x: jax.Array,
        tokens: Tokens,
        mask: AttentionMask,
        cache: KVCache | None,
        context: tuple[KVCache, AttentionMask] | None,
    ) -> tuple[jax.Array, KVCache]:
        dropout_keys = tokens.dropout_keys
        y, kv = self.attention.attend_to_self(self.norms[0](x), tokens, mask, cache)
        x += dropout(y, self.rate, dropout_keys, self.norms[0].name)
        if context is not None:
            y = self.cross_attention(self.norms[1](x), dropout_keys, *context)
            x += dropout(y, self.rate, dropout_keys, self.norms[1].name)
        y = self.mlp(self.norms[-1](x), dropout_keys)
        x += dropout(y, self.rate, dropout_keys, self.norms[-1].name)
        return shard_rows(x), kv


def _attention(name: str, c: T5Config) -> Attention:
    inner = c.heads * c.head_dim
    projections = [
        # T5 does not divide scores by sqrt(head_dim); its queries start that much smaller instead.
        Linear(f"{name}.q", c.width, inner, (c.width * c.head_dim) ** -0.5),
        Linear(f"{name}.k", c.width, inner, c.width**-0.5),
        Linear(f"{name}.v", c.width, inner, c.width**-0.5),
        Linear(f"{name}.o", inner, c.width, inner**-0.5),
    ]
    return Attention(name, projections, c.head_dim, scale=1.0, rate=c.dropout)


class T5Stack(Module):
    """The layers of the encoder or of the decoder."""

    def __init__(self, name: str, c: T5Config, is_decoder: bool) -> None:
        super().__init__(name)
        self.is_decoder = is_decoder
        path = f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias"
        self.bias = RelativeBias(path, c, bidirectional=not is_decoder)
        depth = c.decoder_layers if is_decoder else c.encoder_layers
        self.blocks = [T5Block(f"{name}.block.{index}", c, is_decoder) for index in range(depth)]
        self.norm = RMSNorm(f"{name}.final_layer_norm", c.width, c.epsilon)

    def packed_mask(self, tokens: Tokens) -> AttentionMask:
        # An example's ids are adjacent, so distances in the row are distances in the example.
        indices = jnp.arange(tokens.ids.shape[1])[None]
        mask = AttentionMask.packed(tokens, tokens, causal=self.is_decoder)
        return self.bias.add_to(mask, indices)


@keras.saving.register_keras_serializable("kcode")
class T5(Generator):
    """`model_type: t5`."""

    is_encoder_decoder = True
    transformers_class = "T5ForConditionalGeneration"
    tied_by_default = True
    embedding_name = "shared"

    def make_layers(self) -> None:
        c = T5Config(ConfigReader(self.config))
        self.rate = c.dropout
        self.output_scale = c.width**-0.5 if c.scale_output else 1.0
        self.embedding = Embedding(self.embedding_name, c.vocab_size, c.width, std=1.0)
        self.encoder = T5Stack("encoder", c, is_decoder=False)
        self.decoder = T5Stack("decoder", c, is_decoder=True)
        self.head = None if c.tied else Embedding("lm_head", c.vocab_size, c.width, c.width**-0.5)

    def is_redundant(self, name: str) -> bool:
        stray_bias = "EncDecAttention.relative_attention_bias.weight"
        return name.endswith((".embed_tokens.weight", stray_bias))

    @classmethod
    def untied(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"scale_decoder_outputs": True, **super().untied(config)}

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | {"scale_decoder_outputs": self.output_scale != 1}

    def example(self, prompt: Sequence[int], target: Sequence[int] = ()) -> Example:
        start = self.config.get("decoder_start_token_id") or 0
        return Example(list(prompt), start, list(target), offset=0)

    def hidden(self, context: Tokens, target: Tokens) -> jax.Array:
        cross_mask = AttentionMask.packed(target, context, causal=False)
        contexts = [(kv, cross_mask) for kv in self._encode(context)]
        return self._run(self.decoder, target, self.decoder.packed_mask(target), None, contexts)[0]

    def logits(self, hidden: jax.Array) -> jax.Array:
        return super().logits(hidden * self.output_scale)

    def empty_state(self, rows: int, context_length: int, new_tokens: int) -> T5State:
        blocks = self.decoder.blocks
        return T5State(
            jnp.zeros(rows, jnp.int32),
            jnp.zeros(rows, jnp.int32),
            [block.attention.empty_cache(rows, new_tokens) for block in blocks],
            [block.cross_attention.empty_cache(rows, context_length) for block in blocks],
        )

    def prefill(self, state: T5State, context: Tokens) -> T5State:
        kvs = zip(state.contexts, self._encode(context), strict=True)
        return T5State(
            jnp.zeros_like(state.positions),
            context_lengths(context, len(state.positions)),
            state.caches,
            [old.with_packed(new, context) for old, new in kvs],
        )

    def step(self, state: T5State, ids: jax.Array) -> tuple[jax.Array, T5State]:
        tokens = next_tokens(ids, state.positions)
        mask = AttentionMask.cached(state.positions + 1, state.caches[0])
        mask = self.decoder.bias.add_to(mask, tokens.positions)
        cross_mask = AttentionMask.cached(state.context_lengths, state.contexts[0])
        contexts = [(kv, cross_mask) for kv in state.contexts]
        x, caches = self._run(self.decoder, tokens, mask, state.caches, contexts)
        state = state._replace(positions=state.positions + 1, caches=caches)
        return x[:, 0], state

    def idling(self, state: T5State, idle: jax.Array) -> T5State:
        return state._replace(
            positions=jnp.where(idle, 0, state.positions),
            context_lengths=jnp.where(idle, 0, state.context_lengths),
        )

    def _encode(self, context: Tokens) -> list[KVCache]:
        """Encodes `context` into each decoder layer's cross-attention keys and values."""
        x, _ = self._run(self.encoder, context, self.encoder.packed_mask(context), None, None)
        return [b.cross_attention.project_kv(x, context.dropout_keys) for b in self.decoder.blocks]

    def _run(
        self,
        stack: T5Stack,
        tokens: Tokens,
        mask: AttentionMask,
        caches: list[KVCache] | None,
        contexts: list[tuple[KVCache, AttentionMask]] | None,
    ) -> tuple[jax.Array, list[KVCache]]:
        x = shard_rows(self.embedding(tokens.ids))
        x = dropout(x, self.rate, tokens.dropout_keys, stack.name)
        kvs = []
        for index, block in enumerate(block_calls(stack.blocks, self.remat)):
            cache = caches[index] if caches else None
            context = contexts[index] if contexts else None
            x, kv = block(x, tokens, mask, cache, context)
            kvs.append(kv)
        return dropout(stack.norm(x), self.rate, tokens.dropout_keys, stack.norm.name), kvs
