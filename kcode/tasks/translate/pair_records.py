"""Record files whose rows hold a program in `java` and in `python`, as ordinary source."""

import logging
from collections.abc import Mapping
from pathlib import Path

from kcode.data.records import Record, read_records
from kcode.data.source_folders import Skipped, without_keys
from kcode.data.splits import SPLITS, split_named
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Check
from kcode.judging.values import unpacked
from kcode.tasks.translate.pair import Pair, read_checks

logger = logging.getLogger(__name__)


def read_pair_records(files: Mapping[Path, str], source: str) -> list[Pair]:
    """`files` maps each to the split that its name gives, or "". Every row needs `source`."""
    pairs: list[Pair] = []
    places: dict[str, str] = {}
    skipped = Skipped()
    for path, split in files.items():
        for record in read_records(path):
            record.require(source)
            name = record.key("id") if record.has("id") else str(len(pairs) + 1)
            if name in places:
                raise record.error(
                    f"the id {name} is already used at {places[name]}; give each pair its own."
                )
            places[name] = record.where
            java, python = _program(record, "java", skipped), _program(record, "python", skipped)
            pairs.append(Pair(name, java, python, _checks(record), split or _split(record)))
    if skipped.counts:
        logger.warning("Left out:%s", skipped)
    return pairs


def _program(record: Record, language: str, skipped: Skipped) -> str:
    if record.get(language) is None:
        return ""
    source = without_keys(record.text(language).replace("\r\n", "\n"), record.where, skipped)
    try:
        return to_one_line(source, language)
    except ValueError as error:
        raise record.error(
            f"`{language}` cannot be read as {language.capitalize()} ({error}); "
            "mend or remove the record."
        ) from None


def _checks(record: Record) -> tuple[Check, ...]:
    if not record.has("tests"):
        return ()
    try:
        return read_checks(unpacked(record.get("tests")))
    except ValueError as error:
        raise record.error(str(error)) from None


def _split(record: Record) -> str:
    if not record.has("split"):
        return ""
    if (split := split_named(name := record.text("split"))) is None:
        raise record.error(f"the split {name[:40]!r} is not known; use {', '.join(SPLITS)}.")
    return split
