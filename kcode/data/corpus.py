"""What `--data` stands for as a corpus: which files, and the documents in them."""

import dataclasses
import glob
import os
from collections.abc import Callable, Iterator, Sequence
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
    is_notebook,
    read_notebook,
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


class Edit(NamedTuple):
    """What is done to each document as it is read."""

    apply: Callable[[str], str]
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Files to read. With a `text_field` they hold records, and otherwise source code.

    Attributes:
        root: the folder from which a model is told a source file's path.
    """

    name: str
    files: Sequence[Path]
    text_field: str | None
    skipped: Skipped = dataclasses.field(default_factory=Skipped)  # In finding the files.
    root: Path | None = None
    reads_notebooks: bool = False
    edit: Edit | None = None

    def path_of(self, where: str) -> str:
        """Of a source file. A name that is not UTF-8 loses those bytes, and none has a line end."""
        path = Path(os.path.relpath(where, self.root)).as_posix()
        return "".join(filter(str.isprintable, path))

    def documents(self, skipped: Skipped) -> Iterator[Document]:
        """Those that are not blank, in order and without keys. The files are streamed."""
        for path in self.files:
            for text, where in self._documents_of(path, skipped):
                if (text := self.edit.apply(text) if self.edit else text).strip():
                    yield Document(text, where)
                else:
                    skipped.add("blank", where)

    def _documents_of(self, path: Path, skipped: Skipped) -> Iterator[Document]:
        if self.text_field is None:
            read = read_notebook if self.reads_notebooks and is_notebook(path) else read_source_file
            if (text := read(path, skipped)) is not None:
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
    path, skipped, notebooks = data_path(name), Skipped(), settings.notebooks
    if name and os.path.isfile(path):
        is_source = has_extension(path, settings.extensions) and not _holds_records(path)
        field = None if is_source or (notebooks and is_notebook(path)) else settings.text_field
        return Corpus(name, [path], field, skipped, path.parent, notebooks)
    if name and os.path.isdir(path):
        root, found = path, list(files_in(path, skipped))
    elif name and (matches := set(map(Path, glob.glob(str(path), recursive=True)))):
        root = next(folder for folder in path.parents if not glob.has_magic(str(folder)))
        found = _matched_files(root, matches, skipped)
    else:
        raise InputError(
            f"{flag}={name} is not a file or a folder, and as a glob it matches nothing. Give a "
            "folder of source code, or a file of records."
        )
    typed = [file for file in found if has_extension(file, settings.extensions)]
    sources = [file for file in typed if not _holds_records(file)]
    records = list(filter(_holds_records, typed if settings.extensions else found))
    has_notebooks = notebooks and not settings.extensions and any(map(is_notebook, found))
    # A notebook may show how to read a data set, and a table may be a notebook's data.
    if has_notebooks and (sources or not any(_has_field(f, settings.text_field) for f in records)):
        sources = [file for file in found if is_notebook(file) or has_extension(file, ())]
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
    field = None if sources else settings.text_field
    return Corpus(name, sources or records, field, skipped, root, notebooks)


def _has_field(path: Path, field: str) -> bool:
    try:
        first = next(stream_records(path, lambda where: None), None)
    except InputError:
        return False
    return bool(first and first.find(field))


def _holds_records(path: Path) -> bool:
    return extension(path) in EXTENSIONS


def _matched_files(base: Path, matches: set[Path], skipped: Skipped) -> list[Path]:
    """As in the folder where the glob begins, but record files that it names are never ignored."""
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
