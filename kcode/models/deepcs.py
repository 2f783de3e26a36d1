"""Deep Code Search's joint embedder (Gu, Zhang and Kim, ICSE 2018), as its PyTorch program has it.

Weights have the names and shapes of that program's state dict.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.data.batch import Tokens
from kcode.data.functions.function import Function
from kcode.data.functions.words import query_words
from kcode.data.packed_texts import Encoded, RowShape
from kcode.data.vocabularies import WordVocabulary, write_vocabularies
from kcode.metrics.similarity import MEASURES
from kcode.models.arithmetic import dropout
from kcode.models.config import ConfigReader
from kcode.models.deepcs_format import FORMAT_VERSION, MODEL_TYPE
from kcode.models.embedder import Embedder
from kcode.models.hugging_face import write_model
from kcode.models.layers import Embedding, Linear, Module
from kcode.models.products import project

NAME, API, TOKENS, DESCRIPTION = 6, 30, 50, 30  # How many words of each are read.


class BiLSTM(Module):
    """One bidirectional layer. Its gates are in PyTorch's order: input, forget, cell, output."""

    def __init__(self, name: str, inputs: int, units: int) -> None:
        super().__init__(name)
        self.directions = [
            [
                self.parameter(f"weight_ih_l0{suffix}", 4 * units, inputs),
                self.parameter(f"weight_hh_l0{suffix}", 4 * units, units),
                self.parameter(f"bias_ih_l0{suffix}", 4 * units),
                self.parameter(f"bias_hh_l0{suffix}", 4 * units),
            ]
            for suffix in ("", "_reverse")
        ]

    def call(self, x: jax.Array, real: jax.Array) -> jax.Array:
        """Both final states, `[rows, 2 · units]`, over the places of `x` where `real` is true."""
        x, real = x.swapaxes(0, 1), real.T[..., None]
        return jnp.concatenate([self._final(x, real, reverse) for reverse in (False, True)], -1)

    def _final(self, x: jax.Array, real: jax.Array, reverse: bool) -> jax.Array:
        entry, recurrent, *biases = (variable.value for variable in self.directions[reverse])

        def step(state: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            (hidden, cell), (gates, is_real) = state, inputs
            i, f, g, o = jnp.split(gates + project(hidden, recurrent, self.compute_dtype), 4, -1)
            cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
            new = jax.nn.sigmoid(o) * jnp.tanh(cell), cell
            return jax.tree.map(lambda a, b: jnp.where(is_real, a, b), new, state), None

        gates = project(x, entry, self.compute_dtype) + sum(biases)
        zeros = jnp.zeros((x.shape[1], recurrent.shape[1]))
        return jax.lax.scan(step, (zeros, zeros), (gates, real), reverse=reverse)[0][0]


class WordEncoder(Module):
    """Embedded words through an LSTM or, with no `units`, their maximum. No words give zeros."""

    def __init__(self, name: str, words: int, width: int, units: int, rate: float) -> None:
        super().__init__(name)
        self.embedding, self.rate = Embedding(f"{name}.embedding", words, width, std=0), rate
        self.lstm = BiLSTM(f"{name}.lstm", width, units) if units else None

    def call(self, tokens: Tokens) -> jax.Array:
        x = dropout(self.embedding(tokens.ids), self.rate, tokens.dropout_keys, self.name)
        real = tokens.segments > 0
        if self.lstm:
            return self.lstm(x, real)
        highest = jnp.where(real[..., None], x, -1e30).max(axis=1)
        return jnp.where(real.any(axis=1, keepdims=True), highest, 0)


@keras.saving.register_keras_serializable("kcode")
class JointEmbedder(Embedder):
    """code = F·tanh(Wₙ·name + Wₐ·api + Wₜ·tokens), and description = W·desc.

    Args:
        config: `embedding_size`, `lstm_dims`, `n_hidden`, `dropout` and `sim_measure`.
        vocabularies: of `name`, `apiseq`, `tokens` and `desc`.
        seed: seeds the weights. With None they stay zero, ready to be loaded.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        vocabularies: Mapping[str, WordVocabulary],
        seed: int | None,
    ) -> None:
        super().__init__()
        object.__setattr__(self, "config", dict(config))
        object.__setattr__(self, "vocabularies", dict(vocabularies))
        read = ConfigReader(config)
        size, units = read.size("embedding_size"), read.size("lstm_dims")
        self.width = read.size("n_hidden")
        self.measure = read.choice("sim_measure", "cos", MEASURES)
        parts = {"name": "name", "api": "apiseq", "tok": "tokens", "desc": "desc"}
        self.encoders, self.maps = [], []
        for part, field in parts.items():
            own, words = 0 if part == "tok" else units, vocabularies[field].size
            rate = read.number("dropout", 0.25)
            self.encoders.append(WordEncoder(f"{part}_encoder", words, size, own, rate))
            self.maps.append(Linear(f"w_{part}", 2 * own or size, self.width, 0, use_bias=True))
        self.fuse = Linear("fuse3", self.width, self.width, 0, use_bias=True)
        if seed is not None:
            self._randomize(np.random.RandomState(seed), units)

    def windows(self, functions: Sequence[Function]) -> list[list[Encoded]]:
        def pieces(function: Function) -> list[Encoded]:
            fields = zip(("name", "apiseq", "tokens"), function.features, strict=True)
            name, api, tokens = (self.vocabularies[field].encode(words) for field, words in fields)
            count = math.ceil(max(len(api) / API, len(tokens) / TOKENS, 1))
            return [
                (name[:NAME], api[i * API : (i + 1) * API], tokens[i * TOKENS : (i + 1) * TOKENS])
                for i in range(count)
            ]

        return [pieces(function) for function in functions]

    def queries(self, texts: Sequence[str]) -> list[Encoded]:
        return [(self.vocabularies["desc"].encode(query_words(t)[:DESCRIPTION]),) for t in texts]

    def knows_a_word_of(self, query: str) -> bool:
        return any(word in self.vocabularies["desc"].ids for word in query_words(query))

    def shape(self, texts: Sequence[Encoded], is_code: bool) -> RowShape:
        return RowShape((NAME, API, TOKENS) if is_code else (DESCRIPTION,), slots=1)

    def embed(self, streams: tuple[Tokens, ...], slots: int, is_code: bool) -> jax.Array:
        if not is_code:
            return self.maps[3](self.encoders[3](streams[0]), None)[:, None]
        mapped = [self.maps[i](self.encoders[i](stream), None) for i, stream in enumerate(streams)]
        return self.fuse(jnp.tanh(sum(mapped)), None)[:, None]

    def spelled(self, text: Encoded, is_code: bool) -> str:
        fields = zip(("name", "apiseq", "tokens") if is_code else ("desc",), text, strict=True)
        return "\n".join(" ".join(self.vocabularies[f].words[i] for i in ids) for f, ids in fields)

    def described(self) -> dict[str, Any]:
        return {"config": self.config, "words": {k: v.ids for k, v in self.vocabularies.items()}}

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        vocabularies = {field: WordVocabulary(ids) for field, ids in description["words"].items()}
        return cls(description["config"], vocabularies, seed=None)

    def write_files(self, folder: Path) -> None:
        config = {"model_type": MODEL_TYPE, "model_format": FORMAT_VERSION, **self.config}
        write_vocabularies(self.vocabularies, folder)
        write_model(folder, config, {variable.name: variable.value for variable in self.variables})

    def _randomize(self, random: np.random.RandomState, units: int) -> None:
        for variable in sorted(self.variables, key=lambda variable: variable.name):
            name = variable.name
            bound = (2 * units) ** -0.5 if name.startswith("w_desc") else 0.1
            bound *= not name.endswith(".bias") or name.startswith("w_desc")
            value = random.uniform(-bound, bound, variable.shape)
            value[0] *= "embedding" not in name
            variable.assign(value)


def sizes_of(weights: Mapping[str, np.ndarray]) -> dict[str, int]:
    """The config that a state dict implies. A size that it does not show is 1, and will not fit."""
    names = {
        "embedding_size": "tok_encoder.embedding.weight",
        "lstm_dims": "name_encoder.lstm.weight_hh_l0",
        "n_hidden": "fuse3.weight",
    }
    return {key: weights[name].shape[-1] if name in weights else 1 for key, name in names.items()}
