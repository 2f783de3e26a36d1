"""What `--model` stands for as an embedder."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kcode.data.functions.function import Function
from kcode.data.functions.words import query_words
from kcode.data.tokenizer import Tokenizer
from kcode.data.vocabularies import FIELDS, WordVocabulary, read_vocabularies
from kcode.errors import InputError
from kcode.models import deepcs
from kcode.models.embedder import Embedder
from kcode.models.hugging_face import fill_weights
from kcode.models.sentence_config import SentenceConfig
from kcode.models.sources import Source, locate
from kcode.models.weight_files import read_weights
from kcode.tasks.code_search.presets import DEFAULT_ENCODER, names_default
from kcode.tasks.code_search.settings import EmbedderSettings, JointSettings

Vocabularies = Mapping[str, WordVocabulary]

MODEL_TYPES = ("bert", "roberta", deepcs.MODEL_TYPE)


def find_model(name: str | None, revision: str | None, cache_dir: Path | None) -> Source:
    """A trained embedder's small files."""
    name = DEFAULT_ENCODER if name is None or names_default(name) else name
    source = locate(name, revision, cache_dir)
    config = source.read_json("config.json")
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise InputError(
            f"{name} is not an embedder that kcode implements: its model_type is {kind!r}. Give a "
            f"BERT or a RoBERTa, such as {DEFAULT_ENCODER}, or a run of code_search."
        )
    if kind == deepcs.MODEL_TYPE and config.get("model_format") != deepcs.FORMAT_VERSION:
        raise InputError(f"{name} has the format {config.get('model_format')}. Upgrade kcode.")
    if source.folder and (source.folder / "modules.json").exists():
        source.fetch_pooling()
    return source


def is_joint(source: Source) -> bool:
    return source.read_json("config.json")["model_type"] == deepcs.MODEL_TYPE


def fingerprint(source: Source, settings: EmbedderSettings) -> str:
    """A digest of all that decides a model's vectors. It loads no model."""
    folder = source.with_weights()
    digest = hashlib.sha256(json.dumps([settings.sim_measure, settings.max_tokens]).encode())
    patterns = "*.json", "*_Pooling/config.json", "merges.txt"
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    for path in [*sorted(path for p in patterns for path in folder.glob(p)), *weights]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def load_embedder(source: Source, settings: EmbedderSettings) -> Embedder:
    config, folder = source.read_json("config.json"), source.with_weights()
    if is_joint(source):
        return trained_joint(
            config, read_vocabularies(folder), read_weights(folder), settings, source.name
        )
    from kcode.models.text_encoder import TextEncoder

    sentence = SentenceConfig.read(source, settings.sim_measure)
    sentence = sentence._replace(max_tokens=settings.max_tokens or sentence.max_tokens)
    # sentence-transformers frames a text by the tokenizer's template alone.
    model = TextEncoder(config, Tokenizer.load(folder, adds_ends=False), sentence)
    fill_weights(model, model.own_weights(read_weights(folder)), source.name)
    return model


def new_joint(
    pairs: Sequence[Function],
    vocabularies: Vocabularies | None,
    sizes: JointSettings,
    settings: EmbedderSettings,
    seed: int,
) -> Embedder:
    """Without `vocabularies`, it learns them from the pairs."""
    if vocabularies is None:
        vocabularies = {
            field: WordVocabulary.learned(_words(pairs, field), sizes.vocab_size)
            for field in FIELDS
        }
    config = dataclasses.asdict(sizes) | {"sim_measure": settings.sim_measure or "cos"}
    del config["vocab_size"]
    return deepcs.JointEmbedder(config, vocabularies, seed)


def _words(pairs: Sequence[Function], field: str) -> Iterator[str]:
    place = FIELDS.index(field)
    for pair in pairs:
        yield from query_words(pair.description) if field == "desc" else pair.features[place]


def trained_joint(
    config: Mapping[str, Any],
    vocabularies: Vocabularies,
    weights: Mapping[str, np.ndarray],
    settings: EmbedderSettings,
    where: str,
) -> Embedder:
    settings.refuse_max_tokens()
    measure = settings.sim_measure or config.get("sim_measure", "cos")
    model = deepcs.JointEmbedder({**config, "sim_measure": measure}, vocabularies, seed=None)
    fill_weights(model, weights, where)
    return model
