"""The recipe's SQLite files. `docs/kernel-stores.md` gives their tables."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from kcode.errors import InputError, KcodeError

FORMAT_VERSION = 1

_APPLICATION = int.from_bytes(b"kcod")
_COMMON = "id INTEGER PRIMARY KEY, date TEXT DEFAULT CURRENT_TIMESTAMP"

sqlite3.register_converter("JSON", json.loads)


class Store:
    """One file, open for the length of a `with` block.

    Args:
        path: where it is, or is to be made.
        tables: each one's columns in SQL, besides `id` and `date`. A column of type `JSON TEXT`
            takes and gives lists and dictionaries.
    """

    def __init__(self, path: Path, tables: Mapping[str, str]) -> None:
        self.path, self._tables = path, tables

    def __enter__(self) -> Self:
        if self.path.is_symlink():
            raise InputError(
                f"{self.path} is a link, and kcode does not write through one. Put a copy of the "
                "file in its place."
            )
        with self._reporting(), contextlib.ExitStack() as on_failure:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, 60, sqlite3.PARSE_DECLTYPES, None)
            on_failure.callback(self._database.close)
            self._database.row_factory = sqlite3.Row
            owner, version, changes = (
                self.rows(f"PRAGMA {name}")[0][0]
                for name in ("application_id", "user_version", "schema_version")
            )
            if changes and owner != _APPLICATION:
                raise InputError(
                    f"{self.path} is not kcode's. Move it, or use another --output-dir."
                )
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format {version}, and this kcode reads up to format "
                    f"{FORMAT_VERSION}. Upgrade kcode, or use another --output-dir."
                )
            with self.transaction() if not changes else contextlib.nullcontext():
                for name, columns in self._tables.items():
                    self.rows(f"CREATE TABLE IF NOT EXISTS {name} ({_COMMON}, {columns})")
                if not changes:
                    self.rows(f"PRAGMA application_id = {_APPLICATION}")
                    self.rows(f"PRAGMA user_version = {FORMAT_VERSION}")
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written inside is kept, or none of it."""
        self.rows("BEGIN IMMEDIATE")
        with self._reporting(), self._database:
            yield

    def add(self, table: str, **row: object) -> None:
        """Does nothing if the row repeats one in the columns that are `UNIQUE`."""
        names, places = ", ".join(row), ", ".join("?" * len(row))
        self.rows(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({places})", *row.values())

    def rows(self, statement: str, *values: object) -> list[Any]:
        """Runs SQL. A row's fields are read by name or by place."""
        stored = [json.dumps(v) if isinstance(v, list | tuple | dict) else v for v in values]
        with self._reporting():
            return self._database.execute(statement, stored).fetchall()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise KcodeError(
                f"Cannot use {self.path}: {error}. Mend that, and run again."
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is damaged ({error}). Move it away.") from None


def digest(value: object) -> str:
    """The SHA-256 of a text, or of anything else as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def local_folder(name: str) -> Path:
    if "://" in name:
        raise InputError(f"{name} cannot hold SQLite files; give a local folder as --output-dir.")
    return Path(name).expanduser()
