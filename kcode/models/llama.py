"""Llama-type decoders: RMSNorm, RoPE, grouped-query attention and a gated MLP (SwiGLU)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import keras
import numpy as np

from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.decoder import Block, Decoder
from kcode.models.layers import Embedding, FeedForward, Linear, RMSNorm
from kcode.models.rotary import Rotation, read_frequencies

_QWEN_POSITIONS = 32768


class Variant(NamedTuple):
    """Where the families differ."""

    head_dim: int  # If the config gives none.
    positions: int  # Likewise.
    biased: str  # Which of the projections q, k, v and o have a bias.
    mlp_bias: bool = False
    norms_heads: bool = False


@keras.saving.register_keras_serializable("kcode")
class Llama(Decoder):
    """`model_type: llama`, which includes SmolLM2, Llama 3 and DeepSeek-Coder."""

    transformers_class = "LlamaForCausalLM"
    tied_by_default = False
    embedding_name = "model.embed_tokens"

    def variant(self, reader: ConfigReader, even_share: int) -> Variant:
        reader.only(sliding_window=None)
        biased = "qkvo" * reader.switch("attention_bias", False)
        return Variant(even_share, 2048, biased, reader.switch("mlp_bias", False))

    def make_layers(self) -> None:
        reader = ConfigReader(self.config)
        reader.only(is_causal=True)
        width, heads = reader.size("hidden_size"), reader.size("num_attention_heads")
        kv_heads = reader.size("num_key_value_heads", heads)
        if heads % kv_heads:
            raise InputError(f"`num_key_value_heads` is {kv_heads}; it must divide {heads} heads.")
        variant = self.variant(reader, max(1, width // heads))
        head_dim = reader.size("head_dim", variant.head_dim)
        vocab, inner = reader.size("vocab_size"), reader.size("intermediate_size")
        epsilon, std = reader.number("rms_norm_eps", 1e-6), reader.number("initializer_range", 0.02)

        def attention(name: str) -> Attention:
            queries, keys = heads * head_dim, kv_heads * head_dim
            shapes = (width, queries), (width, keys), (width, keys), (queries, width)
            projections = [
                Linear(f"{name}.{part}_proj", *shape, std, part in variant.biased)
                for part, shape in zip("qkvo", shapes, strict=True)
            ]
            normed = "qk" * variant.norms_heads
            norms = [RMSNorm(f"{name}.{part}_norm", head_dim, epsilon) for part in normed]
            rate = reader.number("attention_dropout", 0)
            return Attention(name, projections, head_dim, head_dim**-0.5, rate, norms)

        def block(name: str) -> Block:
            mlp = FeedForward(
                f"{name}.mlp",
                Linear(f"{name}.mlp.gate_proj", width, inner, std, variant.mlp_bias),
                Linear(f"{name}.mlp.up_proj", width, inner, std, variant.mlp_bias),
                Linear(f"{name}.mlp.down_proj", inner, width, std, variant.mlp_bias),
                reader.choice("hidden_act", "silu", ACTIVATIONS),
            )
            before = RMSNorm(f"{name}.input_layernorm", width, epsilon)
            after = RMSNorm(f"{name}.post_attention_layernorm", width, epsilon)
            return Block(name, before, attention(f"{name}.self_attn"), after, mlp)

        self.frequencies = read_frequencies(reader, head_dim)
        self.max_positions = reader.size("max_position_embeddings", variant.positions)
        self.embedding = Embedding(self.embedding_name, vocab, width, std)
        self.blocks = [block(f"model.layers.{i}") for i in range(reader.size("num_hidden_layers"))]
        self.norm = RMSNorm("model.norm", width, epsilon)
        is_tied = reader.switch("tie_word_embeddings", False)
        self.head = None if is_tied else Embedding("lm_head", vocab, width, std)

    def rotation(self, positions: jax.Array) -> Rotation:
        return Rotation.at(positions, self.frequencies)

    def is_redundant(self, name: str) -> bool:
        return name.endswith("rotary_emb.inv_freq")


@keras.saving.register_keras_serializable("kcode")
class Qwen2(Llama):
    """`model_type: qwen2`, which includes Qwen2.5-Coder."""

    transformers_class = "Qwen2ForCausalLM"

    def variant(self, reader: ConfigReader, even_share: int) -> Variant:
        _refuse_windows(reader)
        return Variant(even_share, _QWEN_POSITIONS, "qkv")


@keras.saving.register_keras_serializable("kcode")
class Qwen3(Llama):
    """`model_type: qwen3`, which norms each head of the queries and keys."""

    transformers_class = "Qwen3ForCausalLM"

    def variant(self, reader: ConfigReader, even_share: int) -> Variant:
        _refuse_windows(reader)
        biased = "qkvo" * reader.switch("attention_bias", False)
        return Variant(128, _QWEN_POSITIONS, biased, norms_heads=True)


def qwen2_as_llama(
    config: Mapping[str, Any], weights: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A Qwen2's config and weights as an equal Llama's, with zero biases on `o_proj`."""
    windows = "sliding_window", "use_sliding_window", "max_window_layers", "layer_types"
    same = {key: value for key, value in config.items() if key not in windows and value is not None}
    defaults = {"max_position_embeddings": _QWEN_POSITIONS, "bos_token_id": None}
    llama = {"model_type": "llama", "architectures": [Llama.transformers_class]}
    zeros = {
        name.removesuffix("weight") + "bias": np.zeros(value.shape[0], np.float32)
        for name, value in weights.items()
        if name.endswith("o_proj.weight")
    }
    biases = {"attention_bias": True, "mlp_bias": False}
    return defaults | same | llama | biases, {**weights, **zeros}


def _refuse_windows(reader: ConfigReader) -> None:
    """Qwen's configs give a `sliding_window` even where nothing uses it."""
    reader.only(use_sliding_window=False)
    for kind in reader.config.get("layer_types") or ():
        ConfigReader({"layer_types": kind}).only(layer_types="full_attention")
