"""An AVATAR-TC folder: line-aligned programs and ids, and the test cases of each site."""

import collections
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kcode.data.splits import SPLITS, split_named
from kcode.environments.translation.problem import Check
from kcode.errors import InputError
from kcode.tasks.translate.pair import Pair, filled_length, read_checks, read_lines, read_text

logger = logging.getLogger(__name__)

_COLUMN = re.compile(r"(\w+)\.java-python\.(java|python|id)")
_TESTS = re.compile(r"io_testcases_.*\.json")
_SOLUTIONS = re.compile(r"_js\d+_ps\d+$")


def is_avatar(paths: Sequence[Path]) -> bool:
    return any(_COLUMN.fullmatch(path.name.lower()) for path in paths)


def read_avatar(paths: Sequence[Path]) -> list[Pair]:
    """The pairs among the files of one folder. A line without an id is named for its place."""
    files: dict[str, dict[str, Path]] = {split: {} for split in SPLITS}
    checks: dict[str, tuple[Check, ...]] = {}
    for path in paths:
        if _TESTS.fullmatch(path.name.lower()):
            checks |= _read_tests(path)
        elif match := _COLUMN.fullmatch(path.name.lower()):
            if (split := split_named(match[1])) is None:
                raise InputError(
                    f"{path} names no split; start its name with train, valid or test."
                )
            if (other := files[split].setdefault(match[2], path)) != path:
                raise InputError(f"{other} and {path} are of the same split; remove one.")

    pairs = []
    uses: collections.Counter[str] = collections.Counter()
    for split, columns in files.items():
        if checks and columns and "id" not in columns:
            logger.warning("The %s split has no .id file, so its tests cannot be found.", split)
        for number, row in enumerate(_rows(columns), 1):
            name = row.get("id") or f"{split}-{number}"
            uses[name] += 1
            pairs.append(
                Pair(
                    name if uses[name] == 1 else f"{name}#{uses[name]}",
                    row.get("java", "").replace("\t", "    "),
                    row.get("python", "").replace("\t", "    "),
                    checks.get(_problem_of(name), ()),
                    split,
                )
            )
    return pairs


def _rows(files: Mapping[str, Path]) -> list[dict[str, str]]:
    columns = {kind: read_lines(path) for kind, path in files.items()}
    counts = {kind: filled_length(lines) for kind, lines in columns.items()}
    most = max(counts.values(), default=0)
    for kind, lines in columns.items():
        if len(lines) < most:
            longest = max(counts, key=counts.__getitem__)
            raise InputError(
                f"{files[longest]} has {most} lines and {files[kind]} has {len(lines)}; "
                "give each program one line, in the same order in both."
            )
    return [{kind: lines[at] for kind, lines in columns.items()} for at in range(most)]


def _problem_of(name: str) -> str:
    """The key of an id's tests.

    >>> _problem_of("atcoder_abc046_c_js0_ps2")
    'atcoder_ABC046_C'
    """
    site, mark, rest = _SOLUTIONS.sub("", name).partition("_")
    return site + mark + (rest.upper() if site == "atcoder" else rest)


def _read_tests(path: Path) -> dict[str, tuple[Check, ...]]:
    try:
        tests = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}); mend it, or copy it again."
        ) from None
    if not isinstance(tests, dict):
        raise InputError(f'{path} is not an object; give {{"ID": [[input, output], ...], ...}}.')
    checks = {}
    for name, cases in tests.items():
        try:
            checks[_problem_of(name)] = read_checks(cases)
        except ValueError as error:
            raise InputError(f"{path}, id {name}: {error}") from None
    return checks
