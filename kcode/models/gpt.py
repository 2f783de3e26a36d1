"""GPT-2 and CodeGen: layer norms, one fused projection for attention, and a plain MLP."""

from collections.abc import Mapping

import jax
import keras
import numpy as np

from kcode.data.batch import Tokens
from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.attention import FusedAttention
from kcode.models.config import ConfigReader
from kcode.models.decoder import Block, Decoder
from kcode.models.layers import Embedding, FeedForward, LayerNorm, Linear
from kcode.models.rotary import AdjacentRotation, Rope, plain_frequencies

_CODEGEN_SHARDS = 4  # CodeGen was trained over four devices, and its config does not say so.


class GptConfig:
    """What both families' `config.json` says about the computation."""

    def __init__(self, reader: ConfigReader, usual_dropout: float) -> None:
        width, heads = reader.size("n_embd"), reader.size("n_head")
        if width % heads:
            raise InputError(f"`n_head` is {heads}; it must divide `n_embd`, which is {width}.")
        self.width, self.heads = width, heads
        self.vocab_size = reader.size("vocab_size")
        self.inner_width = reader.size("n_inner", 4 * width)
        self.layers = reader.size("n_layer")
        self.activation = reader.choice("activation_function", "gelu_new", ACTIVATIONS)
        self.epsilon = reader.number("layer_norm_epsilon", 1e-5)
        self.embedding_dropout = reader.number("embd_pdrop", usual_dropout)
        self.attention_dropout = reader.number("attn_pdrop", usual_dropout)
        self.residual_dropout = reader.number("resid_pdrop", usual_dropout)
        self.std = reader.number("initializer_range", 0.02)


class _Gpt(Decoder):
    embedding_name = "transformer.wte"

    def make_stack(self, c: GptConfig) -> None:
        self.embedding = Embedding(self.embedding_name, c.vocab_size, c.width, c.std)
        self.embedding_dropout = c.embedding_dropout
        self.blocks = [self.make_block(f"transformer.h.{index}", c) for index in range(c.layers)]
        self.norm = LayerNorm("transformer.ln_f", c.width, c.epsilon)

    def make_block(self, name: str, c: GptConfig) -> Block:
        raise NotImplementedError

    def is_redundant(self, name: str) -> bool:
        return name.endswith((".attn.causal_mask", ".attn.bias", ".attn.masked_bias"))


@keras.saving.register_keras_serializable("kcode")
class GPT2(_Gpt):
    """`model_type: gpt2`, which includes CodeParrot. Its matrices are stored transposed."""

    transformers_class = "GPT2LMHeadModel"
    tied_by_default = True

    def make_layers(self) -> None:
        reader = ConfigReader(self.config)
        reader.only(
            scale_attn_weights=True,
            scale_attn_by_inverse_layer_idx=False,
            add_cross_attention=False,
        )
        self.make_stack(c := GptConfig(reader, usual_dropout=0.1))
        self.max_positions = reader.size("n_positions", 1024)
        self.position_table = Embedding("transformer.wpe", self.max_positions, c.width, c.std)
        is_tied = reader.switch("tie_word_embeddings", True)
        self.head = None if is_tied else Embedding("lm_head", c.vocab_size, c.width, c.std)

    def make_block(self, name: str, c: GptConfig) -> Block:
        def linear(part: str, inputs: int, outputs: int) -> Linear:
            return Linear(f"{name}.{part}", inputs, outputs, c.std, use_bias=True, transposed=True)

        fused = linear("attn.c_attn", c.width, 3 * c.width)
        out = linear("attn.c_proj", c.width, c.width)
        up = linear("mlp.c_fc", c.width, c.inner_width)
        down = linear("mlp.c_proj", c.inner_width, c.width)
        return Block(
            name,
            LayerNorm(f"{name}.ln_1", c.width, c.epsilon),
            FusedAttention(f"{name}.attn", fused, out, c.heads, c.attention_dropout, "qkv", 1),
            LayerNorm(f"{name}.ln_2", c.width, c.epsilon),
            FeedForward(f"{name}.mlp", None, up, down, c.activation),
            c.residual_dropout,
        )

    def embed(self, tokens: Tokens) -> jax.Array:
        return self.embedding(tokens.ids) + self.position_table(tokens.positions)

    @classmethod
    def renamed(cls, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """OpenAI's own checkpoints are of the stack alone, and so lack its prefix."""
        if "wte.weight" not in weights:
            return weights
        return {n if n.startswith("lm_head") else f"transformer.{n}": weights[n] for n in weights}


@keras.saving.register_keras_serializable("kcode")
class CodeGen(_Gpt):
    """`model_type: codegen` (Nijkamp et al., arXiv 2203.13474)."""

    transformers_class = "CodeGenForCausalLM"
    tied_by_default = False

    def make_layers(self) -> None:
        reader = ConfigReader(self.config)
        reader.only(tie_word_embeddings=False)
        c, turned = GptConfig(reader, usual_dropout=0), reader.size("rotary_dim", 64)
        if c.heads % _CODEGEN_SHARDS:
            raise InputError(f"`n_head` is {c.heads}; CodeGen's must divide by {_CODEGEN_SHARDS}.")
        if turned % 2 or turned > c.width // c.heads:
            raise InputError(
                f"`rotary_dim` is {turned}; it must be even, and at most a head's "
                f"{c.width // c.heads} channels."
            )
        self.make_stack(c)
        self.frequencies = plain_frequencies(turned, 10_000)
        self.max_positions = reader.size("n_positions", 2048)
        self.head = Embedding("lm_head", c.vocab_size, c.width, c.std)
        self.head_bias = self.add_weight((c.vocab_size,), "zeros", name="lm_head.bias")

    def make_block(self, name: str, c: GptConfig) -> Block:
        fused = Linear(f"{name}.attn.qkv_proj", c.width, 3 * c.width, c.std)
        out = Linear(f"{name}.attn.out_proj", c.width, c.width, c.std)
        up = Linear(f"{name}.mlp.fc_in", c.width, c.inner_width, c.std, use_bias=True)
        down = Linear(f"{name}.mlp.fc_out", c.inner_width, c.width, c.std, use_bias=True)
        rate = c.attention_dropout
        return Block(
            name,
            LayerNorm(f"{name}.ln_1", c.width, c.epsilon),
            FusedAttention(f"{name}.attn", fused, out, c.heads, rate, "qvk", _CODEGEN_SHARDS),
            None,
            FeedForward(f"{name}.mlp", None, up, down, c.activation),
            c.residual_dropout,
        )

    def rotation(self, positions: jax.Array, window: int | None) -> AdjacentRotation:
        return AdjacentRotation.at(positions, Rope(self.frequencies))

    def logits(self, hidden: jax.Array) -> jax.Array:
        return super().logits(hidden) + self.head_bias.value
