"""A folder of ordinary source files, in which NAME.java is paired with NAME.py."""

import collections
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kcode.data.scope import IGNORED, Scope
from kcode.data.source_folders import Skipped, data_files, without_keys
from kcode.data.splits import split_named
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Check
from kcode.errors import InputError
from kcode.tasks.translate.pair import Pair, read_text

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000
_LANGUAGE_OF = {".java": "java", ".py": "python"}
_LANGUAGE_FOLDERS = ("java", "python", "py")


def read_pair_files(folder: Path) -> list[Pair]:
    """The pairs at any depth, in the order of their paths. Warns of files left without a pair."""
    # By the pair's key, then by a language or by a test's ending, such as ".2.in".
    groups: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    skipped = Skipped()
    for path in _files(folder, Scope(folder), skipped):
        name, ending = path.stem, path.suffix.lower()
        if ending in (".in", ".out") and (numbered := re.fullmatch(r"(.+)(\.[0-9]+)", name)):
            name, ending = numbered[1], numbered[2] + ending
        elif ending not in (*_LANGUAGE_OF, ".in", ".out"):
            continue
        key = re.sub("[_-]", "", _name(path.with_name(name), folder).casefold())
        if (other := groups[key].setdefault(_LANGUAGE_OF.get(ending, ending), path)) != path:
            raise InputError(f"{other} and {path} have the same name for pairing; rename one.")

    pairs: list[Pair] = []
    unpaired: list[Path] = []
    for _, files in sorted(groups.items()):
        if "java" not in files or "python" not in files:
            unpaired += files.values()
            continue
        name = _name(files["python"].with_suffix(""), folder)
        split = split_named(name.partition("/")[0]) if "/" in name else None
        java, python = _program(files, "java", skipped), _program(files, "python", skipped)
        pairs.append(Pair(name, java, python, _checks(files), split or ""))
    if skipped.counts:
        logger.warning("Left out of %s:%s", folder, skipped)
    if unpaired:
        logger.warning(
            "Left out, since a pair is NAME.java with NAME.py: %s.",
            listed(str(path.relative_to(folder)) for path in unpaired),
        )
    return pairs


def listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:8]) + (f" and {len(every) - 8} more" if every[8:] else "")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden files and the links that may not be followed."""
    return data_files(folder, _not_hidden(folder))


def _not_hidden(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}. Give another.") from None


def _files(
    folder: Path, scope: Scope, skipped: Skipped, inside: tuple[Path, ...] = ()
) -> Iterator[Path]:
    inside = (*inside, folder.resolve())
    for path in _not_hidden(folder):
        reason = scope.refusal(path)
        # Many repositories ignore *.out for a compiler's sake. A test goes where its pair does.
        if reason == IGNORED and path.suffix.lower() in (".in", ".out") and not path.is_dir():
            reason = scope.link_refusal(path)
        if reason:
            skipped.add(reason, path)
        elif not path.is_dir():
            yield path
        elif path.resolve() not in inside:  # A link may lead back up.
            yield from _files(path, scope, skipped, inside)


def _name(path: Path, folder: Path) -> str:
    *parents, name = path.relative_to(folder).parts
    return "/".join([*(part for part in parents if part.lower() not in _LANGUAGE_FOLDERS), name])


def _program(files: dict[str, Path], language: str, skipped: Skipped) -> str:
    source = without_keys(read_text(files[language], MAX_FILE_BYTES), files[language], skipped)
    try:
        return to_one_line(source, language)
    except ValueError as error:
        raise InputError(
            f"{files[language]} cannot be read as {language.capitalize()} ({error}); "
            "mend or remove it."
        ) from None


def _checks(files: dict[str, Path]) -> tuple[Check, ...]:
    texts = {end: read_text(path, MAX_FILE_BYTES) for end, path in files.items() if end[0] == "."}
    numbers = sorted({ending.rpartition(".")[0] for ending in texts}, key=lambda n: (len(n), n))
    return tuple(
        Check(texts.get(f"{n}.in", ""), (texts[f"{n}.out"],) if f"{n}.out" in texts else ())
        for n in numbers
    )
