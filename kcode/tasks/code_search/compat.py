"""DeepCS's files: HDF5 folders, under its program's names and its sample's, and saved weights."""

import functools
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kcode.data.functions.extractor import from_snippet
from kcode.data.functions.function import Features, Function, Words
from kcode.data.functions.languages import language_named
from kcode.data.limits import Budget
from kcode.data.source_folders import Skipped, file_named, without_keys
from kcode.data.vocabularies import FIELDS, WordVocabulary, find_file, read_vocabularies
from kcode.errors import InputError
from kcode.tasks.code_search.presets import JOINT
from kcode.tasks.code_search.settings import EmbedderSettings

if TYPE_CHECKING:
    from kcode.models.embedder import Embedder

logger = logging.getLogger(__name__)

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


def read_splits(
    folder: Path, vocabularies: Mapping[str, WordVocabulary]
) -> tuple[Rows, dict[str, Rows]]:
    """The training rows, and those that are held out by their split."""
    train = Rows(folder, "train", vocabularies)
    parts = [part for part in ("valid", "test") if has_part(folder, part)]
    rows = {part: Rows(folder, part, vocabularies) for part in parts}
    for part in (part for part in parts if rows[part].fingerprint() == train.fingerprint()):
        logger.warning(
            "The %s files in %s repeat its training rows, and are not used.", part, folder
        )
        del rows[part]
    # Alone, `test` is the older name of `valid`.
    return train, dict(zip(("validation", "test"), rows.values(), strict=False))


def functions_to_index(folder: Path, skipped: Skipped) -> list[Function]:
    """The raw code, with the features in the `use` files or, with none, the extractor's."""
    java, lines = language_named("java"), raw_code(folder)
    lines = without_keys("\n".join(lines), folder / RAW_CODE, skipped).split("\n")
    faults: list[int] = []
    functions = [
        from_snippet(code, java, on_fault=functools.partial(faults.append, n))._replace(line=n)
        for n, code in enumerate(lines, 1)
    ]
    if not has_part(folder, "use"):
        if len(faults) == len(lines):
            raise InputError(f"{folder / RAW_CODE} must be UTF-8, with a Java method on each line.")
        return [function for function in functions if function.code]
    rows = Rows(folder, "use", read_vocabularies(folder))
    if len(rows) != len(lines):
        raise InputError(
            f"{folder / RAW_CODE} has {len(lines):,} methods, and the use.*.h5 files "
            f"{len(rows):,}, so hits would show the wrong code. Copy them again."
        )
    return [f._replace(features=row.features) for f, row in zip(functions, rows, strict=True)]


def choose_gpu(given: Mapping[str, Any]) -> None:
    """Call this before JAX looks for its devices."""
    if "gpu_id" in given:
        import jax

        jax.config.update("jax_cuda_visible_devices", str(given["gpu_id"]))


def with_old_meanings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the `--data` and the `--model` that the original's flags stand for."""
    flags = dict(given)
    if {"data_path", "dataset"} & given.keys():
        folder, name = given.get("data_path", "data"), given.get("dataset", "example")
        flags["data"] = os.path.join(folder, name)
    if given.get("reload_from", "-1") != "-1":
        flags.setdefault("model", JOINT)
    return flags


def reload_path(settings: EmbedderSettings) -> Path | None:
    if not settings.reloads:
        return None
    name = settings.reload_from
    path = Path(f"trained_model/step{name}.h5" if str(name).isdecimal() else str(name))
    if not os.path.isfile(path := path.expanduser()):
        raise InputError(f"--reload-from={name}: there is no file {path}.")
    return path


def reloaded(
    path: Path, vocabularies: Mapping[str, WordVocabulary] | None, settings: EmbedderSettings
) -> "Embedder":
    """The original saves neither its sizes, which the weights show, nor its vocabularies."""
    from kcode.models.deepcs import sizes_of  # Reading data imports no JAX.
    from kcode.models.weight_files import read_flat_state_dict
    from kcode.tasks.code_search.loading import trained_joint

    if vocabularies is None:
        raise InputError(
            "--reload-from needs the DeepCS folder that has its vocabularies as --data."
        )
    weights = read_flat_state_dict(path)
    return trained_joint(sizes_of(weights), vocabularies, weights, settings, str(path))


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
