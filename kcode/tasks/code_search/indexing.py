"""`index`: embed a folder's functions, or those that have changed since the last time."""

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kcode.config.command import Call, Result
from kcode.data.functions.extractor import searchable_in, source_files
from kcode.data.functions.function import EXTRACTOR_VERSION, Function
from kcode.data.functions.languages import NAMES
from kcode.data.source_folders import Skipped, file_named
from kcode.data.vocabularies import read_vocabularies
from kcode.errors import InputError
from kcode.models.sources import Source
from kcode.tasks.code_search import compat, loading
from kcode.tasks.code_search.changes import digest_of, entry_of, stamp_of
from kcode.tasks.code_search.index_files import (
    OWN_MODEL,
    UNFINISHED,
    Entry,
    File,
    Header,
    Index,
    new_version,
    publish,
    read_header,
)
from kcode.tasks.code_search.presets import untuned_encoder
from kcode.tasks.code_search.ranker import default_ranker
from kcode.tasks.code_search.settings import EmbedderSettings, IndexSettings
from kcode.tasks.code_search.unfinished import embedded, forget
from kcode.training.devices.mesh import using_devices

logger = logging.getLogger(__name__)


def index(call: Call) -> Result:
    settings = IndexSettings.from_flat(call.given)
    folder, root = (Path(p).expanduser() for p in (settings.choice.index, settings.source.path))
    if not root.exists():
        raise InputError(f"{root} is not a file or a folder. Give the source code to index.")
    with (
        using_devices(settings.devices, settings.common.cache_path),
        new_version(folder) as version,
        contextlib.ExitStack() as stack,
    ):
        old = None
        if not settings.source.rebuild and (header := read_header(folder)):
            old = stack.enter_context(contextlib.closing(Index(folder, header)))
        place = os.path.relpath(root.resolve(), folder.resolve())
        if old and old.header.root != place and os.path.exists(folder / old.header.root):
            raise InputError(
                f"{folder} is an index of {(folder / old.header.root).resolve()}. Give another "
                "--index, or --rebuild to replace it."
            )
        source, chosen, record = _model(settings, root, version, old)

        skipped, known = Skipped(), _known(old)
        files, entries, unknown = _scan(root, old, known, skipped)
        left_out = f" Left out:{skipped}" * bool(skipped.counts)
        if not entries:
            raise InputError(f"{root} holds no function in {', '.join(NAMES)}.{left_out}")
        is_raw = files[0].path == compat.RAW_CODE
        pieces = sum(not (entry.name or is_raw) for entry in entries)
        found = f"{len(entries) - pieces:,} functions"
        found += f" and {pieces:,} pieces that do not parse" * bool(pieces)
        logger.info("Found %s in %s files.%s", found, f"{len(files):,}", left_out)
        measure = old.header.measure if old else ""
        store, key = folder / UNFINISHED, f"{record['fingerprint']} {source.reading}"
        if unknown:
            model = loading.load_embedder(source, chosen)
            measure = model.measure
            known |= embedded(model, unknown, store, key)
        windows = [known[entry.digest] for entry in entries]
        ranker = default_ranker(loading.is_joint(source), measure)
        header = Header(place, record, measure, ranker=ranker, extractor=EXTRACTOR_VERSION)
        publish(version, header, files, entries, windows)
        forget(store, key)
    results = {"index": str(folder), "model": record["name"], "functions": len(entries) - pieces}
    results |= {
        "unparsed": pieces,
        "files": len(files),
        "embedded": len(unknown),
        "skipped": skipped.counts,
    }
    text = f"{folder} has {found} of {len(files):,} files"
    return Result(results, f"{text}; {len(unknown):,} were embedded now, by {record['name']}.")


def _model(
    settings: IndexSettings, root: Path, version: Path, old: Index | None
) -> tuple[Source, EmbedderSettings, dict[str, Any]]:
    """What to embed with, and what the index records of it. By default, what `old` did."""
    chosen, cache = settings.model, settings.common.cache_path
    if old and chosen == EmbedderSettings():
        if old.header.model["is_inside"]:
            shutil.copytree(old.data / OWN_MODEL, version / OWN_MODEL)
        return *loading.model_of(old, None, cache), dict(old.header.model)
    if path := compat.reload_path(chosen):
        vocabularies = read_vocabularies(Path(settings.source.vocabularies or root).expanduser())
        (version / OWN_MODEL).mkdir()
        compat.reloaded(path, vocabularies, chosen).export_to(version / OWN_MODEL)
        chosen = dataclasses.replace(chosen, model=str(version / OWN_MODEL), reload_from=None)
    name = chosen.model
    if old and not name:
        is_inside = old.header.model["is_inside"]
        name = str(old.data / OWN_MODEL) if is_inside else old.header.model["name"]
    name = name or untuned_encoder(settings.common.preset)
    source = loading.find_model(name, chosen.revision, cache)
    source = source.as_read_by(old.header.model if old else None)
    record = {
        "name": source.name if source.commit else os.path.abspath(path or str(source.folder)),
        "revision": source.commit,
        "reading": source.reading,
        "is_inside": bool(path),
        "sim_measure": chosen.sim_measure,
        "max_tokens": chosen.max_tokens,
        "fingerprint": loading.fingerprint(source, chosen),
    }
    if old and old.header.model["fingerprint"] != record["fingerprint"]:
        raise loading.other_model(old, source)
    return source, chosen, record


def _known(old: Index | None) -> dict[str, np.ndarray]:
    """Each function's `[windows, width]` vectors, by its digest."""
    if old is None:
        return {}
    bounds = old.owners.searchsorted(np.arange(len(old) + 1))
    return {e.digest: old.vectors[bounds[i] : bounds[i + 1]] for i, e in enumerate(old.entries())}


def _scan(
    root: Path, old: Index | None, known: Mapping[str, np.ndarray], skipped: Skipped
) -> tuple[list[File], list[Entry], dict[str, Function]]:
    """The new index's rows, and the functions that have no vectors yet. Only new text is parsed."""
    old = old if old and old.header.extractor == EXTRACTOR_VERSION else None
    groups: list[tuple[File, list[Entry]]] = [
        (file._replace(stamp=""), []) for file in (old.files if old else ())
    ]
    for entry in old.entries() if old else ():
        groups[entry.file][1].append(entry)
    unchanged, began = dict(groups), time.time()
    files: list[File] = []
    entries, unknown = [], {}
    for file, extract in _files(root, skipped):
        if file.digest and file in unchanged:
            found = unchanged[file]
        else:
            found = []
            for function in extract():
                found.append(entry := entry_of(function))
                if entry.digest not in known:
                    unknown[entry.digest] = function
        entries += [entry._replace(file=len(files)) for entry in found]
        path = root / file.path if root.is_dir() else root
        files.append(file._replace(stamp=stamp_of(path, began)))
    return files, entries, unknown


def _files(root: Path, skipped: Skipped) -> Iterator[tuple[File, Callable[[], list[Function]]]]:
    """Each file, and what extracts its functions."""
    if file_named(root, compat.RAW_CODE):
        yield File(compat.RAW_CODE, "java", ""), lambda: compat.functions_to_index(root, skipped)
        return
    for path, text, language in source_files(root, skipped):
        yield (
            File(path, language.name, digest_of(text)),
            functools.partial(searchable_in, text, language, path),
        )
