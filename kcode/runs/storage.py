"""Writes that survive a kill, on a disk, a mounted Drive or an object store.

A rename may be missing, refused over an existing file, or a copy in disguise, so nothing relies on
one. New content goes to `.NAME.partial`; `.NAME.ready` then says that it is whole; only then is it
moved over `NAME`. Readers prefer a ready copy, and `recover` finishes a move that was cut short.

Nothing here asks whose a file is: `outputs` does. Nothing here descends into a link.
"""

import errno
import json
import os
import pathlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from etils import epath

from kcode.errors import InputError, KcodeError

_UNSUPPORTED = {errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL}
_NO_RENAME = _UNSUPPORTED | {errno.EEXIST, errno.EPERM, errno.EACCES, errno.EXDEV}
# TensorStore and safetensors raise their own types, with the errno in the message.
_ERRNO_IN_TEXT = re.compile(r"(?:os_error_code='|os error )(\d+)", re.IGNORECASE)
_CLOUD_CLIENTS = ("gcsfs", "google", "aiohttp", "tensorflow")


def as_path(path: str) -> epath.Path:
    """A local or `gs://` folder."""
    result = epath.Path(path).expanduser()
    if "://" in path and not path.startswith("gs://"):
        raise InputError(f"{path} cannot be a run folder; give a local or a gs:// folder.")
    if is_remote(result):
        import fsspec.config

        # gcsfs would cache listings for ever, and so miss what TensorStore and other hosts write.
        fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return result


def is_remote(path: epath.Path) -> bool:
    """Whether `path` is in an object store, where a file appears whole or not at all."""
    return "://" in str(path)


def error_number(error: BaseException | None) -> int | None:
    """The errno behind an exception, however a library has wrapped it."""
    if error is None:
        return None
    if isinstance(error, OSError) and error.errno:
        return error.errno
    match = _ERRNO_IN_TEXT.search(str(error))
    return int(match[1]) if match else error_number(error.__cause__)


def explain(error: BaseException, action: str) -> KcodeError:
    """One message for a failure of storage: what failed, why, and the way out."""
    number = error_number(error)
    cause = os.strerror(number) if number else f"{type(error).__name__}: {error}"
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        way_out = "Free some space there and run the same command again"
    elif number in (errno.EROFS, errno.EACCES, errno.EPERM):
        way_out = "Get access to the folder, or copy it elsewhere and pass that as --output-dir"
    else:
        way_out = "Once that is mended, run the same command again"
    return KcodeError(f"Cannot {action}: {cause}. {way_out}.")


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turns a failure of storage inside the block into a `KcodeError`."""
    try:
        yield
    except KcodeError:
        raise
    except Exception as error:
        from_cloud = type(error).__module__.startswith(_CLOUD_CLIENTS)
        if isinstance(error, OSError) or error_number(error) or from_cloud:
            raise explain(error, action) from error
        raise


def names(folder: epath.Path) -> list[str]:
    """What is directly inside a folder, which need not exist."""
    if not folder.is_dir():
        return []
    return sorted(child.name for child in folder.iterdir() if child != folder)


def files(folder: epath.Path) -> list[str]:
    """Every file under a folder, relative to it. A link to a folder is passed over."""
    found = []
    for name in [] if is_link(folder) else names(folder):
        child = folder / name
        found += [f"{name}/{inner}" for inner in files(child)] if child.is_dir() else [name]
    return found


def is_link(path: epath.Path) -> bool:
    return not is_remote(path) and os.path.islink(path)


def is_taken(path: epath.Path) -> bool:
    """Whether anything has this name, be it a link that leads nowhere."""
    return is_link(path) or path.exists()


def size(path: epath.Path) -> int:
    """A file's length in bytes."""
    # epath's local `stat` looks the owner up by name, which fails for a container's bare uid.
    return path.stat().length if is_remote(path) else os.path.getsize(path)


def sync(path: epath.Path) -> None:
    """Makes a file, or a folder's list of names, survive a power cut where the system can."""
    if is_remote(path):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def delete_file(path: epath.Path, up_to: epath.Path | None = None) -> None:
    """Removes a file if it is there, and then the folders below `up_to` that are empty."""
    with suppress(FileNotFoundError):  # In an object store, `missing_ok` does not cover this.
        path.unlink(missing_ok=True)
    for folder in path.parents if up_to else ():
        if folder == up_to or not remove_if_empty(folder):
            break


def remove_if_empty(folder: epath.Path) -> bool:
    """An object store has no empty folders, but for the marks that `mkdir` may leave."""
    with suppress(OSError):
        if not is_remote(folder):
            os.rmdir(folder)
        elif names(folder):
            return False
        elif folder.exists():
            folder.rmtree(missing_ok=True)
        return True
    return False


def copy_folder(source: epath.Path, target: epath.Path) -> None:
    """Copies every file, from or to either kind of storage."""
    for name in files(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with (source / name).open("rb") as reading, (target / name).open("wb") as writing:
            shutil.copyfileobj(reading, writing)
        sync(target / name)


def renamed(source: epath.Path, target: epath.Path) -> bool:
    """Renames, or returns False where that cannot be done and the caller must copy."""
    if is_remote(source):
        return False
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno not in _NO_RENAME:
            raise
        return False
    return True


def read(path: epath.Path) -> bytes | None:
    """What `write` last wrote whole, or None."""
    partial, ready = _staging(path)
    for candidate in (partial, path) if ready.exists() else (path,):
        with suppress(FileNotFoundError, NotADirectoryError):
            return candidate.read_bytes()
    return None


def write(path: epath.Path, content: bytes) -> None:
    """Replaces a file, so that `read` gives the old content or the new and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path):
        path.write_bytes(content)
        return
    with _staged(path) as partial:
        partial.write_bytes(content)
        sync(partial)


def append(path: epath.Path, content: bytes) -> None:
    """An object store cannot append, so there the file is uploaded anew."""
    if is_remote(path):
        path.write_bytes((read(path) or b"") + content)
    else:
        with open(path, "ab") as file:
            file.write(content)
        sync(path)


@contextmanager
def replacing(
    path: epath.Path, settle: Callable[[epath.Path], list[str]]
) -> Iterator[pathlib.Path]:
    """Yields an empty local folder, whose files move into `path` if the block succeeds.

    First `settle` sees them. It may take some out, or refuse, and it names the files of `path` that
    are to be deleted. A new `config.json` is the last to arrive, and the old one the first to go,
    so a Hugging Face folder that has one is whole.
    """
    stale: list[str] = []
    with _staged(path, stale) as partial:
        if is_remote(path):
            with tempfile.TemporaryDirectory(prefix="kcode-") as local:
                yield pathlib.Path(local)
                stale += settle(epath.Path(local))
                copy_folder(epath.Path(local), partial)
        else:
            partial.mkdir()
            yield pathlib.Path(partial)
            stale += settle(partial)
            for name in files(partial):
                sync(partial / name)


def recover(path: epath.Path) -> None:
    """Moves a ready copy into place, and drops any other. It may be cut short and repeated."""
    partial, ready = _staging(path)
    if ready.exists() and partial.is_dir():
        with suppress(json.JSONDecodeError):  # A torn mark: nothing has moved yet.
            mark = json.loads(ready.read_text())
            _move_folder(partial, path, mark["stale"] if isinstance(mark, dict) else [])
    elif ready.exists() and partial.exists():
        _move(partial, path)
    _drop_staging(path)


def _staging(path: epath.Path) -> tuple[epath.Path, epath.Path]:
    return path.parent / f".{path.name}.partial", path.parent / f".{path.name}.ready"


def _drop_staging(path: epath.Path) -> None:
    for one in reversed(_staging(path)):
        if one.is_dir() and not is_link(one):
            one.rmtree(missing_ok=True)
        elif is_taken(one):
            delete_file(one)


@contextmanager
def _staged(path: epath.Path, stale: Sequence[str] = ()) -> Iterator[epath.Path]:
    partial, ready = _staging(path)
    recover(path)
    try:
        yield partial
        ready.write_text(json.dumps({"stale": stale}))  # For whoever finishes the job.
        sync(ready)
    except BaseException:
        with suppress(OSError):
            _drop_staging(path)
        raise
    recover(path)


def _move_folder(source: epath.Path, target: epath.Path, stale: list[str]) -> None:
    waiting = sorted(files(source), key=lambda name: name == "config.json")
    for name in (*{"config.json"}.intersection(waiting), *stale):
        delete_file(target / name, up_to=target)
    for name in waiting:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        _move(source / name, target / name)


def _move(source: epath.Path, target: epath.Path) -> None:
    if not renamed(source, target):
        delete_file(target)  # A copy over it would reach its other hard links.
        source.copy(target, overwrite=True)
        sync(target)
        source.unlink()
    sync(target.parent)
