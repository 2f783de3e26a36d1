"""Embeds functions for an index, and keeps the vectors so far in case that is interrupted."""

import contextlib
import itertools
import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from kcode.console import progress_bar
from kcode.data.functions.function import Function
from kcode.errors import InputError
from kcode.models.embedder import Embedder
from kcode.tasks.code_search.changes import vectors_by_function
from kcode.tasks.code_search.scoring import warn_if_collapsed

logger = logging.getLogger(__name__)

_FUNCTIONS_AT_ONCE = 512  # On a CPU. An accelerator's large calls would be mostly padding.
_SAVE_SECONDS = 30.0


def embedded(
    model: Embedder, functions: Mapping[str, Function], store: Path, model_key: str
) -> dict[str, np.ndarray]:
    """Each function's `[windows, width]` vectors, by its digest. A quick run writes no `store`."""
    found = {}
    if store.exists():
        with _opened(store) as database:
            rows = database.execute("SELECT digest, data FROM vectors WHERE model = ?", [model_key])
            for digest, data in rows:
                if digest in functions:
                    found[digest] = np.frombuffer(data, np.float32).reshape(-1, model.width)
    if found:
        logger.info("An interrupted run has embedded %s of them.", f"{len(found):,}")
    digests = [digest for digest in functions if digest not in found]
    windows = model.windows([functions[digest] for digest in digests])
    count = _FUNCTIONS_AT_ONCE * (1 if jax.default_backend() == "cpu" else 16)
    saved, saved_at = len(found), time.monotonic()
    with progress_bar("embedding", sum(map(len, windows))) as advance:
        for start in range(0, len(digests), count):
            if start and time.monotonic() - saved_at >= _SAVE_SECONDS:
                _save(store, model_key, itertools.islice(found.items(), saved, None))
                saved, saved_at = len(found), time.monotonic()
            part = slice(start, start + count)
            vectors = vectors_by_function(model, windows[part], advance)
            if not start and len({functions[digest].code for digest in digests[part]}) >= 5:
                warn_if_collapsed(np.concatenate(vectors), "code")
            found |= zip(digests[part], vectors, strict=True)
    return found


def forget(store: Path, model_key: str) -> None:
    """Once a model's vectors are in the index. Those of an interrupted `--rebuild` stay."""
    if store.exists():
        with _opened(store) as database:
            others = database.execute("SELECT 1 FROM vectors WHERE model != ? LIMIT 1", [model_key])
            if others.fetchall():
                database.execute("DELETE FROM vectors WHERE model = ?", [model_key])
                return
        store.unlink()


def _save(store: Path, model_key: str, vectors: Iterable[tuple[str, np.ndarray]]) -> None:
    rows = ((model_key, digest, one.tobytes()) for digest, one in vectors)
    with _opened(store) as database:
        database.executemany("INSERT INTO vectors VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def _opened(store: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, so that a kill leaves only whole rows."""
    try:
        with contextlib.closing(sqlite3.connect(store)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (model, digest, data)")
            yield database
    except sqlite3.OperationalError as error:  # Such as a full disk.
        raise OSError(str(error)) from error
    except (sqlite3.DatabaseError, ValueError) as error:
        raise InputError(f"{store} is damaged ({error}). Delete it, and index again.") from None
