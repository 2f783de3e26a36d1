"""The original's HDF5 folders, under the names that its program uses and those of its sample."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kcode.data.functions.function import Features, Function, Words
from kcode.data.limits import Budget
from kcode.data.source_folders import file_named
from kcode.data.vocabularies import FIELDS, WordVocabulary, find_file
from kcode.errors import InputError

RAW_CODE = "use.rawcode.txt"


class _Column(NamedTuple):
    ids: np.ndarray  # Of all rows, end to end.
    starts: np.ndarray
    lengths: np.ndarray
    vocabulary: WordVocabulary

    def words(self, row: int) -> tuple[str, ...]:
        ids = self.ids[self.starts[row] : self.starts[row] + self.lengths[row]]
        return tuple(self.vocabulary.words[index] for index in ids.tolist())


class Rows(Sequence[Function]):
    """One part of a folder. A row becomes words only when it is read, as there may be millions."""

    def __init__(self, folder: Path, part: str, vocabularies: Mapping[str, WordVocabulary]) -> None:
        columns = {}
        for field in FIELDS[: 3 if part == "use" else 4]:
            if not (path := find_file(folder, part, field, "h5")):
                raise InputError(f"{folder} has no {part}.{field}.h5; put it beside the others.")
            columns[path.name] = _read(path, vocabularies[field])
        counts = {name: len(column.starts) for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            raise InputError(f"The files in {folder} must have the same rows, but {listed}.")
        self._columns = list(columns.values())

    def __len__(self) -> int:
        return len(self._columns[0].starts)

    def __getitem__(self, row: Any) -> Any:
        name, api, tokens, *description = (column.words(row) for column in self._columns)
        text, features = " ".join([*name, *api, *tokens]), Features(name, api, tokens)
        words = Words(" ".join(description[0] if description else ()))
        return Function(text, text, words, features, " ".join(name), "java")

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for column in self._columns:
            digest.update(column.ids.data)
            digest.update(column.lengths.data)
        return digest.hexdigest()[:16]


def has_part(folder: Path, *parts: str) -> bool:
    return any(find_file(folder, part, field, "h5") for part in parts for field in FIELDS)


def raw_code(folder: Path) -> list[str]:
    """In a file with line feeds a method ends at no other break, as its strings may hold one."""
    path = file_named(folder, RAW_CODE) or folder / RAW_CODE
    try:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    return [line.rstrip() for line in text.rstrip().split("\n" if "\n" in text else "\r")]


def _read(path: Path, vocabulary: WordVocabulary) -> _Column:
    import h5py

    try:
        import hdf5plugin  # noqa: F401  (teaches h5py the Blosc filter)
    except ModuleNotFoundError:
        raise InputError(
            f'{path} needs hdf5plugin. Install it with `pip install -e ".[search]"`.'
        ) from None
    try:
        with h5py.File(path) as file:
            # A table may declare any size, and store nothing.
            Budget(path).check(file["phrases"].nbytes + file["indices"].nbytes)
            ids, table = file["phrases"][:].ravel(), file["indices"][:]
        np.iinfo(ids.dtype)  # Refuses all but integers.
        starts, lengths = (table[name].astype(np.int64) for name in ("pos", "length"))
    except InputError:
        raise
    except (OSError, AttributeError, KeyError, ValueError, IndexError, TypeError) as error:
        raise InputError(
            f"{path} is not an HDF5 file with /phrases and /indices ({error}). Copy it again."
        ) from None
    if (past := np.flatnonzero((starts + lengths > len(ids)) | (starts < 0) | (lengths < 0))).size:
        raise InputError(f"{path}, row {past[0]}: it lies outside the file's ids. Copy it again.")
    if (unknown := np.setdiff1d(ids, list(vocabulary.words))).size:
        raise InputError(
            f"{path} has the id {unknown[0]}, which is not in its vocabulary. "
            "Put the vocabulary that it was made with beside it."
        )
    return _Column(ids, starts, lengths, vocabulary)
