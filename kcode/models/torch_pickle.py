"""Reads what `torch.save` wrote, with no PyTorch and without running the file's code.

A pickle can call any function that it names. Here a name resolves only through a short table of
stand-ins that build dictionaries and NumPy arrays, and any other name is refused. In a training
checkpoint, of which only the `state_dict` is wanted, any other name does nothing instead.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from kcode.data.archives import check_zip
from kcode.errors import InputError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES: dict[str, np.dtype] = {
    "torch.DoubleStorage": np.dtype(np.float64),
    "torch.FloatStorage": np.dtype(np.float32),
    "torch.HalfStorage": np.dtype(np.float16),
    "torch.BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "torch.LongStorage": np.dtype(np.int64),
    "torch.IntStorage": np.dtype(np.int32),
    "torch.ShortStorage": np.dtype(np.int16),
    "torch.CharStorage": np.dtype(np.int8),
    "torch.ByteStorage": np.dtype(np.uint8),
    "torch.BoolStorage": np.dtype(np.bool_),
}


def read_torch_file(path: Path) -> Any:
    """The saved object, with each tensor as a read-only array in its stored dtype.

    Reads the zip format and the stream that PyTorch wrote before 1.6. The whole file is held in
    memory, and tensors that shared a storage still do.
    """
    with _blame(path), path.open("rb") as file:
        # `zipfile.is_zipfile` looks at the end, which a truncated archive has lost.
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not is_zip:
            return _read_legacy(file, path.stat().st_size)
        with _open_zip(path) as (pickled, fetch):
            return _Unpickler(pickled, fetch).load()


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The `state_dict` of a training checkpoint. Its other tensors are never read."""
    with _blame(path), _open_zip(path) as (pickled, fetch):
        load = _Unpickler(pickled, fetch).persistent_load
        return {
            name: _tensor(load(tensor.reference), tensor.offset, tensor.shape, tensor.strides)
            for name, tensor in _outline(path, pickled).items()
        }


def state_dict_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The shapes of `read_state_dict`, without reading a tensor."""
    with _blame(path), _open_zip(path) as (pickled, _):
        return {name: tuple(tensor.shape) for name, tensor in _outline(path, pickled).items()}


@contextmanager
def _blame(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _ForbiddenName as error:
        raise InputError(
            f"{path} asks for `{error}`, and kcode reads only plain tensors from a pickle. "
            "Save the model's `state_dict()`, or convert the file to safetensors."
        ) from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is not a whole PyTorch file ({type(error).__name__}: {error}). "
            "Download or copy it again."
        ) from error


class _ForbiddenName(Exception):
    """The pickle names something outside the table."""


class _Storage(NamedTuple):
    data: bytes | bytearray
    dtype: np.dtype


def _tensor(
    storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    """A view of `storage`. The offset and the strides count elements."""
    if 0 in shape:
        return np.empty(shape, storage.dtype)
    width = storage.dtype.itemsize
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if min(offset, *shape, *strides, 0) < 0 or (last + 1) * width > len(storage.data):
        raise ValueError(f"a tensor of shape {shape} reaches outside its storage")
    buffer = memoryview(storage.data).toreadonly()
    byte_strides = [step * width for step in strides]
    return np.ndarray(shape, storage.dtype, buffer, offset * width, byte_strides)


def _parameter(tensor: np.ndarray, *_: Any) -> np.ndarray:
    return tensor


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
}


class _Unpickler(pickle.Unpickler):
    """Gets each storage's bytes from `fetch(key, byte_count)`, once."""

    def __init__(self, file: IO[bytes], fetch: Callable[[str, int], bytes | bytearray]) -> None:
        super().__init__(file, encoding="utf-8")
        self._fetch = fetch
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can also set attributes on what it names, so it gets nothing that is shared.
        full_name = f"{module}.{name}"
        if full_name in _DTYPES:
            return full_name
        if full_name in _BUILDERS:
            return lambda *arguments: _BUILDERS[full_name](*arguments)
        raise _ForbiddenName(full_name)

    def persistent_load(self, reference: Any) -> _Storage:
        _, storage_type, key, _device, count, *view = reference
        if any(view):
            raise ValueError("it holds a storage view, from before PyTorch 0.4")
        if key not in self.storages:
            dtype = _DTYPES[storage_type]
            self.storages[key] = _Storage(self._fetch(key, count * dtype.itemsize), dtype)
        return self.storages[key]


class _Ignoring(type):
    """Makes a class absorb all that a pickle can do to a function, a class or an object."""

    def __call__(cls, *_: Any, **__: Any) -> Any:
        return cls

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Inert(metaclass=_Ignoring):
    def __new__(cls, *_: Any, **__: Any) -> Any:
        return cls


class _Unread(NamedTuple):
    """The arguments of `_tensor`, with the storage still in the archive."""

    reference: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Outliner(pickle.Unpickler):
    """Leaves each tensor `_Unread`, and makes whatever is outside the table `_Inert`."""

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name in _DTYPES:
            return full_name
        if full_name not in _BUILDERS:
            return _Inert
        if _BUILDERS[full_name] is _tensor:
            return lambda *arguments: _Unread(*arguments[:4])
        return lambda *arguments: _BUILDERS[full_name](*arguments)

    def persistent_load(self, reference: Any) -> Any:
        return reference


def _outline(path: Path, pickled: IO[bytes]) -> dict[str, _Unread]:
    content = _Outliner(pickled, encoding="utf-8").load()
    tensors = content.get("state_dict") if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or not all(
        isinstance(name, str) and isinstance(tensor, _Unread) for name, tensor in tensors.items()
    ):
        raise InputError(
            f"{path} has no `state_dict` of plain tensors. Give the checkpoint that PyTorch "
            "Lightning wrote."
        )
    return tensors


@contextmanager
def _open_zip(path: Path) -> Iterator[tuple[IO[bytes], Callable[[str, int], bytes]]]:
    """The archive holds `NAME/data.pkl`, and each storage as `NAME/data/KEY`."""
    with zipfile.ZipFile(path) as archive:
        check_zip(archive, path)
        names = archive.namelist()
        root = names[0].partition("/")[0]
        if f"{root}/byteorder" in names and archive.read(f"{root}/byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")

        def fetch(key: str, byte_count: int) -> bytes:
            name = f"{root}/data/{key}"
            if archive.getinfo(name).file_size != byte_count:
                raise ValueError(f"storage {key} is not {byte_count} bytes long")
            return archive.read(name)

        with archive.open(f"{root}/data.pkl") as pickled:
            yield pickled, fetch


def _read_legacy(file: Any, file_size: int) -> Any:
    """Five pickles (magic, version, machine, object, storage keys), then the storages' bytes."""
    unclaimed = file_size

    def reserve(key: str, byte_count: int) -> bytearray:
        nonlocal unclaimed
        unclaimed -= byte_count
        if unclaimed < 0:
            raise ValueError(f"storage {key} is larger than the file")
        return bytearray(byte_count)

    def next_pickle() -> Any:
        return _Unpickler(file, reserve).load()

    if file.peek(1)[:1] != pickle.PROTO or next_pickle() != _LEGACY_MAGIC:
        raise ValueError("it does not begin as torch.save's files do")
    _version, _machine = next_pickle(), next_pickle()
    unpickler = _Unpickler(file, reserve)
    content = unpickler.load()
    keys = next_pickle()
    if sorted(keys) != sorted(unpickler.storages):
        raise ValueError("its list of storages does not match its tensors")
    # The tensors already exist, as views of the empty buffers that are filled here.
    for key in keys:
        data, dtype = unpickler.storages[key]
        count = int.from_bytes(file.read(8), "little")
        if count * dtype.itemsize != len(data) or file.readinto(data) != len(data):
            raise ValueError(f"storage {key} is not {len(data)} bytes long")
    return content
