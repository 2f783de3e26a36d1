"""Git's rules for ignoring files: where they are kept, and what they match."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import pathspec

from kcode.errors import InputError

logger = logging.getLogger(__name__)

# pathspec lets a folder's pattern judge what is inside, and git does not. With this at the end of
# each pattern and each path, a pattern matches the path itself or nothing.
_END = "\x01"
_GIT_SECONDS = 20


class Patterns(NamedTuple):
    """Those of one file, which speak of the paths under `base`."""

    base: PurePath
    of_files: pathspec.GitIgnoreSpec
    of_folders: pathspec.GitIgnoreSpec


def is_ignored(path: PurePath, is_folder: bool, rules: Sequence[Patterns]) -> bool:
    """Whether a pattern ignores the path itself. The last of `rules` that matches it decides."""
    for base, of_files, of_folders in reversed(rules):
        spec, name = of_folders if is_folder else of_files, path.relative_to(base).as_posix()
        if (verdict := spec.check_file(name + _END).include) is not None:
            return verdict
    return False


def parsed(text: str, base: PurePath, where: object) -> Patterns:
    lines = [line for line in text.splitlines() if _is_pattern(line, where)]
    compiled = pathspec.GitIgnoreSpec.from_lines
    of_files = compiled(_marked(line) for line in lines if not line.rstrip(" ").endswith("/"))
    return Patterns(base, of_files, compiled(map(_marked, lines)))


def folder_rules(folder: Path) -> list[Patterns]:
    """Those of its `.gitignore`."""
    return _read(folder / ".gitignore", folder)


def clone_rules(root: Path) -> list[Patterns]:
    """Those of a repository's `info/exclude`, which a worktree or a submodule keeps elsewhere."""
    is_elsewhere = os.path.isfile(root / ".git")
    name = is_elsewhere and _git(root, "rev-parse", "--git-path", "info/exclude")
    return _read(root / (name or ".git/info/exclude"), root)


def user_rules(root: Path) -> list[Patterns]:
    """Those of the file that `core.excludesFile` names for a repository, or of git's default."""
    name = _git(root, "config", "--path", "--get", "core.excludesFile")
    if name is None:
        name = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/ignore"
    return _read(root / name, root)


def _git(root: Path, *query: str) -> str | None:
    """Git's answer, or None if it has none.

    Only for `config` and `rev-parse`. Commands that read the work tree, such as `ls-files` and
    `check-ignore`, run the program that the repository's own `core.fsmonitor` names.
    """
    if not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "--no-pager", "--git-dir=.git", *query]
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_GIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise _unknown(root, "it does not answer") from None
    if query[0] == "config" and done.returncode > 1:  # 1 means that it is not set.
        raise _unknown(root, os.fsdecode(done.stderr).strip())
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _unknown(root: Path, reason: str) -> InputError:
    return InputError(
        f"Git cannot say which files it ignores in {root} ({reason}). Mend that, or give a copy of "
        "the files to read."
    )


def _read(path: Path, base: Path) -> list[Patterns]:
    if not os.path.isfile(path):
        return []
    try:
        return [parsed(path.read_text("utf-8-sig", errors="surrogateescape"), base, path)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Mend that.") from None


def _marked(line: str) -> str:
    pattern = line.rstrip(" ").removesuffix("/")
    return pattern + "/*" * (pattern.lstrip("!").split("/")[-1] == "**") + _END


def _is_pattern(line: str, where: object) -> bool:
    try:
        pathspec.GitIgnoreSpec.from_lines([line, line.rstrip(" ").removesuffix("/")])
    except (ValueError, re.error):
        logger.warning("%s: `%s` is not a valid pattern, and ignores nothing.", where, line)
        return False
    return True
