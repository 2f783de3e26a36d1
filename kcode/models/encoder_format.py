"""What the Keras and the NumPy form of an encoder share: its sizes, ids and weights' names.

Imports no JAX.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kcode.data.packed_texts import Encoded
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.models.config import ConfigReader
from kcode.models.distance_buckets import distance_buckets
from kcode.models.sentence_config import SentenceConfig, usable_positions

_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}
MPNET_BIAS, MPNET_BUCKETS, _MPNET_DISTANCE = "encoder.relative_attention_bias", 32, 128
CLASSES = {"bert": "BertModel", "roberta": "RobertaModel", "mpnet": "MPNetModel"}


class AttentionNames(NamedTuple):
    """Where a layer's attention is in a checkpoint."""

    qkv: tuple[str, ...]
    out: str
    norm: str  # The parent of its `LayerNorm`.


_BERT_ATTENTION = AttentionNames(
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "attention.output",
)
MPNET_ATTENTION = AttentionNames(
    ("attention.attn.q", "attention.attn.k", "attention.attn.v"), "attention.attn.o", "attention"
)


def mpnet_buckets(length: int) -> np.ndarray:
    """`[queries, keys]`. They go by distance alone, so they hold for each text in a packed row."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    buckets = distance_buckets(MPNET_BUCKETS, _MPNET_DISTANCE, bidirectional=True)
    return buckets[offsets.clip(-_MPNET_DISTANCE, _MPNET_DISTANCE) + _MPNET_DISTANCE]


class EncoderFormat:
    """Refuses a config that neither form implements.

    Attributes:
        sentence: with its `max_tokens` settled.
        width: of a vector, which may be cut shorter than `hidden`.
        positions: the rows of the position table that a text may use.
        is_mpnet: it then has a bias by distance on its attention scores, and no token types.
    """

    def __init__(
        self, config: Mapping[str, Any], tokenizer: Tokenizer, sentence: SentenceConfig
    ) -> None:
        read = ConfigReader(config)
        read.only(position_embedding_type="absolute", is_decoder=False)
        self.is_mpnet = config["model_type"] == "mpnet"
        self.attention = MPNET_ATTENTION if self.is_mpnet else _BERT_ATTENTION
        if self.is_mpnet:  # transformers computes with these, whatever the config says.
            read.only(relative_attention_num_buckets=MPNET_BUCKETS, pad_token_id=1)
        self.hidden, self.positions = read.size("hidden_size"), usable_positions(config)
        self.width = min(sentence.dimensions or self.hidden, self.hidden)
        self._tokenizer, self._model_type = tokenizer, config["model_type"]
        self._frame = len(tokenizer.prefix_ids) + len(tokenizer.suffix_ids)
        self.max_tokens = sentence.max_tokens or len(self.positions)
        if not self._frame < self.max_tokens <= len(self.positions):
            raise InputError(
                f"--max-tokens={self.max_tokens} is out of range for this model; it must be from "
                f"{self._frame + 1} to {len(self.positions)}."
            )
        self.sentence = sentence._replace(max_tokens=self.max_tokens)

    def documents(self, texts: Sequence[str]) -> list[list[Encoded]]:
        """Each text in as many windows as cover it."""
        return self._pieces(texts, self.sentence.document_prompt)

    def queries(self, texts: Sequence[str]) -> list[Encoded]:
        return [pieces[0] for pieces in self._pieces(texts, self.sentence.query_prompt)]

    def weight_name(self, stored: str) -> str:
        """A checkpoint's name for a tensor, as a bare encoder of today has it."""
        layer, _, part = stored.removeprefix(f"{self._model_type}.").rpartition(".")
        return f"{layer}.{_OLD_NORM_NAMES.get(part, part)}"

    def _pieces(self, texts: Sequence[str], prompt: str) -> list[list[Encoded]]:
        """Each text in runs of ids, each framed and begun with the prompt as the first is."""
        texts = [(prompt + text).strip() for text in texts]
        texts = [text.lower() for text in texts] if self.sentence.lowers_case else texts
        before, after = self._tokenizer.prefix_ids, self._tokenizer.suffix_ids
        repeated = min(len(self._tokenizer.encode(prompt.strip())), self.max_tokens // 4)
        room = self.max_tokens - self._frame - repeated
        return [
            [
                ([*before, *ids[:repeated], *ids[start : start + room], *after],)
                for start in range(repeated, max(len(ids), repeated + 1), room)
            ]
            for ids in self._tokenizer.encode_batch(texts)
        ]
