"""A Transformer encoder's forward pass in NumPy, for a query that should not wait for Keras.

It gives `TextEncoder`'s vectors, on the CPU. It checks no weight, so load only a model that
`TextEncoder` has loaded, as an index's fingerprint shows.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kcode.data.functions.function import Function
from kcode.data.packed_texts import Encoded
from kcode.data.tokenizer import Tokenizer
from kcode.models.config import ConfigReader
from kcode.models.encoder_format import MPNET_BIAS, EncoderFormat, mpnet_buckets
from kcode.models.sentence_config import SentenceConfig

_TOKENS_AT_ONCE = 256
# Abramowitz and Stegun, 7.1.26, from the highest power down. It is within 1.5e-7 of erfc.
_ERFC_SCALE = 0.3275911
_ERFC_SERIES = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def _gelu(x: np.ndarray) -> np.ndarray:
    """NumPy has no error function, and importing SciPy's takes longer than a query."""
    size = np.abs(x)
    t, tail = 1 / (1 + _ERFC_SCALE / math.sqrt(2) * size), np.zeros_like(x)
    for coefficient in _ERFC_SERIES:
        tail += coefficient / 2
        tail *= t
    return np.maximum(x, 0) - size * tail * np.exp(-x * x / 2)


def _tanh_gelu(x: np.ndarray) -> np.ndarray:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2


def _silu(x: np.ndarray) -> np.ndarray:
    return x * (1 + np.tanh(x / 2)) / 2


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": _silu,
    "swish": _silu,
    "gelu": _gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
}
# Of `[texts, length, hidden]` states.
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda x: x[:, 0],
    "mean": lambda x: x.mean(axis=1),
    "max": lambda x: x.max(axis=1),
    "mean_sqrt_len_tokens": lambda x: x.sum(axis=1) / math.sqrt(x.shape[1]),
}


class NumpyEncoder:
    """Has those methods of an `Embedder` that a search needs."""

    def __init__(
        self,
        config: Mapping[str, Any],
        tokenizer: Tokenizer,
        sentence: SentenceConfig,
        stored: Mapping[str, np.ndarray],
    ) -> None:
        read, self._format = ConfigReader(config), EncoderFormat(config, tokenizer, sentence)
        self.measure, self.width = sentence.measure, self._format.width
        self._layers, self._heads = read.size("num_hidden_layers"), read.size("num_attention_heads")
        self._activation = ACTIVATIONS[read.choice("hidden_act", "gelu", ACTIVATIONS)]
        self._epsilon = read.number("layer_norm_eps", 1e-12)
        self._weights = {
            name: np.asarray(stored[full], np.float32)
            for full in stored
            if (name := self._format.weight_name(full)).startswith(("embeddings.", "encoder."))
        }

    def windows(self, functions: Sequence[Function]) -> list[list[Encoded]]:
        return self._format.documents([function.code for function in functions])

    def queries(self, texts: Sequence[str]) -> list[Encoded]:
        return self._format.queries(texts)

    def vectors(
        self, texts: Sequence[Encoded], is_code: bool, advance: Callable[[], None] = lambda: None
    ) -> np.ndarray:
        """`[texts, width]`. Only texts of one length go together, so nothing is padded."""
        found = np.zeros((len(texts), self.width), np.float32)
        lengths = [len(ids) for (ids,) in texts]
        order = sorted(range(len(texts)), key=lengths.__getitem__)
        for length, group in itertools.groupby(order, lengths.__getitem__):
            alike, count = list(group), max(1, _TOKENS_AT_ONCE // max(length, 1))
            for start in range(0, len(alike) if length else 0, count):
                batch = alike[start : start + count]
                found[batch] = self._embed(np.array([texts[index][0] for index in batch]))
                for _ in batch:
                    advance()
        return found

    def _embed(self, ids: np.ndarray) -> np.ndarray:
        """`[texts, length]` to `[texts, width]`."""
        length, names = ids.shape[1], self._format.attention
        x = self._table("word")[ids] + self._table("position")[self._format.positions[:length]]
        bias = np.zeros((), np.float32)
        if self._format.is_mpnet:
            bias = self._weights[f"{MPNET_BIAS}.weight"].T[:, mpnet_buckets(length)]
        else:
            x += self._table("token_type")[0]
        x = self._norm(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            mixed = self._dense(self._attend(x, layer, bias), f"{layer}.{names.out}")
            x = self._norm(x + mixed, f"{layer}.{names.norm}")
            inner = self._activation(self._dense(x, f"{layer}.intermediate.dense"))
            x = self._norm(x + self._dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        pooled = _POOLINGS[self._format.sentence.pooling](x)
        if self._format.sentence.normalizes:
            pooled = pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        return pooled[:, : self.width]

    def _table(self, kind: str) -> np.ndarray:
        return self._weights[f"embeddings.{kind}_embeddings.weight"]

    def _attend(self, x: np.ndarray, layer: str, bias: np.ndarray) -> np.ndarray:
        queries, keys, values = (  # [texts, heads, length, head width]
            self._dense(x, f"{layer}.{part}").reshape(*x.shape[:2], self._heads, -1).swapaxes(1, 2)
            for part in self._format.attention.qkv
        )
        scores = queries / math.sqrt(keys.shape[-1]) @ keys.swapaxes(2, 3) + bias
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares @ values / shares.sum(axis=-1, keepdims=True)
        return mixed.swapaxes(1, 2).reshape(x.shape)

    def _dense(self, x: np.ndarray, name: str) -> np.ndarray:
        product = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        return (product + self._weights[f"{name}.bias"]).reshape(*x.shape[:2], -1)

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + self._epsilon)
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return x * scale + shift
