"""Which of a repository's files its tests get to see."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kcode.data.records import EXTENSIONS, extension
from kcode.data.scope import IGNORED, Scope
from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.execution.program import Repository
from kcode.execution.sandbox import Sandbox
from kcode.execution.suite import Suite
from kcode.execution.worker.limits import FILE_BYTES

logger = logging.getLogger(__name__)

MOST_BYTES, MOST_FILES = 1 << 30, 100_000

_CONFIGS = (".pytest.ini", ".pytest.toml")
_BUILT = re.compile(r".*\.(so|pyd|egg-info|dist-info)|_*(version|about)_*\.py")
_STALE = re.compile(r"__pycache__|node_modules|.*\.py(c|o|~|\.(orig|bak|rej|save))|#.*#")


def suite_of(sandbox: Sandbox, repository: Repository) -> Suite:
    """The sandbox's own, which is opened on first use."""
    return sandbox.suite(repository, lambda: view_files(Path(repository.root)))


def view_files(root: Path) -> list[str]:
    """The paths of a throwaway view, with each folder before what it holds.

    They are what git would publish, and what a build has put among that: extensions, a version
    file and metadata. Whatever else may hold a function's reference is left out.
    """
    names, size, skipped = list[str](), 0, Skipped()
    for path in _walk(root, Scope(root), skipped):
        names.append(path.relative_to(root).as_posix())
        size += path.lstat().st_size
        if size > MOST_BYTES or len(names) > MOST_FILES:
            raise InputError(
                f"{root} has over {MOST_BYTES >> 30} GB or {MOST_FILES:,} files that git does not "
                "ignore. Ignore those that the tests do not need, or give a folder inside it."
            )
    if skipped.counts:
        logger.info("The tests do not see:%s", skipped)
    real, known = Path(os.path.realpath(root)), {".", *names}
    targets = (os.path.relpath(os.path.realpath(root / name), real) for name in names)
    return [name for name, target in zip(names, targets, strict=True) if target in known]


def digest_of(root: Path, names: Sequence[str]) -> str:
    """Of the Python files among these."""
    digest = hashlib.sha256()
    for name in (name for name in names if name.endswith(".py") and (root / name).is_file()):
        digest.update(os.fsencode(name) + hashlib.sha256((root / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def _walk(folder: Path, scope: Scope, skipped: Skipped, is_built: bool = False) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(
            f"{folder} cannot be read: {error.strerror}. Mend that, or ignore it in git."
        ) from None
    for path in paths:
        was_built = is_built or bool(_BUILT.fullmatch(path.name))
        reason = None if path.name in _CONFIGS else scope.refusal(path)
        if (reason and not (reason == IGNORED and was_built)) or _STALE.fullmatch(path.name):
            continue
        if path.is_symlink():
            yield path
        elif path.is_dir() and not _holds_copies(path):
            yield path
            yield from _walk(path, scope, skipped, was_built)
        elif path.is_file() and path.stat().st_size > FILE_BYTES and not was_built:
            skipped.add(f"over {FILE_BYTES >> 20} MB", path)
        elif path.is_file() and not (_has_tasks(path) or _is_distribution(path)):
            yield path


def _holds_copies(folder: Path) -> bool:
    """An environment, a run of kcode's, or what a build has made."""
    if any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta", ".written")):
        return True
    is_package = os.path.exists(folder / "__init__.py")
    return (
        folder.name in ("build", "dist", "htmlcov") and _is_beside_setup(folder) and not is_package
    )


def _is_beside_setup(path: Path) -> bool:
    return any(os.path.exists(path.parent / name) for name in ("pyproject.toml", "setup.py"))


def _is_distribution(path: Path) -> bool:
    return path.name.endswith((".whl", ".egg", ".zip", ".tar.gz")) and _is_beside_setup(path)


def _has_tasks(path: Path) -> bool:
    """A file of tasks, or of samples of them. Such ids have a `::`."""
    if extension(path) not in EXTENSIONS or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return b"task_id" in start and b".py::" in start
