"""Tokenises a corpus once, into one file that is then memory-mapped.

The file holds the ids of every document end to end, a row of `_INDEX` for each, a JSON footer, and
the footer's length in 8 bytes. It gets its name only when it is whole.
"""

import copy
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from kcode.data.corpus import Corpus
from kcode.data.keys import rules_version
from kcode.data.related_files import imported_names
from kcode.data.source_folders import Skipped
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError, KcodeError
from kcode.machine.cache import default_cache_dir

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_INDEX = np.dtype([("tokens", "<i8"), ("bytes", "<i8"), ("digest", "S16")])
_BATCH_CHARACTERS = 1_000_000  # What the cores share between them at a time.
_REPORT_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class TokenizedCorpus:
    """`ids` is `[tokens]`, and `index` has each document's `tokens`, `bytes` and `digest`.

    Where the documents are source files, each has its path and its `imported_names` too.
    """

    ids: np.ndarray
    index: np.ndarray
    skipped: Skipped
    paths: Sequence[str] = ()
    imports: Sequence[Sequence[str]] = ()

    def document(self, number: int) -> np.ndarray:
        return self.ids[self._ends[number] - self.index["tokens"][number] : self._ends[number]]

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.index["tokens"])


def tokenized(
    corpus: Corpus, tokenizer: Tokenizer, end_id: int, cache_dir: Path | None, anew: bool = False
) -> TokenizedCorpus:
    """Each distinct document, with `end_id` after it. Only a change redoes the work."""
    recipe = [corpus.text_field, tokenizer.fingerprint(), tokenizer.prefix_ids, end_id]
    recipe += [corpus.edit.fingerprint] if corpus.edit else []
    key = _digest([FORMAT_VERSION, os.path.abspath(corpus.name), *recipe])
    path = (cache_dir or default_cache_dir()) / "corpora" / f"{key}.tokens"
    try:
        state = _digest([rules_version(), corpus.reads_notebooks, *map(_state, corpus.files)])
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if anew or (found := _open(path, state)) is None:
                _write(path, state, corpus, tokenizer, end_id)
                found = _open(path, state)
    except OSError as error:
        raise KcodeError(
            f"{corpus.name} cannot be tokenised into {path.parent}: {error}. Make room, or pick "
            "another folder with --cache-dir."
        ) from None
    assert found is not None
    skipped = copy.deepcopy(corpus.skipped)
    skipped.counts |= found.skipped.counts
    skipped.firsts |= found.skipped.firsts
    return dataclasses.replace(found, skipped=skipped)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _state(file: Path) -> list[Any]:
    status = file.stat()
    return [os.path.abspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _open(path: Path, state: str) -> TokenizedCorpus | None:
    """None if there is no such file, or it is damaged or was made from other data."""
    if not path.exists():
        return None
    try:
        content = np.memmap(path, np.uint8, "r")
        end = len(content) - 8 - int.from_bytes(content[-8:].tobytes(), "little")
        footer = json.loads(content[end:-8].tobytes() if 0 < end < len(content) else b"")
        middle = footer["tokens"] * np.dtype(footer["dtype"]).itemsize
        ids, index = content[:middle].view(footer["dtype"]), content[middle:end].view(_INDEX)
        if index["tokens"].sum() != len(ids):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        logger.warning("The cache %s is damaged, and is made again.", path)
        return None
    if footer["state"] != state:
        return None
    skipped = Skipped(**footer["skipped"])
    return TokenizedCorpus(ids, index, skipped, footer["paths"], footer["imports"])


def _write(path: Path, state: str, corpus: Corpus, tokenizer: Tokenizer, end_id: int) -> None:
    logger.info("Tokenising %s.", corpus.name)
    partial, skipped = path.with_suffix(".partial"), Skipped()
    dtype = "<u2" if max(tokenizer.vocab_size - 1, end_id) < 2**16 else "<u4"
    try:
        with partial.open("wb") as file:
            files: list[tuple[str, list[str]]] = []
            batches = _batches(corpus, tokenizer, skipped, files)
            index = _write_ids(file, batches, tokenizer, end_id, dtype)
            if not len(index):
                left_out = f"{corpus.skipped}{skipped}"
                raise InputError(
                    f"{corpus.name} holds no text to learn from; give another."
                    + f" Left out:{left_out}" * bool(left_out)
                )
            footer = {"format_version": FORMAT_VERSION, "state": state, "dtype": dtype}
            footer |= {"tokens": int(index["tokens"].sum()), "skipped": vars(skipped)}
            footer |= {"paths": [one[0] for one in files], "imports": [one[1] for one in files]}
            text = json.dumps(footer).encode()
            file.write(index.tobytes() + text + len(text).to_bytes(8, "little"))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_ids(
    file: BinaryIO,
    batches: Iterator[dict[bytes, str]],
    tokenizer: Tokenizer,
    end_id: int,
    dtype: str,
) -> np.ndarray:
    """Returns the index of what it wrote."""
    parts, done, reported = [np.empty(0, _INDEX)], 0, time.monotonic()
    for batch in batches:
        encoded = tokenizer.encode_batch(batch.values())
        documents = [[*tokenizer.prefix_ids, *ids, end_id] for ids in encoded]
        file.write(np.fromiter(itertools.chain.from_iterable(documents), dtype).tobytes())
        sizes = [len(text.encode()) for text in batch.values()]
        parts.append(np.array(list(zip(map(len, documents), sizes, batch, strict=True)), _INDEX))
        done += sum(sizes)
        if time.monotonic() - reported > _REPORT_SECONDS:
            logger.info("Tokenised %s MB.", f"{done // 10**6:,}")
            reported = time.monotonic()
    return np.concatenate(parts)


def _batches(
    corpus: Corpus, tokenizer: Tokenizer, skipped: Skipped, files: list[tuple[str, list[str]]]
) -> Iterator[dict[bytes, str]]:
    """Texts by their digests, without repeats. Notes each source file's path and imports."""
    seen: set[bytes] = set()
    batch: dict[bytes, str] = {}
    size = 0
    for text, where in corpus.documents(skipped):
        if (digest := hashlib.sha256(text.encode()).digest()[:16]) in seen:
            skipped.add("exact duplicates", where)
        elif not tokenizer.can_encode(text):
            skipped.add("with a character that the tokenizer lacks", where)
        else:
            seen.add(digest)
            batch[digest], size = text, size + len(text)
            if corpus.text_field is None:
                files.append((corpus.path_of(where), imported_names(text)))
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch
