"""Llama-type decoders: RMSNorm, RoPE, grouped-query attention and a gated MLP (SwiGLU)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import keras

from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.decoder import Block, Decoder
from kcode.models.layers import Embedding, FeedForward, Linear, Module, RMSNorm
from kcode.models.rotary import Rope, Rotation, read_rope

_QWEN_POSITIONS = 32768


class Variant(NamedTuple):
    """Where the families differ. The first three are defaults, for a config that gives none."""

    head_dim: int | None = None  # None shares the width among the heads.
    positions: int = 2048
    kv_heads: int | None = None
    biased: str = ""  # Which of the projections q, k, v and o have a bias.
    mlp_bias: bool = False
    norms_heads: bool = False
    scale: float | None = None  # Of the scores, if not by the head's size.
    cap: float | None = None  # Of the scores.


@keras.saving.register_keras_serializable("kcode")
class Llama(Decoder):
    """`model_type: llama`, which includes SmolLM2, Llama 3 and DeepSeek-Coder."""

    transformers_class = "LlamaForCausalLM"
    tied_by_default = False
    embedding_name = "model.embed_tokens"

    def variant(self, reader: ConfigReader) -> Variant:
        biased = "qkvo" * reader.switch("attention_bias", False)
        return Variant(biased=biased, mlp_bias=reader.switch("mlp_bias", False))

    def read_windows(self, reader: ConfigReader, layers: int) -> Sequence[int | None]:
        reader.only(sliding_window=None)
        return ()

    def make_layers(self) -> None:
        reader = ConfigReader(self.config)
        reader.only(is_causal=True, use_bidirectional_attention=False)
        self.width, self.inner_width = reader.size("hidden_size"), reader.size("intermediate_size")
        self.std, vocab = reader.number("initializer_range", 0.02), reader.size("vocab_size")
        variant, layers = self.variant(reader), reader.size("num_hidden_layers")
        self.embedding = Embedding(self.embedding_name, vocab, self.width, self.std)
        self.blocks = [
            self.make_block(name, reader, self._attention(f"{name}.self_attn", reader, variant))
            for name in map("model.layers.{}".format, range(layers))
        ]
        self.norm = self.make_norm("model.norm", reader)
        is_tied = reader.switch("tie_word_embeddings", self.tied_by_default)
        self.head = None if is_tied else Embedding("lm_head", vocab, self.width, self.std)
        self.windows = tuple(self.read_windows(reader, layers))
        reach = self.rope(None).reach
        self.max_positions = max(reader.size("max_position_embeddings", variant.positions), reach)

    def make_norm(self, name: str, reader: ConfigReader, width: int | None = None) -> Module:
        return RMSNorm(name, width or self.width, reader.number("rms_norm_eps", 1e-6))

    def make_block(self, name: str, reader: ConfigReader, attention: Attention) -> Block:
        activation = reader.choice("hidden_act", "silu", ACTIVATIONS)
        return Block(
            name,
            self.make_norm(f"{name}.input_layernorm", reader),
            attention,
            self.make_norm(f"{name}.post_attention_layernorm", reader),
            self.gated_mlp(f"{name}.mlp", activation, self.variant(reader).mlp_bias),
        )

    def gated_mlp(self, name: str, activation: str, is_biased: bool = False) -> FeedForward:
        width, inner = self.width, self.inner_width
        return FeedForward(
            name,
            Linear(f"{name}.gate_proj", width, inner, self.std, is_biased),
            Linear(f"{name}.up_proj", width, inner, self.std, is_biased),
            Linear(f"{name}.down_proj", inner, width, self.std, is_biased),
            activation,
        )

    def _attention(self, name: str, reader: ConfigReader, variant: Variant) -> Attention:
        width, heads = self.width, reader.size("num_attention_heads")
        kv_heads = reader.size("num_key_value_heads", variant.kv_heads or heads)
        if heads % kv_heads:
            raise InputError(f"`num_key_value_heads` is {kv_heads}; it must divide {heads} heads.")
        head_dim = reader.size("head_dim", variant.head_dim or max(1, width // heads))
        queries, keys = heads * head_dim, kv_heads * head_dim
        shapes = (width, queries), (width, keys), (width, keys), (queries, width)
        projections = [
            Linear(f"{name}.{part}_proj", *shape, self.std, part in variant.biased)
            for part, shape in zip("qkvo", shapes, strict=True)
        ]
        normed = "qk" * variant.norms_heads
        norms = [self.make_norm(f"{name}.{part}_norm", reader, head_dim) for part in normed]
        scale, rate = variant.scale or head_dim**-0.5, reader.number("attention_dropout", 0)
        attention = Attention(name, projections, head_dim, scale, rate, norms)
        attention.cap = variant.cap
        return attention

    def rope(self, window: int | None) -> Rope:
        return read_rope(self.config, self.blocks[0].attention.head_dim)

    def rotation(self, positions: jax.Array, window: int | None) -> Rotation:
        return Rotation.at(positions, self.rope(window))

    def is_redundant(self, name: str) -> bool:
        return name.endswith("rotary_emb.inv_freq")


@keras.saving.register_keras_serializable("kcode")
class Qwen2(Llama):
    """`model_type: qwen2`, which includes Qwen2.5-Coder."""

    transformers_class = "Qwen2ForCausalLM"

    def variant(self, reader: ConfigReader) -> Variant:
        return Variant(positions=_QWEN_POSITIONS, biased="qkv")

    def read_windows(self, reader: ConfigReader, layers: int) -> Sequence[int | None]:
        """Qwen's configs give a `sliding_window` even where nothing uses it."""
        if not reader.switch("use_sliding_window", False):
            return layer_windows(reader, None, [False] * layers)
        window = reader.unless_null(reader.size, "sliding_window", 4096)
        first = reader.number("max_window_layers", 28)
        return layer_windows(reader, window, [i >= first for i in range(layers)])


@keras.saving.register_keras_serializable("kcode")
class Qwen3(Qwen2):
    """`model_type: qwen3`, which norms each head of the queries and keys."""

    transformers_class = "Qwen3ForCausalLM"

    def variant(self, reader: ConfigReader) -> Variant:
        biased = "qkvo" * reader.switch("attention_bias", False)
        return Variant(128, _QWEN_POSITIONS, biased=biased, norms_heads=True)


def layer_windows(reader: ConfigReader, window: int | None, slide: list[bool]) -> list[int | None]:
    """Each layer's, by `layer_types`. Without those, the layers that `slide` have the window."""
    if (kinds := reader.config.get("layer_types")) is not None:
        known = ["full_attention", *["sliding_attention"] * bool(window)]
        for kind in (kinds := kinds if isinstance(kinds, list) else [kinds]):
            ConfigReader({"layer_types": kind}).choice("layer_types", None, known)
        if len(kinds) < len(slide):
            raise InputError(f"`layer_types` names {len(kinds)} of {len(slide)} layers; name all.")
        slide = [kind == "sliding_attention" for kind in kinds[: len(slide)]]
    return [window if slides else None for slides in slide]


def qwen2_as_llama(
    config: Mapping[str, Any], names: Iterable[str]
) -> tuple[dict[str, Any], list[str]]:
    """The config of the Llama that a Qwen2 equals, and its zero biases beside these weights."""
    windows = "sliding_window", "use_sliding_window", "max_window_layers", "layer_types"
    same = {key: value for key, value in config.items() if key not in windows and value is not None}
    defaults = {"max_position_embeddings": _QWEN_POSITIONS, "bos_token_id": None}
    llama = {"model_type": "llama", "architectures": [Llama.transformers_class]}
    zeros = [name.removesuffix("weight") + "bias" for name in names if "o_proj.weight" in name]
    biases = {"attention_bias": True, "mlp_bias": False}
    return defaults | same | llama | biases, zeros
