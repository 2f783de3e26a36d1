"""Translations made elsewhere, read for scoring."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Problem
from kcode.errors import InputError
from kcode.judging.extraction import extract_code
from kcode.tasks.translate.pair import filled_length, read_lines
from kcode.tasks.translate.pair_files import listed

logger = logging.getLogger(__name__)

_LANGUAGE_OF = {".java": "java", ".python": "python", ".py": "python"}
# All that Python's `unicode_escape` can write.
_ESCAPED = re.compile(
    r"(?:[ -\[\]-~]++|\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}))*+"
)


def read_predictions(
    path: Path, problems: Sequence[Problem], language: str, passed: Sequence[Record] | None = None
) -> list[str]:
    """One prediction in the one-line form for each problem, from records or a line for each.

    Records that were `passed` take the place of the file.
    """
    if passed is not None or extension(path) in EXTENSIONS:
        return _by_id(path, problems, language, passed)
    if (named := _LANGUAGE_OF.get(extension(path), language)) != language:
        raise InputError(
            f"{path} is named as {named.capitalize()}, but the target is {language.capitalize()}; "
            f"give --dest-lang={named}, or rename the file."
        )
    lines = read_lines(path)
    if lines and re.match(r'\{"\w+":', lines[0]):
        return _by_id(path, problems, language)
    if not filled_length(lines) <= len(problems) <= len(lines):
        raise InputError(
            f"{path} has {len(lines)} lines for {len(problems)} programs; give one line for each, "
            "in order, and the --data and --split that they are for."
        )
    return _unescaped(lines[: len(problems)], path)


def _unescaped(lines: list[str], path: Path) -> list[str]:
    """Undoes `unicode_escape`, whose sure sign is the mark of a space spelled \\u2581."""
    if not all(map(_ESCAPED.fullmatch, lines)):
        return lines
    if any("\\u2581" in line for line in lines):
        logger.info("%s went through Python's unicode_escape, which is undone.", path)
        return [re.sub("[\r\n]", " ", line.encode().decode("unicode_escape")) for line in lines]
    # A lone \n is a program's own: escaping would have doubled its backslash.
    escapes = {escape for line in lines for escape in re.findall(r"\\(.)", line)}
    if escapes and escapes.isdisjoint("nrt"):
        logger.warning(
            "%s has backslashes that may come from Python's unicode_escape. It is read as written; "
            "to leave no doubt, give JSON Lines of `id` and `prediction`.",
            path,
        )
    return lines


def _by_id(
    path: Path, problems: Sequence[Problem], language: str, passed: Sequence[Record] | None = None
) -> list[str]:
    known = {problem.id for problem in problems}
    found: dict[str, str] = {}
    for record in read_records(path) if passed is None else passed:
        if (name := record.key("id")) not in known:
            raise record.error(
                f"the id {name} is not among {listed(problem.id for problem in problems)}; "
                "give the --data and --split that the predictions are for."
            )
        if name in found:
            raise record.error(f"the id {name} has a prediction already; keep one for each.")
        found[name] = _prediction(record, language)
    if missing := [problem.id for problem in problems if problem.id not in found]:
        raise InputError(
            f"{path} has {len(found)} predictions for {len(problems)} programs; "
            f"add those of {listed(missing)}. An empty one counts as a failure."
        )
    return [found[problem.id] for problem in problems]


def _prediction(record: Record, language: str) -> str:
    # An empty cell is a failed translation, and the `code` beside it may be the reference.
    if record.find("prediction"):
        return record.text("prediction").strip()
    text = extract_code(record.text("prediction", "code"), language=language, is_script=True)
    try:
        return to_one_line(text.replace("\r\n", "\n"), language)
    except ValueError as error:  # A bad translation is a result, not a bad file.
        logger.warning("%s: `code` counts as empty, since it is not lexed: %s", record.where, error)
        return ""
