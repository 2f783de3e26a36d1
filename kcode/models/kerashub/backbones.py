"""A backbone's variables from and to tensors with Hugging Face's names and shapes."""

import contextlib
import functools
import importlib
import operator
import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import jax
import keras
import numpy as np

from kcode.errors import InputError
from kcode.models.weight_files import LazyWeights

# The attribute of a block that holds each layer.
_GEMMA = {
    "input_layernorm": "pre_attention_norm",
    "post_attention_layernorm": "pre_ffw_norm",
    "self_attn.q_proj": "attention.query_dense",
    "self_attn.k_proj": "attention.key_dense",
    "self_attn.v_proj": "attention.value_dense",
    "self_attn.o_proj": "attention.output_dense",
    "mlp.gate_proj": "gating_ffw",
    "mlp.up_proj": "gating_ffw_2",
    "mlp.down_proj": "ffw_linear",
}
_GEMMA2 = _GEMMA | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "pre_ffw_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_LLAMA = {
    "input_layernorm": "_self_attention_layernorm",
    "post_attention_layernorm": "_feedforward_layernorm",
    "self_attn.q_proj": "_self_attention_layer._query_dense",
    "self_attn.k_proj": "_self_attention_layer._key_dense",
    "self_attn.v_proj": "_self_attention_layer._value_dense",
    "self_attn.o_proj": "_self_attention_layer._output_dense",
    "mlp.gate_proj": "_feedforward_gate_dense",
    "mlp.up_proj": "_feedforward_intermediate_dense",
    "mlp.down_proj": "_feedforward_output_dense",
}
_LAYERS = {
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA2
    | {"self_attn.q_norm": "attention.query_norm", "self_attn.k_norm": "attention.key_norm"},
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA
    | {
        "self_attn.q_norm": "_self_attention_layer._query_dense_layer_norm",
        "self_attn.k_norm": "_self_attention_layer._key_dense_layer_norm",
    },
}


class Place(NamedTuple):
    """A variable, and the axes that Hugging Face's tensor joins into its rows and its columns."""

    variable: keras.Variable
    rows: tuple[int, ...]
    columns: tuple[int, ...] = ()

    def read(self) -> np.ndarray:
        value = np.asarray(self.variable.value).transpose(self.rows + self.columns)
        rows = np.prod(value.shape[: len(self.rows)])
        return value.reshape((rows, -1) if self.columns else -1)

    def write(self, tensor: Any) -> None:
        order = self.rows + self.columns
        value = np.asarray(tensor).reshape([self.variable.shape[axis] for axis in order])
        self.variable.assign(value.transpose(np.argsort(order)))


def library() -> ModuleType:
    """The TensorFlow that it brings only splits text here, and gets no GPU to fill."""
    if not (is_the_callers := "tensorflow" in sys.modules):
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # Or it reports a lack of GPUs as an error.
    try:
        hub = importlib.import_module("keras_hub")
    except ModuleNotFoundError as error:
        raise InputError(
            f'A preset needs KerasHub ({error}). Install it with `pip install -e ".[keras-hub]"`.'
        ) from None
    if not is_the_callers and "tensorflow" in sys.modules:
        sys.modules["tensorflow"].config.set_visible_devices([], "GPU")
    return hub


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """A backbone is whole and only passes through, so it takes no accelerator's memory."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        with jax.default_device("cpu"):
            yield
    finally:
        keras.distribution.set_distribution(distribution)


def places(backbone: Any, model_type: str) -> dict[str, Place]:
    """By Hugging Face's names. A vision encoder has none."""
    table = backbone.token_embedding
    found = {
        "model.embed_tokens.weight": Place(table.embeddings, (0,), (1,)),
        "model.norm.weight": Place(backbone.layer_norm.scale, (0,)),
    }
    if not table.tie_weights:
        found["lm_head.weight"] = Place(table.reverse_embeddings, (1,), (0,))
    for number, block in enumerate(backbone.transformer_layers):
        for part, attribute in _LAYERS[model_type].items():
            name, layer = f"model.layers.{number}.{part}", operator.attrgetter(attribute)(block)
            if part.endswith("norm"):
                found[f"{name}.weight"] = Place(layer.scale, (0,))
                continue
            found[f"{name}.weight"] = Place(layer.kernel, *_axes(layer))
            if layer.bias is not None:
                found[f"{name}.bias"] = Place(layer.bias, tuple(range(layer.bias.ndim)))
    return found


def weights_of(backbone: Any, model_type: str) -> Mapping[str, np.ndarray]:
    """Those of a model whose scores are scaled by the size of a head."""
    weights = LazyWeights({name: one.read for name, one in places(backbone, model_type).items()})
    # Not the backbone's own setting, which KerasHub 0.32 does not hand down to its attention.
    if (
        "gemma" in model_type
        and not backbone.transformer_layers[0].attention.query_head_dim_normalize
    ):
        width = backbone.hidden_dim // backbone.num_query_heads
        return with_scaled_scores(weights, (backbone.head_dim / width) ** 0.5)
    return weights


def with_scaled_scores(weights: Mapping[str, Any], factor: float) -> Mapping[str, np.ndarray]:
    """A Gemma's weights, whose queries are `factor` times as long. Its norms multiply by 1 + w."""
    is_normed = any("q_norm" in name for name in weights)

    def tensor(name: str) -> np.ndarray:
        if factor == 1 or ("q_norm" if is_normed else "q_proj") not in name:
            return weights[name]
        return (np.asarray(weights[name], np.float32) + is_normed) * factor - is_normed

    return LazyWeights({name: functools.partial(tensor, name) for name in weights})


def _axes(dense: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of a kernel that are outputs, and those that are inputs."""
    operands, output = getattr(dense, "equation", "i,io->o").split("->")
    is_output = [letter in output for letter in operands.split(",")[1]]
    outputs = tuple(axis for axis, kept in enumerate(is_output) if kept)
    return outputs, tuple(axis for axis in range(len(is_output)) if axis not in outputs)
