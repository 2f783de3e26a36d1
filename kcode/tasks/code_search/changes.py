"""How the files differ from their index, so that a query searches them as they are now.

Nothing is written: an index may be read-only, or open in another process.
"""

import functools
import hashlib
import itertools
import logging
import os
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kcode.console import progress_bar
from kcode.data.functions.extractor import searchable_in, source_paths
from kcode.data.functions.function import Function
from kcode.data.functions.languages import Language
from kcode.data.packed_texts import Encoded
from kcode.data.source_folders import MAX_FILE_BYTES, Skipped, read_source_file
from kcode.tasks.code_search.bm25 import words_of
from kcode.tasks.code_search.compat import RAW_CODE
from kcode.tasks.code_search.index_files import Entry, File, Index
from kcode.tasks.code_search.ranker import unit

if TYPE_CHECKING:
    from kcode.tasks.code_search.loading import Searcher

logger = logging.getLogger(__name__)

_COARSEST_CLOCK = 2  # Seconds within which a file system may give two writes the same time.
_MANY_FUNCTIONS = 4  # So many take the default encoder about a second.
# A model's vectors of the functions that its index lacks, by digest, for the next query.
_embedded: "weakref.WeakKeyDictionary[Searcher, dict[str, np.ndarray]]" = (
    weakref.WeakKeyDictionary()
)


class Changes(NamedTuple):
    """What to hide of an index, and what to search beside it."""

    stale: list[int]  # The index's files that have changed or gone.
    files: list[File]  # Those that have changed or are new.
    entries: list[Entry]  # Their functions. An entry's `file` is a place in `files`.
    vectors: list[np.ndarray]  # `[windows, width]` for each entry.


def changes_since(index: Index, model: "Searcher") -> Changes:
    changes, root = Changes([], [], [], []), index.root
    if [file.path for file in index.files] == [RAW_CODE]:  # A data set, which nobody edits.
        return changes
    # An index that was moved alone may point at any folder, which must not be taken for its own.
    if not any(os.path.exists(index.home / file.path) for file in index.files):
        logger.warning("None of the indexed files is in %s, so hits are as they were then.", root)
        return changes
    numbers = {file.path: number for number, file in enumerate(index.files)}
    functions: dict[str, Function] = {}
    for name, path, language in source_paths(root, Skipped()):
        if name in numbers and _is_same(index.files[numbers[name]], path):
            del numbers[name]
        elif (text := read_source_file(path, Skipped())) is not None:
            file, found = _parsed(name, text, language)
            functions |= {entry.digest: function for entry, function in found}
            changes.entries.extend(entry._replace(file=len(changes.files)) for entry, _ in found)
            changes.files.append(file)
    changes.stale.extend(numbers.values())
    stale = np.flatnonzero(np.isin(index.homes, changes.stale)).tolist() if functions else []
    known = {index.entry(n).digest: index.windows(n) for n in stale}
    known |= _vectors(model, {key: one for key, one in functions.items() if key not in known})
    changes.vectors.extend(known[entry.digest] for entry in changes.entries)
    return changes


def stamp_of(path: Path, read_after: float) -> str:
    """Differs after any write. It is "" if one might have gone unseen since `read_after`."""
    try:
        status = path.stat()
    except OSError:
        return ""
    if max(status.st_mtime, status.st_ctime) > read_after - _COARSEST_CLOCK:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def entry_of(function: Function) -> Entry:
    digest = digest_of(repr((function.code, function.features)))
    return Entry(0, function.line, function.name, function.code, words_of(function.code), digest)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def vectors_by_function(
    model: "Searcher", windows: Sequence[Sequence[Encoded]], advance: Callable[[], None]
) -> list[np.ndarray]:
    """`[windows, width]` for each function, as an index holds them."""
    vectors = model.vectors([*itertools.chain(*windows)], is_code=True, advance=advance)
    vectors = unit(vectors) if model.measure == "cos" else vectors
    return np.split(vectors, np.cumsum([len(pieces) for pieces in windows])[:-1])


def _is_same(file: File, path: Path) -> bool:
    """A file that was only touched or copied has another stamp, and the same text.

    That is compared unmasked, to spare a query the loading of the rules for keys.
    """
    if file.stamp and file.stamp == stamp_of(path, time.time()):
        return True
    try:
        with path.open(encoding="utf-8-sig") as stream:
            return digest_of(stream.read(MAX_FILE_BYTES + 1)) == file.digest
    except (OSError, UnicodeDecodeError):
        return False


@functools.lru_cache(maxsize=256)
def _parsed(name: str, text: str, language: Language) -> tuple[File, list[tuple[Entry, Function]]]:
    functions = searchable_in(text, language, name)
    return File(name, language.name, ""), [(entry_of(one), one) for one in functions]


def _vectors(model: "Searcher", functions: dict[str, Function]) -> dict[str, np.ndarray]:
    earlier = _embedded.get(model, {})
    found = {digest: earlier[digest] for digest in functions if digest in earlier}
    if unknown := [digest for digest in functions if digest not in found]:
        if len(unknown) > _MANY_FUNCTIONS:
            logger.info(
                "Embedding %s functions that the index lacks. Run `index` to keep them.",
                f"{len(unknown):,}",
            )
        windows = model.windows([functions[digest] for digest in unknown])
        with progress_bar("embedding", sum(map(len, windows))) as advance:
            found |= zip(unknown, vectors_by_function(model, windows, advance), strict=True)
    _embedded[model] = found
    return found
