"""What `--data` stands for as a corpus: which files, and the documents in them."""

import dataclasses
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kcode.data.corpus_settings import CorpusSettings
from kcode.data.hub import data_path
from kcode.data.records import EXTENSIONS, extension, stream_records
from kcode.data.scope import Scope
from kcode.data.source_folders import (
    Skipped,
    files_in,
    has_extension,
    read_source_file,
    without_keys,
)
from kcode.data.splits import split_named, split_of_file
from kcode.data.starter import STARTER
from kcode.errors import InputError


class Document(NamedTuple):
    """A source file, or the text of a record."""

    text: str
    where: str


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Files to read. With a `text_field` they hold records, and otherwise source code."""

    name: str
    files: Sequence[Path]
    text_field: str | None
    skipped: Skipped = dataclasses.field(default_factory=Skipped)  # In finding the files.

    def documents(self, skipped: Skipped) -> Iterator[Document]:
        """Those that are not blank, in order and without keys. The files are streamed."""
        for path in self.files:
            for document in self._documents_of(path, skipped):
                if document.text.strip():
                    yield document
                else:
                    skipped.add("blank", document.where)

    def _documents_of(self, path: Path, skipped: Skipped) -> Iterator[Document]:
        if self.text_field is None:
            if (text := read_source_file(path, skipped)) is not None:
                yield Document(text, str(path))
            return
        for record in stream_records(path, lambda where: skipped.add("blank", where)):
            if path == STARTER:
                tests = "\n".join(record.require("test_list"))
                text = f'"""{record.text("text")}"""\n\n{record.text("code")}\n\n\n{tests}\n'
            else:
                text = record.text(self.text_field, flag="--text-field")
                text = without_keys(text, record.where, skipped)
            yield Document(text, record.where)


def find_corpora(settings: CorpusSettings) -> tuple[Corpus, Corpus | None]:
    """The corpus to train on, and the one to validate on if a flag or file names set it apart."""
    whole = find_corpus(settings.data, settings, "--data")
    named, held_out = named_splits(whole), None
    if named:
        kept = next((split for split in ("validation", "test") if split in named), None)
        held_out = named[kept] if kept and not settings.validation_file else None
        used = {*named["train"].files, *(held_out.files if held_out else ())}
        for path in (path for path in whole.files if path not in used):
            whole.skipped.add("record files not named for training or validation", path)
        whole = dataclasses.replace(whole, files=named["train"].files)
    if settings.validation_file:
        held_out = find_corpus(settings.validation_file, settings, "--validation-file")
    return whole, held_out


def named_splits(corpus: Corpus) -> dict[str, Corpus]:
    """Record files by the split that they or their folders name, if some are left to train on.

    Files that name none are for training, unless others say that they are.
    """
    files: dict[str | None, list[Path]] = {}
    for path in corpus.files if corpus.text_field and corpus.files[1:] else ():
        files.setdefault(split_of_file(path) or split_named(path.parent.name), []).append(path)
    unnamed = files.pop(None, [])
    if not files or not files.setdefault("train", unnamed):
        return {}
    return {
        str(split): Corpus(f"{corpus.name} ({split} files)", paths, corpus.text_field)
        for split, paths in files.items()
    }


def find_corpus(name: str, settings: CorpusSettings, flag: str) -> Corpus:
    """A folder or a glob stands for its source files, or for its record files if it has none."""
    if name.lower() == "starter":
        return Corpus("kcode's starter programs", [STARTER], "code")
    path, skipped = data_path(name), Skipped()
    if name and os.path.isfile(path):
        is_source = has_extension(path, settings.extensions) and not _holds_records(path)
        return Corpus(name, [path], None if is_source else settings.text_field)
    if name and os.path.isdir(path):
        found = list(files_in(path, skipped))
    elif name and (matches := set(map(Path, glob.glob(str(path), recursive=True)))):
        found = _matched_files(path, matches, skipped)
    else:
        raise InputError(
            f"{flag}={name} is not a file or a folder, and as a glob it matches nothing. Give a "
            "folder of source code, or a file of records."
        )
    typed = [file for file in found if has_extension(file, settings.extensions)]
    sources = [file for file in typed if not _holds_records(file)]
    records = list(filter(_holds_records, typed if settings.extensions else found))
    chosen = set(sources or records)
    for file in (file for file in found if file not in chosen):
        is_data = sources and _holds_records(file)
        beside = "record files beside source code (--extensions can choose them)"
        skipped.add(beside if is_data else "of another type", file)
    if not chosen:
        raise InputError(
            f"{flag}={name} holds no source code and no record files. Give another, or name the "
            f"files' type with --extensions.{' Left out:' * bool(skipped.counts)}{skipped}"
        )
    return Corpus(name, sources or records, None if sources else settings.text_field, skipped)


def _holds_records(path: Path) -> bool:
    return extension(path) in EXTENSIONS


def _matched_files(pattern: Path, matches: set[Path], skipped: Skipped) -> list[Path]:
    """As in the folder where the glob begins, but record files that it names are never ignored."""
    base = next(folder for folder in pattern.parents if not glob.has_magic(str(folder)))
    records = {path for path in matches if _holds_records(path) and path.is_file()}
    others = matches - records
    ways = others | {parent for path in others for parent in path.parents}
    walked = files_in(
        base,
        skipped,
        lambda path: path not in records and (path in ways or not others.isdisjoint(path.parents)),
    )
    scope, allowed = Scope(base), []
    for path in sorted(records):
        if reason := scope.data_refusal(path):
            skipped.add(reason, path)
        else:
            allowed.append(path)
    return sorted([*allowed, *walked])
