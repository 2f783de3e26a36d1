"""The tensors of a Hugging Face folder, by name, as NumPy arrays."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name `bfloat16`, which safetensors asks for)
import numpy as np
from safetensors import SafetensorError, safe_open

from kcode.errors import InputError
from kcode.models.torch_pickle import read_torch_file

_Loaders = dict[str, Callable[[], Any]]

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_NUMPY_DTYPES = {"F64", "F32", "F16", "BF16", "BOOL"} | {
    f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64)
}


def read_weights(folder: Path) -> Mapping[str, np.ndarray]:
    """The tensors in the first of `WEIGHT_FILES` that `folder` has, in their stored dtypes.

    Every file is checked here. A safetensors tensor is then read each time it is asked for, while
    `.bin` files are held in memory. Treat the arrays as read-only.
    """
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if path is None:
        raise InputError(
            f"{folder} has no weights: none of {', '.join(WEIGHT_FILES)}. "
            "Pass a folder that transformers' `save_pretrained` or kcode wrote."
        )
    open_file = _open_safetensors if ".safetensors" in path.name else _open_torch
    loaders = _open_shards(path, open_file) if path.suffix == ".json" else open_file(path)
    if not loaders:
        raise InputError(f"{path} holds no tensors. Save or download the model again.")
    return LazyWeights(loaders)


def read_flat_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a file that `torch.save` wrote of a `state_dict()`."""
    refuse_pointer(path)
    content = read_torch_file(path)
    if not isinstance(content, dict) or not all(
        isinstance(value, np.ndarray) for value in content.values()
    ):
        raise InputError(
            f"{path} is not a flat dictionary of tensors. Save the model's `state_dict()` alone."
        )
    return content


class LazyWeights(Mapping[str, np.ndarray]):
    """Makes a tensor each time that it is asked for, and keeps none."""

    def __init__(self, loaders: _Loaders) -> None:
        self._loaders = loaders

    def __getitem__(self, name: str) -> np.ndarray:
        return self._loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._loaders  # Mapping's own would read the tensor.

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def _open_shards(index: Path, open_file: Callable[[Path], _Loaders]) -> _Loaders:
    refuse_pointer(index)
    try:
        weight_map = json.loads(index.read_bytes())["weight_map"]
        shard_names = {shard: PurePath(shard) for shard in weight_map.values()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{index} is not a JSON object whose `weight_map` names a file for each tensor "
            f"({type(error).__name__}: {error}). Download or copy it again."
        ) from error
    # By name, not by resolved path: in the hub's cache every file is a link out of its folder.
    for shard, name in shard_names.items():
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{index} names the shard {shard!r}, which is outside its folder. "
                "Put the shard beside the index and correct the name."
            )
        if not (index.parent / name).is_file():
            raise InputError(
                f"{index.parent / name} is missing, though {index.name} lists it. "
                "Download or copy every shard."
            )
    shards = {shard: open_file(index.parent / shard) for shard in shard_names}
    for tensor, shard in weight_map.items():
        if tensor not in shards[shard]:
            raise InputError(
                f"{index.parent / shard} lacks {tensor!r}, which {index.name} places there. "
                "Download the index and its shards from one version of the model."
            )
    return {tensor: shards[shard][tensor] for tensor, shard in weight_map.items()}


def _open_safetensors(path: Path) -> _Loaders:
    refuse_pointer(path)
    try:
        file = safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}). Download or copy it again."
        ) from error
    names = file.keys()
    for name in names:
        if (dtype := file.get_slice(name).get_dtype()) not in _NUMPY_DTYPES:
            raise InputError(
                f"{path} stores {name!r} as {dtype}, which kcode does not read. "
                "Use the model's float32, float16 or bfloat16 weights."
            )
    return {name: partial(_read_tensor, path, name) for name in names}


def _read_tensor(path: Path, name: str) -> np.ndarray:
    """An open file's pages would stay in the process's memory."""
    with safe_open(path, framework="numpy") as file:
        return file.get_tensor(name)


def _open_torch(path: Path) -> _Loaders:
    content = read_flat_state_dict(path)
    return {name: partial(content.__getitem__, name) for name in content}


def refuse_pointer(path: Path) -> None:
    """A clone made without Git LFS holds a few lines of text in place of each large file."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Copy it again.") from error
    if start.startswith(b"version ") and b"git-lfs" in start:
        raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in {path.parent}.")
