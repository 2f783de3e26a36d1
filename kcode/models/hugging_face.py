"""Models from and to the `config.json` and weights of a Hugging Face folder."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import keras
import numpy as np

from kcode.errors import InputError
from kcode.models.gemma import Gemma, Gemma2, Gemma3
from kcode.models.generator import Generator
from kcode.models.gpt import GPT2, CodeGen
from kcode.models.llama import Llama, Qwen2, Qwen3, qwen2_as_llama
from kcode.models.lora import merged_weights
from kcode.models.sources import Source
from kcode.models.starcoder import StarCoder2
from kcode.models.t5 import T5
from kcode.models.weight_export import write_shards
from kcode.models.weight_files import LazyWeights

logger = logging.getLogger(__name__)

ARCHITECTURES: dict[str, type[Generator]] = {
    "codegen": CodeGen,
    "gemma": Gemma,
    "gemma2": Gemma2,
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "starcoder2": StarCoder2,
    "t5": T5,
}
HEAD = "lm_head.weight"


def architecture(config: Mapping[str, Any], where: str) -> type[Generator]:
    """The class that implements a `config.json`."""
    if not config:
        raise InputError(f"{where} has no config.json. Give a Hugging Face model or a run folder.")
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise InputError(
            f"{where}: config.json has the model_type {kind!r}, which kcode does not implement. "
            f"Choose one of these types: {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[kind]


def build(
    config: Mapping[str, Any],
    where: str,
    seed: int | None,
    storage: str = "float32",
    trains_tables: bool = False,
) -> Generator:
    """A generator with random weights, or with zeros if `seed` is None."""
    kind = architecture(config, where)
    try:
        return kind(config, seed, storage, trains_tables)
    except InputError as error:
        raise InputError(f"{where}: config.json: {error}") from None


def untied_if_different(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray], where: str
) -> dict[str, Any]:
    """The config, corrected where it claims to tie two matrices that the weights hold apart.

    transformers 5 writes `tie_word_embeddings: true` for every T5, and reads such files this way.
    """
    kind = architecture(config, where)
    embedding = f"{kind.embedding_name}.weight"
    if (
        config.get("tie_word_embeddings", kind.tied_by_default)
        and {HEAD, embedding} <= set(weights)
        and not np.array_equal(weights[HEAD], weights[embedding])
    ):
        logger.info("%s has an output matrix of its own, though its config ties it.", where)
        return kind.untied(config)
    return dict(config)


def load_weights(model: Generator, weights: Mapping[str, np.ndarray], where: str) -> str:
    """Fills a generator, passing over the tensors that it does not use. Returns their digest."""
    own, embedding = {v.name for v in model.variables}, f"{model.embedding_name}.weight"
    names = {n: n for n in weights if n in own or not (n == HEAD or model.is_redundant(n))}
    if embedding not in weights and model.head is None and HEAD in weights:
        names[embedding] = HEAD  # safetensors keeps either name of a tied pair.
    return fill_weights(model, weights, where, names, model.transformers_class)


def fill_weights(
    model: keras.Model,
    weights: Mapping[str, np.ndarray],
    where: str,
    names: Mapping[str, str] | None = None,
    kind: str = "embedding",
) -> str:
    """Refuses any tensor that is absent, spare or unfit, and returns the digest of the others.

    `names` has the tensors to take, by the names of their variables. By default that is all.
    """
    places = {variable.name: (variable.shape, variable.assign) for variable in model.variables}
    for matrix in model.matrices() if isinstance(model, Generator) else ():
        places[matrix.weight.name] = matrix.shape, matrix.store
        if matrix.scales is not None:
            del places[matrix.scales.name]
    names = {name: name for name in weights} if names is None else names
    missing = [name for name in places if name not in names]
    spare = [name for name in names if name not in places]
    for found, fault in (missing, "lack"), (spare, "hold"):
        if found:
            raise InputError(
                f"The weights of {where} do not fit its config.json: they {fault} {found[0]}"
                f"{f' and {len(found) - 1} more' if found[1:] else ''}. Give the folder of a whole "
                f"{kind} model."
            )
    digest = hashlib.sha256()
    for name, (shape, store) in sorted(places.items()):
        stored = weights[names[name]]
        if stored.shape != tuple(shape) or stored.dtype.kind in "biu":
            raise InputError(
                f"The weights of {where} do not fit its config.json: {name} is {stored.dtype}"
                f"{list(stored.shape)}, not float{list(shape)}. Copy the model again."
            )
        for part in np.array_split(stored.ravel(), 1 + stored.size // 2**22):
            if not np.isfinite(value := np.ascontiguousarray(part, np.float32)).all():
                raise InputError(f"{where}: {name} is not finite. Copy the model again.")
            digest.update(value.data)
        store(stored)
    return digest.hexdigest()


def save_generator(
    model: Generator, folder: Path, as_llama: bool = False, **extra_config: Any
) -> None:
    """Any adapters are merged in. `as_llama` writes a Qwen2 as the Llama that it equals."""
    config = model.exported_config() | extra_config | {"architectures": [model.transformers_class]}
    weights, dtype = merged_weights(model), "float32" if model.storage == "float32" else "bfloat16"
    if as_llama:
        config, biases = qwen2_as_llama(config, weights)
        weights |= dict.fromkeys(biases, lambda: jnp.zeros(config["hidden_size"]))
    write_model(folder, config, LazyWeights(weights), dtype)


def write_model(
    folder: Path, config: Mapping[str, Any], weights: Mapping[str, Any], dtype: str = "float32"
) -> None:
    """Writes `config.json` and safetensors. With several processes, all call it together."""
    stale = "torch_dtype", "transformers_version"
    config = {key: value for key, value in without_path(config).items() if key not in stale}
    (folder / "config.json").write_text(json.dumps(config | {"dtype": dtype}, indent=2) + "\n")
    write_shards(folder, weights, dtype)


def without_path(config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers records the folder that it loaded a model from, which may be private."""
    return {key: value for key, value in config.items() if key != "_name_or_path"}


def own_config(source: Source) -> dict[str, Any]:
    config = source.read_json("config.json")
    return architecture(config, source.name).own_config(config)


def is_encoder_decoder(source: Source) -> bool:
    return architecture(source.read_json("config.json"), source.name).is_encoder_decoder
