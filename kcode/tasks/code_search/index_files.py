"""An index on disk. `docs/code-search-index.md` gives the format. Imports no JAX.

Each version of an index is a folder of its own, and `index.json` names the current one. Replacing
that file is the one step that changes what a reader sees.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np
from etils import epath

from kcode.errors import InputError
from kcode.metrics.similarity import MEASURES
from kcode.runs import storage
from kcode.tasks.code_search.bm25 import Postings
from kcode.tasks.code_search.ranker import own_hubness

FORMAT_VERSION = 2
HEADER = "index.json"
OWN_MODEL = "model"  # Where a version keeps the weights that `--reload-from` gave it.
UNFINISHED = ".unfinished.sqlite"  # The vectors so far of a run that has not published yet.

_UNFINISHED_FILES = UNFINISHED, f"{UNFINISHED}-journal"
_VERSION = re.compile(r"version-[0-9a-f]{12}")
_VERSION_FILE = re.compile(
    r"(vectors|owners|homes|hubs)\.npy|functions\.sqlite|index\.json"
    r"|bm25/((data|indices|indptr)\.csc\.index\.npy|(params|vocab)\.index\.json)"
    rf"|bm25/({'|'.join(Postings._fields)})\.npy"
    r"|model/(config\.json|model\.safetensors|vocab\.\w+\.json)"
)
_FIXED_FILES = {".lock": b"", ".gitignore": b"*\n"}
_MODEL_KEYS = {"name", "revision", "is_inside", "sim_measure", "max_tokens", "fingerprint"}
_TABLES = """
    CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT, language TEXT, digest TEXT, stamp TEXT);
    CREATE TABLE functions (
        id INTEGER PRIMARY KEY, file INTEGER, line INTEGER, name TEXT, code TEXT, words TEXT,
        digest TEXT
    );
"""


class File(NamedTuple):
    path: str
    language: str
    digest: str  # Of its text, or "" if it must always be read anew.
    stamp: str = ""  # Its size, times and inode, or "" if those might hide a change.


class Entry(NamedTuple):
    file: int
    line: int
    name: str
    code: str
    words: str  # For BM25.
    digest: str  # Of what a model reads of it.


@dataclasses.dataclass(frozen=True)
class Header:
    root: str  # What was indexed, relative to the index.
    model: Mapping[str, Any]  # By `_MODEL_KEYS`.
    measure: str
    version: str = ""
    # As in format 1, which has neither.
    ranker: str = "plain"  # The default.
    extractor: int = 1
    format_version: int = FORMAT_VERSION


class Index:
    """An open index. Vectors are mapped and rows are read on demand, so opening is instant.

    Attributes:
        vectors: `[windows, width]`, of unit length under `cos`. A function's are adjacent.
        owners: `[windows]`, the function of each.
        homes: `[functions]`, the file of each.
        hubs: `[windows]`, the `hubness` of each, or None in format 1 and unless under `cos`.
        root: what was indexed.
        home: the folder that the files' paths begin in.
    """

    def __init__(self, folder: Path, header: Header) -> None:
        self.folder, self.header, self.data = folder, header, folder / header.version
        self.root = (folder.resolve() / header.root).resolve()
        self.home = self.root.parent if self.root.is_file() else self.root
        with self._reading():
            self.vectors, self.owners, self.homes = (
                np.asarray(np.load(self.data / f"{name}.npy", mmap_mode="r"))
                for name in ("vectors", "owners", "homes")
            )
            has_hubs = header.format_version > 1 and header.measure == "cos"
            self.hubs = np.load(self.data / "hubs.npy") if has_hubs else None
            # Now, as a writer deletes this version once it has published the next.
            self._postings = (
                Postings.load(self.data / "bm25") if header.format_version > 1 else None
            )
            address = f"{(self.data / 'functions.sqlite').absolute().as_uri()}?immutable=1"
            self._database = sqlite3.connect(address, uri=True)
            (last,) = self._database.execute("SELECT max(id) FROM functions").fetchone()
            windows = {
                len(one) for one in (self.vectors, self.owners, self.hubs) if one is not None
            }
            lasts = {
                self.owners[-1],
                last,
                len(self._postings.lengths) - 1 if self._postings else last,
            }
            if len(windows) > 1 or lasts != {len(self) - 1}:
                raise ValueError("its files have different numbers of rows")

    @classmethod
    def open(cls, folder: Path) -> Self:
        if (header := read_header(folder)) is None:
            raise InputError(
                f"There is no index in {folder}. Make one with `index`, or give --index."
            )
        return cls(folder, header)

    def __len__(self) -> int:
        return len(self.homes)

    def close(self) -> None:
        self._database.close()

    @functools.cached_property
    def files(self) -> list[File]:
        return [File(*row[1:]) for row in self._rows("SELECT * FROM files ORDER BY id")]

    def entries(self) -> list[Entry]:
        return [Entry(*row[1:]) for row in self._rows("SELECT * FROM functions ORDER BY id")]

    def entry(self, number: int) -> Entry:
        return Entry(*self._rows("SELECT * FROM functions WHERE id = ?", number)[0][1:])

    def windows(self, number: int) -> np.ndarray:
        """`[windows, width]` of one function."""
        start, stop = self.owners.searchsorted(np.array([number, number + 1], self.owners.dtype))
        return self.vectors[start:stop]

    def postings(self) -> Postings:
        """Format 1 has another library's, so there they are made anew."""
        if self._postings is None:
            rows = self._rows("SELECT words FROM functions ORDER BY id")
            self._postings = Postings.of(words for (words,) in rows)
        return self._postings

    def _rows(self, query: str, *values: int) -> list[Any]:
        with self._reading():
            return self._database.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, IndexError, sqlite3.Error) as error:
            raise _damaged(self.folder, error) from None


def read_header(folder: Path) -> Header | None:
    if not (folder / HEADER).exists():
        return None
    try:
        content = json.loads((folder / HEADER).read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder} is an index of format {version}, and this kcode reads up to format "
                f"{FORMAT_VERSION}. Upgrade kcode, or give another --index."
            )
        if (header := Header(**content)).measure not in MEASURES:
            raise ValueError(f"its measure is {header.measure!r}")
        if header.ranker not in ("hybrid", "plain"):
            raise ValueError(f"its ranker is {header.ranker!r}")
        if missing := _MODEL_KEYS - header.model.keys():
            raise ValueError(f"its model has no {min(missing)}")
        return header
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, error) from None


@contextlib.contextmanager
def new_version(folder: Path) -> Iterator[Path]:
    """Locks the index, and yields an empty folder that is deleted unless it is published."""
    with storage.reporting(f"write the index {folder}"), contextlib.ExitStack() as stack:
        _refuse_if_foreign(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another process is writing {folder}; wait for it to end.") from None
        if not os.path.lexists(folder / ".gitignore"):
            (folder / ".gitignore").write_bytes(_FIXED_FILES[".gitignore"])
        (version := folder / f"version-{uuid.uuid4().hex[:12]}").mkdir()
        try:
            yield version
        finally:
            if (
                not (folder / HEADER).exists()
                or version.name.encode() not in (folder / HEADER).read_bytes()
            ):
                _discard(version)


def publish(
    version: Path,
    header: Header,
    files: Sequence[File],
    entries: Sequence[Entry],
    vectors: Sequence[np.ndarray],
) -> None:
    """Fills `version` and makes it the index. `vectors` has `[windows, width]` for each entry."""
    owners = np.arange(len(entries), dtype=np.int32).repeat([len(one) for one in vectors])
    _save_joined(version / "vectors.npy", vectors)
    np.save(version / "owners.npy", owners)
    np.save(version / "homes.npy", np.array([entry.file for entry in entries], np.int32))
    if header.measure == "cos":
        np.save(version / "hubs.npy", own_hubness(np.load(version / "vectors.npy", "r"), owners))
    Postings.of(entry.words for entry in entries).save(version / "bm25")
    try:
        with (
            contextlib.closing(sqlite3.connect(version / "functions.sqlite")) as database,
            database,
        ):
            database.executescript(f"PRAGMA journal_mode = OFF; {_TABLES}")
            for table, rows, width in ("files", files, 4), ("functions", entries, 6):
                insert = f"INSERT INTO {table} VALUES (?{', ?' * width})"
                database.executemany(insert, ((i, *row) for i, row in enumerate(rows)))
    except sqlite3.OperationalError as error:  # Such as a full disk.
        raise OSError(str(error)) from error
    header = dataclasses.replace(header, version=version.name, format_version=FORMAT_VERSION)
    (version / HEADER).write_text(json.dumps(dataclasses.asdict(header), indent=2))
    for path in (*version.rglob("*"), version):
        storage.sync(storage.as_path(str(path)))
    os.replace(version / HEADER, version.parent / HEADER)
    storage.sync(storage.as_path(str(version.parent)))
    for old in _versions(version.parent):
        if old != version:
            _discard(old)


def _versions(folder: Path) -> list[Path]:
    named = (path for path in folder.glob("version-*") if _VERSION.fullmatch(path.name))
    return [path for path in named if path.is_dir() and not path.is_symlink()]


def _discard(version: Path) -> None:
    """Deletes a version's own files, and no other."""
    root = epath.Path(version)
    for name in filter(_VERSION_FILE.fullmatch, storage.files(root)):
        if not storage.is_link(root / name):
            storage.delete_file(root / name)
    for inner in (root / "bm25", root / "model", root):
        storage.remove_if_empty(inner)


def _refuse_if_foreign(folder: Path) -> None:
    """An index may have a user's files beside it. Any other folder must hold none."""

    def is_fixed(path: Path) -> bool:
        is_plain = path.name in _FIXED_FILES and path.is_file() and not path.is_symlink()
        return is_plain and _FIXED_FILES[path.name].startswith(path.read_bytes())

    if folder.is_file():
        raise InputError(f"{folder} is a file, and is not an index. Give another --index.")
    header, versions = folder / HEADER, _versions(folder)
    is_index = any((version / "functions.sqlite").exists() for version in versions)
    is_index |= header.is_file() and b'"version": "version-' in header.read_bytes()
    is_ours = is_index or is_fixed(folder / ".gitignore")  # Some filelocks delete `.lock`.
    for path in sorted(folder.glob("*")):
        if path.name == ".lock":
            is_foreign = not is_fixed(path)
        elif path.name in _UNFINISHED_FILES:
            is_foreign = path.is_symlink() or not (is_ours and path.is_file())
        elif is_index:
            is_foreign = path == header and path.is_symlink()
        else:
            is_foreign = not (path in versions or path.name == ".DS_Store" or is_fixed(path))
        if is_foreign:
            raise InputError(
                f"{folder} is not an index, and is not empty: it holds {path.name}. "
                "Give another --index."
            )


def _save_joined(path: Path, parts: Sequence[np.ndarray]) -> None:
    """Writes what `np.save` would of their concatenation, without holding that."""
    shape = sum(map(len, parts)), parts[0].shape[1]
    header = {"descr": parts[0].dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(part.tobytes() for part in parts)


def _damaged(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"The index {folder} is damaged ({error}). Make it anew with `index --rebuild`."
    )
