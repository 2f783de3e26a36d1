"""Writes a model as a preset that `keras_hub.models.CausalLM.from_preset` opens."""

import logging
from pathlib import Path
from typing import Any, cast

import numpy as np

from kcode.errors import InputError
from kcode.models import hugging_face
from kcode.models.kerashub import backbones, configs, vocabularies
from kcode.models.kerashub.preset import OWN_TOKENIZER
from kcode.models.language_model import LanguageModel
from kcode.models.llama import Llama
from kcode.models.lora import merged_weights
from kcode.models.sources import Source
from kcode.models.target import unallocated
from kcode.models.weight_files import LazyWeights

logger = logging.getLogger(__name__)

_PROGRAM = "def f(x):\n    if x > 1024:\n\t\treturn {'a': x}\n\n"


def check(source: Source) -> None:
    """Refuses a model that KerasHub would compute otherwise, before its weights are read."""
    config = hugging_face.own_config(source)
    if config["model_type"] not in configs.FAMILIES:
        raise InputError(
            f"{source.name} is a {config['model_type']}, which has no counterpart in KerasHub. "
            f"These types have: {', '.join(configs.FAMILIES)}."
        )
    backbones.library()
    _arguments(unallocated(lambda: hugging_face.build(config, source.name, None)), source.name)


def write_preset(model: LanguageModel, folder: Path) -> None:
    """Its weights are float32, or bfloat16 if the model holds them in less."""
    generator, classes = cast(Llama, model.generator), backbones.library().models
    kind, attention = generator.config["model_type"], generator.blocks[0].attention
    family, arguments = configs.FAMILIES[kind], _arguments(generator, "The model")
    tensors = merged_weights(generator)
    tensors.setdefault(hugging_face.HEAD, generator.embedding.merged_weight)
    factor = round(attention.scale * attention.head_dim**0.5, 12)
    weights = backbones.with_scaled_scores(LazyWeights(tensors), factor)
    with backbones.on_host():
        dtype = "float32" if generator.storage == "float32" else "bfloat16"
        backbone = getattr(classes, f"{family}Backbone")(**arguments, dtype=dtype)
        for name, place in backbones.places(backbone, kind).items():
            place.write(weights[name])
        if (preprocessor := _preprocessor(model, family)) is None:
            backbone.save_to_preset(str(folder))
        else:
            task = getattr(classes, f"{family}CausalLM")
            task(backbone=backbone, preprocessor=preprocessor).save_to_preset(str(folder))
    model.tokenizer.save(folder / OWN_TOKENIZER)
    model.save_prompting(folder)


def _arguments(model: Any, where: str) -> dict[str, Any]:
    """The backbone's. They are read back, and must then give the same model."""
    attention, kind = model.blocks[0].attention, model.config["model_type"]
    config = model.exported_config() | {"attn_logit_softcapping": attention.cap}
    config["final_logit_softcapping"] = getattr(model, "logit_cap", None)
    config["num_key_value_heads"] = attention.key.outputs // attention.head_dim
    arguments = configs.arguments_of(config, attention.head_dim, set(model.windows) - {None})
    theirs = configs.config_of(f"{configs.FAMILIES[kind]}Backbone", arguments, where)
    ours, counterpart = _traits(model), unallocated(lambda: hugging_face.build(theirs, where, None))
    for name in (name for name, trait in _traits(counterpart).items() if trait != ours[name]):
        raise InputError(
            f"KerasHub's {configs.FAMILIES[kind]}Backbone cannot have the {name} of {where}, and "
            "would compute another model. Use --format=transformers."
        )
    return arguments


def _traits(model: Any) -> dict[str, Any]:
    windows = list(model.windows) or [None] * len(model.blocks)
    ropes, shapes = map(model.rope, windows), {v.name: v.shape for v in model.variables}
    return {
        "sliding windows": windows,
        "size of a head": model.blocks[0].attention.head_dim,
        "rotary scaling": [(rope.frequencies.tolist(), rope.gain) for rope in ropes],
        "biases": {name for name in shapes if name.endswith(".bias")},
        "output matrix": model.head is None or model.config["model_type"] == "llama" or "own",
        "activation": model.blocks[0].mlp.activation,
        "`rms_norm_eps`": model.norm.epsilon,
    }


def _preprocessor(model: LanguageModel, family: str) -> Any:
    hub, tokenizer = backbones.library(), model.tokenizer
    if not (nearest := vocabularies.nearest_class(tokenizer, model.stop_ids, family)):
        logger.warning(
            "No tokenizer of KerasHub has this one's pieces and end, so the preset is a backbone "
            "alone. Its tokenizer is in %s, for the `tokenizers` library.",
            OWN_TOKENIZER,
        )
        return None
    kind, arguments = nearest
    preprocessor = getattr(hub.models, f"{family}CausalLMPreprocessor")(
        getattr(hub.tokenizers, kind)(**arguments), add_start_token=bool(tokenizer.prefix_ids)
    )
    read = preprocessor.generate_preprocess(_PROGRAM)
    ids = np.asarray(read["token_ids"])[np.asarray(read["padding_mask"], bool)].tolist()
    if ids != model.encode_prompt(_PROGRAM):
        logger.warning(
            "KerasHub's %s begins or splits a text in another way than this model's tokenizer. "
            "For the ids that it learned on, use that in %s.",
            kind,
            OWN_TOKENIZER,
        )
    return preprocessor
