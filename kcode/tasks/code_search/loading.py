"""What `--model` stands for as an embedder. Only loading a Keras model imports JAX."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kcode.data.functions.function import Function
from kcode.data.functions.words import query_words
from kcode.data.tokenizer import Tokenizer
from kcode.data.vocabularies import FIELDS, WordVocabulary, read_vocabularies
from kcode.errors import InputError
from kcode.models import deepcs_format
from kcode.models.encoder_format import CLASSES
from kcode.models.numpy_encoder import NumpyEncoder
from kcode.models.sentence_config import SentenceConfig
from kcode.models.sources import Source, locate
from kcode.models.weight_files import read_weights
from kcode.tasks.code_search.index_files import OWN_MODEL, Index
from kcode.tasks.code_search.presets import DEFAULT_ENCODER, FAST_ENCODER, names_fast
from kcode.tasks.code_search.settings import EmbedderSettings, JointSettings

if TYPE_CHECKING:
    from kcode.models.embedder import Embedder

Searcher: TypeAlias = "Embedder | NumpyEncoder"
Vocabularies = Mapping[str, WordVocabulary]

MODEL_TYPES = (*CLASSES, deepcs_format.MODEL_TYPE)


def find_model(name: str | None, revision: str | None, cache_dir: Path | None) -> Source:
    """A trained embedder's small files."""
    name = DEFAULT_ENCODER if name is None else FAST_ENCODER if names_fast(name) else name
    source = locate(name, revision, cache_dir)
    config = source.read_json("config.json")
    if (kind := config.get("model_type")) not in MODEL_TYPES:
        raise InputError(
            f"{name} is not an embedder that kcode implements: its model_type is {kind!r}. Give a "
            f"BERT, RoBERTa or MPNet, such as {DEFAULT_ENCODER}, or a run of code_search."
        )
    if (
        kind == deepcs_format.MODEL_TYPE
        and config.get("model_format") != deepcs_format.FORMAT_VERSION
    ):
        raise InputError(f"{name} has the format {config.get('model_format')}. Upgrade kcode.")
    if source.folder and (source.folder / "modules.json").exists():
        source.fetch_pooling()
    return source


def is_joint(source: Source) -> bool:
    return source.read_json("config.json")["model_type"] == deepcs_format.MODEL_TYPE


def fingerprint(source: Source, settings: EmbedderSettings) -> str:
    """A digest of all that decides a model's vectors. It loads no model."""
    digest = hashlib.sha256(json.dumps([settings.sim_measure, settings.max_tokens]).encode())
    for path in _files(source):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _files(source: Source) -> list[Path]:
    folder, patterns = source.with_weights(), ("*.json", "*_Pooling/config.json", "merges.txt")
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    return [*sorted(path for p in patterns for path in folder.glob(p)), *weights]


def model_of(
    index: Index, name: str | None, cache_dir: Path | None
) -> tuple[Source, EmbedderSettings]:
    """The model that made an index, from where it was then or from `name`."""
    stored = index.header.model
    chosen = EmbedderSettings(sim_measure=stored["sim_measure"], max_tokens=stored["max_tokens"])
    where = str(index.data / OWN_MODEL) if stored["is_inside"] else stored["name"]
    source = find_model(name or where, None if name else stored["revision"], cache_dir)
    source = source.as_read_by(stored)
    if _kept_fingerprint(source, chosen, _state(source)) != stored["fingerprint"]:
        raise other_model(index, source)
    return source, chosen


def other_model(index: Index, source: Source) -> InputError:
    return InputError(
        f"{index.folder} was made by another model than {source.name} is now, or with other flags: "
        f"{index.header.model['name']}. Give that one, or make it anew: `index --rebuild` with "
        "the new model's flags."
    )


def load_numpy_encoder(source: Source, settings: EmbedderSettings) -> NumpyEncoder:
    """The last one is kept, so that a process's further queries do not load it again."""
    return _kept_encoder(source, settings, _state(source))


def _state(source: Source) -> tuple[object, ...]:
    """Changes when one of a model's files is written."""
    found = (path.stat() for path in _files(source))
    return tuple((one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in found)


@functools.lru_cache(maxsize=1)
def _kept_fingerprint(source: Source, settings: EmbedderSettings, _state: object) -> str:
    return fingerprint(source, settings)


@functools.lru_cache(maxsize=1)
def _kept_encoder(source: Source, settings: EmbedderSettings, _state: object) -> NumpyEncoder:
    return NumpyEncoder(*_encoder_parts(source, settings), read_weights(source.with_weights()))


def _encoder_parts(
    source: Source, settings: EmbedderSettings
) -> tuple[dict[str, Any], Tokenizer, SentenceConfig]:
    sentence = SentenceConfig.read(source, settings.sim_measure)
    sentence = sentence._replace(max_tokens=settings.max_tokens or sentence.max_tokens)
    # sentence-transformers frames a text by the tokenizer's template alone.
    tokenizer = Tokenizer.load(source.with_weights(), adds_ends=False)
    return source.read_json("config.json"), tokenizer, sentence


def load_embedder(source: Source, settings: EmbedderSettings) -> "Embedder":
    config, folder = source.read_json("config.json"), source.with_weights()
    if is_joint(source):
        return trained_joint(
            config, read_vocabularies(folder), read_weights(folder), settings, source.name
        )
    from kcode.models.hugging_face import fill_weights
    from kcode.models.text_encoder import TextEncoder

    model = TextEncoder(*_encoder_parts(source, settings))
    fill_weights(model, model.own_weights(read_weights(folder)), source.name)
    return model


def new_joint(
    pairs: Sequence[Function],
    vocabularies: Vocabularies | None,
    sizes: JointSettings,
    settings: EmbedderSettings,
    seed: int,
) -> "Embedder":
    """Without `vocabularies`, it learns them from the pairs."""
    from kcode.models.deepcs import JointEmbedder

    if vocabularies is None:
        vocabularies = {
            field: WordVocabulary.learned(_words(pairs, field), sizes.vocab_size)
            for field in FIELDS
        }
    config = dataclasses.asdict(sizes) | {"sim_measure": settings.sim_measure or "cos"}
    del config["vocab_size"]
    return JointEmbedder(config, vocabularies, seed)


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
) -> "Embedder":
    from kcode.models.deepcs import JointEmbedder
    from kcode.models.hugging_face import fill_weights

    settings.refuse_max_tokens()
    measure = settings.sim_measure or config.get("sim_measure", "cos")
    model = JointEmbedder({**config, "sim_measure": measure}, vocabularies, seed=None)
    fill_weights(model, weights, where)
    return model
