"""A decoder's sizes and settings under GGUF's keys, where llama.cpp computes the same model."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from gguf import MODEL_ARCH, Keys

from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.rotary import plain_frequencies, read_rope


class Family(NamedTuple):
    """What llama.cpp fixes for an architecture, whatever a file says."""

    arch: MODEL_ARCH
    activation: str
    biases: str | None = ""  # The attention's projections that have one, or None for any.
    period: int | None = None  # Usually, the last of every so many layers has no sliding window.
    layers_of_27b: int | None = None  # By which it tells the one size that scales scores otherwise.


_OLLAMAS_LOCAL_BASE = "{arch}.rope.local.freq_base"
_GELU = "gelu_pytorch_tanh"
FAMILIES = {
    "gemma": Family(MODEL_ARCH.GEMMA, _GELU),
    "gemma2": Family(MODEL_ARCH.GEMMA2, _GELU, period=2, layers_of_27b=46),
    "gemma3_text": Family(MODEL_ARCH.GEMMA3, _GELU, period=6, layers_of_27b=62),
    "gpt2": Family(MODEL_ARCH.GPT2, _GELU, None),
    "llama": Family(MODEL_ARCH.LLAMA, "silu", None),
    "qwen2": Family(MODEL_ARCH.QWEN2, "silu", "qkv"),
    "qwen3": Family(MODEL_ARCH.QWEN3, "silu"),
    "starcoder2": Family(MODEL_ARCH.STARCODER2, _GELU, "qkvo"),
}
FAMILIES["gemma3"] = FAMILIES["gemma3_text"]


class Architecture:
    """Reads a `Decoder`, which need not have its weights, and refuses one that would change.

    Attributes:
        keys: the file's values. A key has `{arch}` for the architecture's name.
        query_factor: what the queries lack for llama.cpp's scale of the attention scores.
        rope_divisors: `[head_dim / 2]`, which slow the rotary frequencies, if no key can.
    """

    def __init__(self, model: Any, where: str) -> None:
        self._model, self._where = model, where
        self.family = FAMILIES[model.config["model_type"]]
        self.rope_divisors: np.ndarray | None = None
        attention, layers = model.blocks[0].attention, len(model.blocks)
        width, head_dim = model.embedding.shape[1], attention.head_dim
        heads = attention.out.inputs // head_dim
        self._check(fills_width=heads * head_dim == width)
        scaled_by = width // heads if layers == self.family.layers_of_27b else head_dim
        self.query_factor = round(attention.scale * scaled_by**0.5, 12)
        is_centred = self.family.arch in (MODEL_ARCH.GPT2, MODEL_ARCH.STARCODER2)
        epsilon = Keys.Attention.LAYERNORM_EPS if is_centred else Keys.Attention.LAYERNORM_RMS_EPS
        self.keys = {
            Keys.LLM.BLOCK_COUNT: layers,
            Keys.LLM.CONTEXT_LENGTH: model.max_positions,
            Keys.LLM.EMBEDDING_LENGTH: width,
            Keys.LLM.FEED_FORWARD_LENGTH: model.blocks[0].mlp.down.inputs,
            Keys.LLM.ATTN_LOGIT_SOFTCAPPING: attention.cap,
            Keys.LLM.FINAL_LOGIT_SOFTCAPPING: getattr(model, "logit_cap", None),
            Keys.Attention.HEAD_COUNT: heads,
            Keys.Attention.HEAD_COUNT_KV: attention.kv_heads,
            Keys.Attention.KEY_LENGTH: head_dim,
            Keys.Attention.VALUE_LENGTH: head_dim,
            epsilon: model.norm.epsilon,
        }
        self.keys |= self._windows()
        if self.family.arch != MODEL_ARCH.GPT2:
            self.keys |= {Keys.Rope.DIMENSION_COUNT: head_dim, **self._rope(head_dim)}

    def _check(self, fills_width: bool) -> None:
        model, family, block = self._model, self.family, self._model.blocks[0]
        if block.mlp.activation is not ACTIVATIONS[family.activation]:
            self._refuse("activation")
        if family.biases is not None:
            own = block.attention.query, block.attention.key, block.attention.value
            parts = zip("qkvo", (*own, block.attention.out), strict=True)
            if "".join(part for part, one in parts if one.bias is not None) != family.biases:
                self._refuse("choice of biases")
        if not fills_width and family.arch in (MODEL_ARCH.QWEN2, MODEL_ARCH.STARCODER2):
            self._refuse("`head_dim`")
        if model.head is not None and family.arch in (MODEL_ARCH.GEMMA, MODEL_ARCH.GEMMA2):
            self._refuse("separate output matrix")
        if family.arch == MODEL_ARCH.GEMMA2 and not (block.attention.cap and model.logit_cap):
            self._refuse("uncapped scores or logits")

    def _windows(self) -> dict[str, Any]:
        windows = self._model.windows
        window = next(filter(None, windows), None)
        if self.family.period is None:
            # llama.cpp has no window here. Within one window's length that makes no difference.
            length = min(self._model.max_positions, window or self._model.max_positions)
            return {Keys.LLM.CONTEXT_LENGTH: length}
        period = (*windows, None).index(None) + 1
        if any((one is None) != (layer % period == 0) for layer, one in enumerate(windows, 1)):
            self._refuse("`layer_types`")
        return {
            Keys.Attention.SLIDING_WINDOW: window,
            Keys.Attention.SLIDING_WINDOW_PATTERN: None if period == self.family.period else period,
        }

    def _rope(self, head_dim: int) -> dict[str, Any]:
        config, is_gemma3 = self._model.config, self.family.arch == MODEL_ARCH.GEMMA3
        given, keys = config.get("rope_parameters") or {}, dict[str, Any]()
        scaling = config.get("rope_scaling") or given
        if is_gemma3:
            scaling = (given.get("full_attention") or {}) | (config.get("rope_scaling") or {})
            local = (given.get("sliding_attention") or {}).get("rope_theta")
            local = float(local or config.get("rope_local_base_freq") or 1e4)
            self._require_rope({"rope_theta": local}, head_dim, window=1)
            keys[Keys.Rope.FREQ_BASE_SWA] = keys[_OLLAMAS_LOCAL_BASE] = local
        said = config | (scaling if isinstance(scaling, dict) else {"rope_type": scaling})
        theta = float(said.get("rope_theta") or (1e6 if is_gemma3 else 1e4))
        kind = said.get("rope_type") or said.get("type")
        keys[Keys.Rope.FREQ_BASE] = theta
        if kind == "llama3" and self.family.arch == MODEL_ARCH.LLAMA:
            slowed = self._model.rope(None).frequencies
            self.rope_divisors = plain_frequencies(head_dim, theta) / slowed
            return keys
        kept: dict[str, Any] = {"rope_theta": theta}
        if kind == "linear" or (kind == "yarn" and not is_gemma3):
            kept |= {"rope_type": kind, "factor": said["factor"]}
            keys |= {Keys.Rope.SCALING_TYPE: kind, Keys.Rope.SCALING_FACTOR: float(said["factor"])}
        if kind == "yarn":
            trained = said.get(key := "original_max_position_embeddings")
            kept[key] = keys[Keys.Rope.SCALING_ORIG_CTX_LEN] = (
                trained or said["max_position_embeddings"]
            )
        self._require_rope(kept, head_dim, window=None)
        return keys

    def _require_rope(self, kept: dict[str, Any], head_dim: int, window: int | None) -> None:
        """The settings that the file keeps must give the model's own rotations."""
        ours, theirs = self._model.rope(window), read_rope(kept, head_dim)
        if not np.allclose(
            [*ours.frequencies, ours.gain], [*theirs.frequencies, theirs.gain], 1e-6
        ):
            self._refuse("rotary scaling")

    def _refuse(self, trait: str) -> NoReturn:
        raise InputError(
            f"llama.cpp's {self._model.config['model_type']} cannot have the {trait} of "
            f"{self._where}, and would compute another model. Use --format=transformers."
        )
