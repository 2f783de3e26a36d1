"""Gemma and CodeGemma (arXiv 2403.08295), Gemma 2 (2408.00118) and Gemma 3 (2503.19786)."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import keras
import numpy as np

from kcode.data.batch import Tokens
from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS, capped
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.decoder import Block
from kcode.models.layers import CenteredRMSNorm, Module
from kcode.models.llama import Llama, Variant, layer_windows
from kcode.models.rotary import Rope, read_rope
from kcode.models.weight_files import LazyWeights

_GELU = "gelu_pytorch_tanh"
# What the published configs of Gemma 3 with vision leave out of their `text_config`.
_UNSAID = {"vocab_size": 262_208, "num_attention_heads": 8}
_TEXT_PREFIXES = {
    "language_model.": "",
    "model.language_model.": "model.",
    "lm_head.": "lm_head.",
}


@keras.saving.register_keras_serializable("kcode")
class Gemma(Llama):
    """`model_type: gemma`, which includes CodeGemma. It scales its embeddings up."""

    transformers_class = "GemmaForCausalLM"
    tied_by_default = True

    def variant(self, reader: ConfigReader) -> Variant:
        return Variant(256, 8192, 16, "qkvo" * reader.switch("attention_bias", False))

    def make_norm(self, name: str, reader: ConfigReader, width: int | None = None) -> Module:
        return CenteredRMSNorm(name, width or self.width, reader.number("rms_norm_eps", 1e-6))

    def make_block(self, name: str, reader: ConfigReader, attention: Attention) -> Block:
        # The published configs say `gelu`, and were trained with its approximation.
        activation = reader.choice("hidden_act", _GELU, ACTIVATIONS)
        return Block(
            name,
            self.make_norm(f"{name}.input_layernorm", reader),
            attention,
            self.make_norm(f"{name}.post_attention_layernorm", reader),
            self.gated_mlp(f"{name}.mlp", _GELU if activation == "gelu" else activation),
        )

    def embed(self, tokens: Tokens) -> jax.Array:
        return self.embedding(tokens.ids) * self.width**0.5


@keras.saving.register_keras_serializable("kcode")
class Gemma2(Gemma):
    """`model_type: gemma2`: post-norms too, soft-capping, and a window in every other layer."""

    transformers_class = "Gemma2ForCausalLM"

    def make_layers(self) -> None:
        super().make_layers()
        self.logit_cap = self.read_cap(ConfigReader(self.config), "final_logit_softcapping", 30.0)

    def read_cap(self, reader: ConfigReader, key: str, usual: float | None) -> float | None:
        return reader.unless_null(reader.number, key, usual)

    def variant(self, reader: ConfigReader) -> Variant:
        scale = reader.size("query_pre_attn_scalar", 256) ** -0.5
        cap = self.read_cap(reader, "attn_logit_softcapping", 50.0)
        return super().variant(reader)._replace(kv_heads=4, scale=scale, cap=cap)

    def read_windows(self, reader: ConfigReader, layers: int) -> Sequence[int | None]:
        window, period = reader.size("sliding_window", 4096), self.period(reader)
        return layer_windows(reader, window, [(i + 1) % period > 0 for i in range(layers)])

    def period(self, reader: ConfigReader) -> int:
        """The last of every so many layers has full attention."""
        return 2

    def make_block(self, name: str, reader: ConfigReader, attention: Attention) -> Block:
        before, after, before_mlp, after_mlp = (
            self.make_norm(f"{name}.{place}_layernorm", reader)
            for place in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        )
        mlp = self.gated_mlp(f"{name}.mlp", reader.choice("hidden_activation", _GELU, ACTIVATIONS))
        return Block(name, before, attention, before_mlp, mlp, post_norms=[after, after_mlp])

    def logits(self, hidden: jax.Array) -> jax.Array:
        return capped(super().logits(hidden), self.logit_cap)


@keras.saving.register_keras_serializable("kcode")
class Gemma3(Gemma2):
    """`model_type: gemma3_text`, and the text part of `gemma3`. Windows have their own RoPE."""

    transformers_class = "Gemma3ForCausalLM"

    def make_layers(self) -> None:
        super().make_layers()
        self.rope(window=1)  # It refuses bad settings.

    def read_cap(self, reader: ConfigReader, key: str, usual: float | None) -> float | None:
        return super().read_cap(reader, key, None)

    def variant(self, reader: ConfigReader) -> Variant:
        reader.only(attn_logit_softcapping=None)  # transformers reads this one, and never uses it.
        return super().variant(reader)._replace(positions=2**17, norms_heads=True)

    def period(self, reader: ConfigReader) -> int:
        return reader.size("sliding_window_pattern", 6)

    def rope(self, window: int | None) -> Rope:
        config, head_dim = self.config, self.blocks[0].attention.head_dim
        by_kind = config.get("rope_parameters") or {}
        if not isinstance(by_kind, dict) or by_kind.keys() - {
            "full_attention",
            "sliding_attention",
        }:
            raise InputError("`rope_parameters` must have an entry for each type of layer.")
        if window:
            own = {"rope_theta": config.get("rope_local_base_freq")}
            return read_rope(own | {"rope_scaling": by_kind.get("sliding_attention")}, head_dim)
        scaling = (by_kind.get("full_attention") or {}) | (config.get("rope_scaling") or {})
        return read_rope(config | {"rope_parameters": None, "rope_scaling": scaling}, head_dim, 1e6)

    @classmethod
    def own_config(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(text := config.get("text_config"), dict):
            return dict(config)
        ends = {key: config[key] for key in ["eos_token_id"] if config.get(key) is not None}
        return _UNSAID | text | ends | {"model_type": "gemma3_text"}

    @classmethod
    def renamed(cls, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Leaves out the vision tower, if there is one."""
        if not any("language_model." in name for name in weights):
            return weights
        return LazyWeights(
            {
                new + name.removeprefix(old): functools.partial(weights.__getitem__, name)
                for name in weights
                for old, new in _TEXT_PREFIXES.items()
                if name.startswith(old)
            }
        )
