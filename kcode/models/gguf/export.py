"""Writes a model as one GGUF file."""

import contextlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from kcode.errors import InputError
from kcode.models import hugging_face
from kcode.models.gguf.architecture import FAMILIES, Architecture
from kcode.models.gguf.pieces import Pieces
from kcode.models.gguf.roles import assign_roles
from kcode.models.gguf.tensors import TYPES, tensors
from kcode.models.language_model import LanguageModel
from kcode.models.sources import Source
from kcode.models.target import unallocated


def check(source: Source) -> None:
    """Refuses a model that llama.cpp would compute or tokenise otherwise, and reads no weights."""
    config = hugging_face.own_config(source)
    if config["model_type"] not in FAMILIES:
        raise InputError(
            f"{source.name} is a {config['model_type']}, which kcode cannot write for llama.cpp. "
            f"Use --format=transformers, or one of these types: {', '.join(sorted(FAMILIES))}."
        )
    if source.folder:  # Loading refuses a model from scratch.
        Architecture(
            unallocated(lambda: hugging_face.build(config, source.name, None)), source.name
        )
        Pieces(source.read_tokenizer().repaired(), source.name)


def write_gguf(model: LanguageModel, file: Path, storage: str) -> None:
    """Holds one tensor at a time. `storage` is one of `TYPES`."""
    architecture = Architecture(model.generator, "the model")
    pieces = Pieces(model.tokenizer, "the model")
    # kcode writes no id past the tokenizer's last, and llama.cpp would. So those rows are left out.
    ids = min(model.tokenizer.vocab_size, model.generator.vocab_size)
    pieces.keep(ids)
    assign_roles(pieces, model.tokenizer, model.stop_ids)
    listed = list(tensors(model.generator, architecture, ids, storage))
    arch = gguf.MODEL_ARCH_NAMES[architecture.family.arch]
    with contextlib.closing(gguf.GGUFWriter(file, arch)) as writer:
        writer.add_file_type(TYPES[storage][1])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_token_list(pieces.spellings)
        writer.add_token_types(pieces.types)
        for key, value in (architecture.keys | pieces.keys).items():
            _add(writer, key.format(arch=arch), value)
        for one in listed:
            block, size = gguf.GGML_QUANT_SIZES[one.type]
            length = int(np.prod(one.shape)) // block * size
            writer.add_tensor_info(one.name, one.shape, np.dtype(np.float32), length, one.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for one in listed:
            writer.write_tensor_data(one.stored())


def _add(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    if type(value) is int:  # The writer would make it a signed one, which llama.cpp refuses.
        writer.add_uint32(key, value)
    elif value is not None:
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
