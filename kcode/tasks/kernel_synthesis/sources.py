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
from pathlib import Path

from kcode.data.records import EXTENSIONS, extension, read_records
from kcode.data.source_folders import Skipped, files_in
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
    path = STARTER if name.lower() == "starter" else Path(os.path.expanduser(name))
    if not name or not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{name} is not a file or a folder. Give one, or starter.")
    root = path if path.is_dir() else path.resolve().parent
    read = functools.lru_cache(256)(functools.partial(_from_folder, root, skipped))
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


def _from_folder(root: Path, skipped: Skipped, name: str) -> str | None:
    if not os.path.isfile(path := root / name):
        return None
    if not path.resolve().is_relative_to(root.resolve()):
        skipped.add("links that lead outside the folder", path)
        return None
    try:
        with path.open("rb") as file:
            return _text(file.read(MOST_FILE_BYTES + 1), path, skipped)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _from_archive(path: Path, skipped: Skipped) -> list[tuple[str, str]]:
    files, total = [], 0
    try:
        for name, size, read in _members(path):
            if (total := total + size) > MOST_ARCHIVE_BYTES:
                raise InputError(f"{path} holds over 1 GB. Unpack it, and give the folder.")
            if not (place := _inside(name)):
                skipped.add("names that lead outside the archive", name)
            elif read is None:
                skipped.add("links in an archive", name)
            elif posixpath.basename(place).startswith("."):
                skipped.add("hidden", name)
            elif not place.lower().endswith(OPENCL + HOSTS + _HEADERS):
                skipped.add("files of other kinds", name)
            elif (text := _text(read(MOST_FILE_BYTES + 1), name, skipped)) is not None:
                files.append((place, text))
    except InputError:
        raise
    except (*_DAMAGE, EOFError, OSError, RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(":") or "it ends early"
        raise InputError(f"{path} cannot be unpacked ({reason}). Copy it again.") from None
    return sorted(files)


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[int], bytes] | None]]:
    """Each one's name, size and reader. A link has no reader."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in (entry for entry in zipped.infolist() if not entry.is_dir()):
                with zipped.open(entry) as stream:
                    yield entry.filename, entry.file_size, stream.read
        return
    with tarfile.open(path) as archive:
        for member in (member for member in archive if not member.isdir()):
            content = archive.extractfile(member) if member.isfile() else None
            yield member.name, member.size, content.read if content else None
        # tarfile takes a damaged header for the end, and stops before a compressor's checksum.
        rest = archive.fileobj
        rest.seek(archive.offset)
        if not (end := rest.read(1 << 20)) or any(end[: tarfile.BLOCKSIZE]):
            raise tarfile.ReadError("it is damaged, or ends early")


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
    return re.sub("\r\n?", "\n", content.decode("utf-8-sig", errors="replace"))
