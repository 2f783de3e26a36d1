"""Writes weights as safetensors, a shard at a time, so that no host holds a second copy of them.

With several processes all call these together, since sharded weights must be gathered.
"""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from safetensors import SafetensorError
from safetensors.numpy import save_file

SHARD_BYTES = 10**9  # A file ends with the tensor that takes it past this.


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
    arrays = {name: np.ascontiguousarray(_on_host(value)) for name, value in weights.items()}
    # `save` would make two copies in memory. `save_file` renames, which a mounted Drive may refuse.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            save_file(arrays, whole := Path(scratch, file.name), metadata={"format": "pt"})
        except SafetensorError as error:
            raise OSError(f"{scratch} cannot hold a file on its way ({error})") from error
        shutil.copyfile(whole, file)


def _on_host(value: jax.Array | np.ndarray) -> np.ndarray:
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        return multihost_utils.process_allgather(value, tiled=True)
    return np.asarray(value)
