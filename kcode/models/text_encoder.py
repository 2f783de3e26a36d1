"""BERT and RoBERTa, on KerasHub's layer, and MPNet as embedders. Importing this takes seconds.

KerasHub's whole backbones take no positions or masks for packed rows, and its BERT has the tanh
form of GELU, so the layers are put together here. There is no dropout.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.data.batch import Tokens
from kcode.data.functions.function import Function
from kcode.data.packed_texts import Encoded, RowShape
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.config import ConfigReader
from kcode.models.embedder import Embedder
from kcode.models.encoder_format import (
    CLASSES,
    MPNET_BIAS,
    MPNET_BUCKETS,
    EncoderFormat,
    mpnet_buckets,
)
from kcode.models.hugging_face import without_path, write_model
from kcode.models.layers import Embedding, LayerNorm
from kcode.models.mpnet import MpnetBlock
from kcode.models.sentence_config import SentenceConfig
from kcode.models.storable import NAMES

try:
    from keras_hub.layers import TransformerEncoder
except ModuleNotFoundError as error:
    raise InputError(
        f"A Transformer encoder needs KerasHub ({error}). Install it with `pip install -e "
        '".[search]"`, or train the joint embedder with --model=JointEmbeder.'
    ) from None

_SHORTEST_ROW, _TOKENS_FOR_A_SLOT = 64, 8
_HUGGING_FACE_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "self_attention_layer_norm": "attention.output.LayerNorm",
    "feedforward_intermediate_dense": "intermediate.dense",
    "feedforward_output_dense": "output.dense",
    "feedforward_layer_norm": "output.LayerNorm",
}


class _HostZeros(keras.initializers.Initializer):
    """Keras' own zeros compile a program for each shape, which a query would wait for."""

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> jax.Array:
        return jax.device_put(np.zeros(shape, dtype))


@keras.saving.register_keras_serializable("kcode")
class TextEncoder(Embedder):
    """One encoder for both code and queries. Its weights start at zero, to be loaded."""

    def __init__(
        self, config: Mapping[str, Any], tokenizer: Tokenizer, sentence: SentenceConfig
    ) -> None:
        super().__init__()
        read, self._format = ConfigReader(config), EncoderFormat(config, tokenizer, sentence)
        self._hidden, self.width = self._format.hidden, self._format.width
        self._offset, positions = self._format.positions.start, self._format.positions.stop
        self.max_tokens, self.measure = self._format.max_tokens, sentence.measure
        sentence = self._format.sentence
        for name, value in {"config": dict(config), "sentence": sentence, "pooler": {}}.items():
            object.__setattr__(self, name, value)  # Keras would wrap these to track them.
        self.tokenizer = tokenizer

        def table(kind: str, count: int) -> Embedding:
            return Embedding(f"embeddings.{kind}_embeddings", count, self._hidden, std=0)

        self.words = table("word", read.size("vocab_size"))
        self.positions = table("position", positions)
        if self._format.is_mpnet:
            heads = read.size("num_attention_heads")
            self.distances = Embedding(MPNET_BIAS, MPNET_BUCKETS, heads, std=0)
        else:
            self.types = table("token_type", read.size("type_vocab_size", 2))
        epsilon = read.number("layer_norm_eps", 1e-12)
        self.norm = LayerNorm("embeddings.LayerNorm", self._hidden, epsilon)
        self._matrices: dict[str, tuple[int, ...]] = {}  # Hugging Face's shapes of KerasHub's.
        block = MpnetBlock if self._format.is_mpnet else self._bert_block
        layers = range(read.size("num_hidden_layers"))
        self.blocks = [block(f"encoder.layer.{number}", read) for number in layers]

    def windows(self, functions: Sequence[Function]) -> list[list[Encoded]]:
        return self._format.documents([function.code for function in functions])

    def queries(self, texts: Sequence[str]) -> list[Encoded]:
        return self._format.queries(texts)

    def shape(self, texts: Sequence[Encoded], is_code: bool) -> RowShape:
        longest = max(_SHORTEST_ROW, *(len(ids) for (ids,) in texts))
        length = min(1 << (longest - 1).bit_length(), max(self.max_tokens, _SHORTEST_ROW))
        return RowShape((length,), length // _TOKENS_FOR_A_SLOT)

    def embed(self, streams: tuple[Tokens, ...], slots: int, is_code: bool) -> jax.Array:
        (tokens,) = streams
        x = self.words(tokens.ids) + self.positions(tokens.positions + self._offset)
        given = {"attention_mask": tokens.segments[:, :, None] == tokens.segments[:, None, :]}
        if self._format.is_mpnet:
            given["bias"] = jnp.moveaxis(self.distances(mpnet_buckets(x.shape[1])), -1, 0)
        else:
            x += self.types.weight.value[0]
        x, first = self.norm(x), self.blocks[0]

        @jax.jit  # The blocks differ only in their weights, so one is traced for all.
        def layer(weights: list[jax.Array], x: jax.Array, given: dict[str, Any]) -> jax.Array:
            with keras.StatelessScope(list(zip(first.variables, weights, strict=True))):
                return first(x, **given)

        for block in self.blocks:
            x = layer([variable.value for variable in block.variables], x, given)
        pooled = _pooled(x.astype("float32"), tokens, slots, self.sentence.pooling)
        if self.sentence.normalizes:
            pooled *= jax.lax.rsqrt(jnp.maximum((pooled**2).sum(-1, keepdims=True), 1e-24))
        return pooled[..., : self.width]

    def own_weights(self, stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A checkpoint's encoder in KerasHub's shapes. Its pooler is kept for the export alone."""
        shapes, weights = {variable.name: variable.shape for variable in self.variables}, {}
        for full in stored:
            name, value = self._format.weight_name(full), stored[full]
            if name.startswith("pooler."):
                self.pooler[name] = value.astype(np.float32)
            elif name.startswith(("embeddings.", "encoder.")) and not name.endswith("_ids"):
                fits = value.shape == self._matrices.get(name)
                weights[name] = value.T.reshape(shapes[name]) if fits else value
        return weights

    def spelled(self, text: Encoded, is_code: bool) -> str:
        return self.tokenizer.spelled(text[0])

    def described(self) -> dict[str, Any]:
        sentence, tokenizer = self.sentence._asdict(), self.tokenizer.contents
        return {"config": without_path(self.config), "tokenizer": tokenizer, "sentence": sentence}

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        sentence = SentenceConfig(**description["sentence"])
        return cls(description["config"], Tokenizer(*description["tokenizer"]), sentence)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for name, value in self.pooler.items():
            store[name] = value

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.pooler.update({name: np.asarray(store[name]) for name in set(store.keys()) - {NAMES}})

    def write_files(self, folder: Path) -> None:
        weights = {variable.name: variable.value for variable in self.variables}
        for name, shape in self._matrices.items():
            weights[name] = weights[name].reshape(shape[::-1]).T
        self.tokenizer.save(folder)
        self.sentence.write(folder, self._hidden)
        config = self.config | {"architectures": [CLASSES[self.config["model_type"]]]}
        write_model(folder, config, weights | self.pooler)

    def _bert_block(self, name: str, read: ConfigReader) -> keras.Layer:
        block = TransformerEncoder(
            read.size("intermediate_size"),
            read.size("num_attention_heads"),
            activation=ACTIVATIONS[read.choice("hidden_act", "gelu", ACTIVATIONS)],
            layer_norm_epsilon=self.norm.epsilon,
            kernel_initializer=_HostZeros(),
            bias_initializer=_HostZeros(),
        )
        block.build((None, None, self._hidden))
        for variable in block.variables:
            self._rename(variable, name)
        return block

    def _rename(self, variable: keras.Variable, block: str) -> None:
        """Checkpoints and the optimizer need names that are unique, and Keras has no setter."""
        *_, layer, part = variable.path.split("/")
        is_bias = part in ("bias", "beta")
        variable._name = f"{block}.{_HUGGING_FACE_NAMES[layer]}.{'bias' if is_bias else 'weight'}"
        size = int(np.prod(variable.shape))
        inputs = self._hidden if layer == "attention_output" else variable.shape[0]
        self._matrices[variable.name] = (size // inputs, inputs) if part == "kernel" else (size,)


def _pooled(x: jax.Array, tokens: Tokens, slots: int, mode: str) -> jax.Array:
    """`[rows, length, width]` states to `[rows, slots, width]`."""
    members = tokens.segments[:, None] == jnp.arange(1, slots + 1)[:, None]
    if mode == "max":
        highest = jnp.where(members[..., None], x[:, None], -1e30).max(axis=2)
        return jnp.where(members.any(axis=-1, keepdims=True), highest, 0)
    if mode == "cls":
        members &= tokens.positions[:, None] == 0
    counts = jnp.maximum(members.sum(axis=-1, keepdims=True), 1)
    weights = members / (counts**0.5 if mode == "mean_sqrt_len_tokens" else counts)
    return jnp.einsum("rsl,rlw->rsw", weights, x, precision="highest")
