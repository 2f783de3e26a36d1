"""Data on the Hugging Face hub, named as `hf://datasets/OWNER/NAME[@REVISION]/PATH`."""

import contextlib
import contextvars
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from kcode.errors import InputError

_ADDRESS = re.compile(
    r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[\w.-]+|[^/]+))?(?:/(.*?))?/?"
)
_CACHE = contextvars.ContextVar[Path | None]("hub cache", default=None)


def is_on_hub(name: str) -> bool:
    return name.startswith("hf://")


@contextlib.contextmanager
def downloading_to(cache_dir: str | None) -> Iterator[None]:
    """Has a command's downloads go under its `--cache-dir`, if it has one."""
    token = _CACHE.set(Path(cache_dir).expanduser() / "hub" if cache_dir else None)
    try:
        yield
    finally:
        _CACHE.reset(token)


def data_path(name: str) -> Path:
    """Where data is on this machine. A file, folder or glob on the hub is first downloaded."""
    if not is_on_hub(name):
        return Path(os.path.expanduser(name))
    if not (parts := _ADDRESS.fullmatch(name)) or ".." in PurePosixPath(parts[3] or "").parts:
        raise InputError(f"{name} names no data on the hub; write hf://datasets/OWNER/NAME/PATH.")
    import huggingface_hub as hub

    repository, inside = parts[1], (parts[3] or "").strip("/")
    revision, cache = parts[2] and urllib.parse.unquote(parts[2]), _CACHE.get()
    is_glob = bool(re.search(r"[*?\[]", inside))
    try:
        if re.search(r"\.[A-Za-z]\w*$", inside) and not is_glob:
            file = hub.hf_hub_download(
                repository, inside, repo_type="dataset", revision=revision, cache_dir=cache
            )
            return Path(file)
        patterns = [inside, inside.replace("**/", ""), f"{inside}/*"] if inside else None
        folder = hub.snapshot_download(
            repository,
            repo_type="dataset",
            revision=revision,
            cache_dir=cache,
            allow_patterns=patterns,
        )
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{name} did not download from the Hugging Face hub ({cause[:300]}). Check the name "
            "and the connection. For private or gated data, log in with `hf auth login` or by "
            "setting HF_TOKEN."
        ) from error
    return Path(folder, inside)


def shown(name: str, path: Path) -> str:
    """What to call data that was found at `path`, in a score."""
    return name if is_on_hub(name) else str(path)


def absolute_name(name: str) -> str:
    """A name for the same data in any working directory."""
    return name if is_on_hub(name) else os.path.abspath(os.path.expanduser(name))
