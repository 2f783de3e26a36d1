"""Writes weights as safetensors, a shard at a time, so that no host holds a second copy of them.

With several processes all call these together, since sharded weights must be gathered.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

SHARD_BYTES = 10**9  # A file ends with the tensor that takes it past this.
_TYPES = {"float32": "F32", "bfloat16": "BF16"}


def write_shards(folder: Path, weights: Mapping[str, Any], dtype: str) -> None:
    """`model.safetensors`, or else transformers' numbered files and their index."""
    parts, held, total = list[list[str]](), dict[str, np.ndarray](), 0
    for place, name in enumerate(weights, 1):
        held[name] = _on_host(weights[name]).astype(dtype, copy=False)
        size = sum(one.nbytes for one in held.values())
        if size > SHARD_BYTES or place == len(weights):
            is_all = len(held) == len(weights)
            write_weights(folder / ("model.safetensors" if is_all else _file(len(parts))), held)
            parts.append(list(held))
            held, total = {}, total + size
    if parts[1:]:
        files = {name: _file(number) for number, part in enumerate(parts) for name in part}
        index = {"metadata": {"total_size": total}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def _file(number: int) -> str:
    return f"model-{number + 1:05d}.safetensors"


def write_weights(file: Path, weights: Mapping[str, Any]) -> None:
    """safetensors' `save` makes two copies, and `save_file` renames, which a Drive may refuse."""
    arrays = {name: np.ascontiguousarray(_on_host(weights[name])) for name in sorted(weights)}
    header, end = dict[str, Any](__metadata__={"format": "pt"}), 0
    for name, array in arrays.items():
        place = [end, end := end + array.nbytes]
        header[name] = {"dtype": _TYPES[array.dtype.name], "shape": array.shape}
        header[name]["data_offsets"] = place
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # It aligns the tensors.
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.writelines(array.ravel().view(np.uint8).data for array in arrays.values())


def _on_host(value: jax.Array | np.ndarray) -> np.ndarray:
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        return multihost_utils.process_allgather(value, tiled=True)
    return np.asarray(value)
