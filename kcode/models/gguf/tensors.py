"""A decoder's weights as llama.cpp names, arranges and stores them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import LlamaFileType

from kcode.models.gguf.architecture import Architecture
from kcode.models.layers import Embedding, Linear, Matrix, RMSNorm

# By the names of `--frozen-weights`.
TYPES = {
    "float32": (Type.F32, LlamaFileType.ALL_F32),
    "bfloat16": (Type.BF16, LlamaFileType.MOSTLY_BF16),
    "int8": (Type.Q8_0, LlamaFileType.MOSTLY_Q8_0),
}


class Tensor(NamedTuple):
    """One that is made only when it is written."""

    name: str
    shape: tuple[int, ...]
    type: Type
    make: Callable[[], Any]

    def stored(self) -> np.ndarray:
        return gguf.quantize(np.ascontiguousarray(self.make(), np.float32), self.type)


def tensors(model: Any, architecture: Architecture, ids: int, storage: str) -> Iterator[Tensor]:
    """Those of a `Decoder`, with any adapters merged in, and tables of no more than `ids` rows.

    llama.cpp wants vectors and GPT-2's positions in float32. So is a matrix whose rows do not
    divide into the blocks of its type.
    """
    names = gguf.get_tensor_name_map(architecture.family.arch, len(model.blocks))
    wanted = TYPES[storage][0]
    for module in model.modules():
        if not isinstance(module, Matrix | RMSNorm):
            continue
        name, kind = names[module.name], Type.F32
        arranged = functools.partial(_arranged, model, architecture, name.rpartition(".")[2])
        weight: Callable[[], Any]
        if isinstance(module, RMSNorm):
            shape, weight = module.weight.shape, module.gain
        elif name == "position_embd":
            shape, weight = module.shape, module.merged_weight
        else:
            shape = (module.outputs, module.inputs) if isinstance(module, Linear) else module.shape
            shape = (ids, shape[1]) if isinstance(module, Embedding) else shape
            weight = functools.partial(_rows, module, shape[0])
            kind = Type.F32 if shape[1] % gguf.GGML_QUANT_SIZES[wanted][0] else wanted
        yield Tensor(f"{name}.weight", shape, kind, functools.partial(arranged, weight))
        if (bias := getattr(module, "bias", None)) is not None:
            make = functools.partial(arranged, bias.value.copy)
            yield Tensor(f"{name}.bias", bias.shape, Type.F32, make)
    if (divisors := architecture.rope_divisors) is not None:
        yield Tensor("rope_freqs.weight", divisors.shape, Type.F32, divisors.copy)


def _rows(matrix: Matrix, count: int) -> np.ndarray:
    """`[count, inputs]`."""
    weight = np.asarray(matrix.merged_weight())
    return (weight.T if isinstance(matrix, Linear) and matrix.transposed else weight)[:count]


def _arranged(
    model: Any, architecture: Architecture, role: str, make: Callable[[], Any]
) -> np.ndarray:
    value, attention = np.asarray(make()), model.blocks[0].attention
    if role in ("attn_q", "attn_k") and architecture.family.arch == gguf.MODEL_ARCH.LLAMA:
        # For this family alone, llama.cpp rotates neighbouring channels, not a head's two halves.
        halves = value.reshape(-1, 2, attention.head_dim // 2, *value.shape[1:])
        value = halves.swapaxes(1, 2).reshape(value.shape)
    if role == ("attn_q_norm" if getattr(attention, "norms", None) else "attn_q"):
        value = value * architecture.query_factor
    return value
