"""Reads source files from folders, archives and record files, each with the headers it names.

An archive is read in memory, so nothing is ever written where its names say.
"""

import functools
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from kcode.data.archives import members
from kcode.data.git_ignores import Patterns, is_ignored, parsed
from kcode.data.hub import data_path
from kcode.data.records import EXTENSIONS, extension, read_records
from kcode.data.scope import HIDDEN, IGNORED, Scope
from kcode.data.source_folders import Skipped, files_in, without_keys
from kcode.errors import InputError
from kcode.execution.opencl.toolchain import Source

STARTER = Path(__file__).with_name("starter")
OPENCL = (".cl", ".ocl", ".opencl")
HOSTS = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")  # They may hold kernels, as text or in strings.
FIELDS = ("contents", "content", "code", "source", "text")  # Where a record has its file.
MOST_FILE_BYTES, MOST_ARCHIVE_BYTES = 4_000_000, 1_000_000_000

_HEADERS = (".clh", ".inc", ".inl")
_LINES = (".jsonl", ".ndjson")
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_INCLUDE = re.compile(r'#\s*include\s*["<]([^">\n]+)[">]')
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Read = Callable[[str], str | None]  # A file's text by its path in the corpus, if it is there.


def read_sources(name: str, skipped: Skipped) -> Iterator[Source]:
    """Of `starter`, a file, or a folder, whose archives and record files are opened too."""
    path = STARTER if name.lower() == "starter" else data_path(name)
    if not name or not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{name} is not a file or a folder. Give one, or starter.")
    root = path if path.is_dir() else path.resolve().parent
    scope = Scope(root)

    @functools.lru_cache(256)
    def read(name: str) -> str | None:
        if not os.path.isfile(file := root / name):
            return None
        if file != path.resolve() and (reason := scope.full_refusal(file)):
            skipped.add(reason, file)
            return None
        return _from_file(file, skipped)

    files = list(files_in(path, skipped)) if path.is_dir() else [path]
    # Beside kernels, a table or a .json file is more likely their input or a project's settings.
    record_kinds = _LINES if any(map(_holds_kernels, files)) else EXTENSIONS
    for file in files:
        inside = (file if path.is_dir() else file.resolve()).relative_to(root).as_posix()
        if not _inside(inside) or '"' in inside:
            skipped.add("names that a compiler cannot take", ascii(inside))
        elif _ARCHIVE.search(file.name):
            yield from _among(_from_archive(file, skipped))
        elif extension(file) in record_kinds:
            yield from _among(_from_records(file, skipped))
        elif not path.is_dir() or file.suffix.lower() in OPENCL + HOSTS:
            if (text := read(inside)) is not None:
                yield with_headers(inside, text, read)
        elif file.suffix.lower() not in _HEADERS:
            skipped.add("files of other kinds", file)


def with_headers(path: str, text: str, read: Read) -> Source:
    """A header is looked for beside the file that names it, and at the top of the corpus."""
    headers, waiting = dict[str, str](), [(path, text)]
    for including, content in waiting:
        for name in _INCLUDE.findall(content):
            for base in posixpath.dirname(including), "":
                place = _inside(posixpath.join(base, name))
                if place and place != path and place not in headers:  # noqa: SIM102
                    if (found := read(place)) is not None:
                        headers[place] = found
                        waiting.append((place, found))
    return Source(text, path, headers)


def _holds_kernels(file: Path) -> bool:
    return extension(file) in OPENCL + HOSTS + _LINES or bool(_ARCHIVE.search(file.name))


def _among(files: list[tuple[str, str]]) -> Iterator[Source]:
    texts = dict(files)
    for path, text in files:
        if not path.lower().endswith(_HEADERS):
            yield with_headers(path, text, texts.get)


def _from_file(path: Path, skipped: Skipped) -> str | None:
    try:
        with path.open("rb") as file:
            return _text(file.read(MOST_FILE_BYTES + 1), path, skipped)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _from_archive(path: Path, skipped: Skipped) -> list[tuple[str, str]]:
    files, total, rules = [], 0, dict[PurePath, Patterns]()
    try:
        for name, size, read in members(path):
            if (total := total + size) > MOST_ARCHIVE_BYTES:
                raise InputError(f"{path} holds over 1 GB. Unpack it, and give the folder.")
            if not (place := _inside(name)):
                skipped.add("names that lead outside the archive", name)
            elif read is None:
                skipped.add("links in an archive", name)
            elif posixpath.basename(place) == ".gitignore":
                patterns = read(MOST_FILE_BYTES).decode("utf-8-sig", errors="surrogateescape")
                base = PurePath(place).parent
                rules[base] = parsed(patterns, base, name)
                skipped.add(HIDDEN, name)
            elif "/." in f"/{place}":
                skipped.add(HIDDEN, name)
            elif not place.lower().endswith(OPENCL + HOSTS + _HEADERS):
                skipped.add("files of other kinds", name)
            elif (text := _text(read(MOST_FILE_BYTES + 1), name, skipped)) is not None:
                files.append((place, text))
    except InputError:
        raise
    except (*_DAMAGE, EOFError, OSError, RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(":") or "it ends early"
        raise InputError(f"{path} cannot be unpacked ({reason}). Copy it again.") from None
    ignored = {place for place, _ in files if rules and _is_ignored(place, rules)}
    for place in sorted(ignored):
        skipped.add(IGNORED, place)
    return sorted(file for file in files if file[0] not in ignored)


def _is_ignored(place: str, rules: dict[PurePath, Patterns]) -> bool:
    """By the `.gitignore` files that were packed with it."""
    path, above = PurePath(place), list[Patterns]()
    for step in (*reversed(path.parents[:-1]), path):
        above += [rules[step.parent]] if step.parent in rules else []
        if is_ignored(step, step != path, above):
            return True
    return False


def _from_records(path: Path, skipped: Skipped) -> list[tuple[str, str]]:
    files = []
    for number, record in enumerate(read_records(path), 1):
        given = [str(part).strip("/") for part in (record.get("repo"), record.get("path")) if part]
        name = _inside("/".join(given)) if record.get("path") else None
        name = (name or f"{path.name}/{number}") + ".cl" * (not name or "." not in name[-8:])
        if (text := _text(record.text(*FIELDS).encode(), record.where, skipped)) is not None:
            files.append((name, text))
    return files


def _inside(name: str) -> str | None:
    """The plain form of a relative path, or None if it leaves its folder."""
    plain = posixpath.normpath(name.replace("\\", "/"))
    is_outside = plain.startswith("/") or plain.split("/")[0] in (".", "..")
    return None if is_outside or not plain.isprintable() else plain


def _text(content: bytes, where: object, skipped: Skipped) -> str | None:
    """Other encodings show only in comments, so their bytes are replaced and not refused."""
    if len(content) > MOST_FILE_BYTES or b"\0" in content:
        skipped.add("binary or UTF-16" if b"\0" in content else "over 4 MB", where)
        return None
    text = re.sub("\r\n?", "\n", content.decode("utf-8-sig", errors="replace"))
    is_bundled = isinstance(where, Path) and where.parent == STARTER
    return text if is_bundled else without_keys(text, where, skipped)
