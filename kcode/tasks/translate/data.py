"""The pairs of a run: loaded, checked, split and fingerprinted."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Sequence

from kcode.data.hub import data_path, shown
from kcode.data.records import EXTENSIONS, extension
from kcode.data.splits import chosen_split, draw_splits, split_of_file, split_sizes
from kcode.environments.translation.problem import Direction, Problem
from kcode.errors import InputError
from kcode.tasks.translate.avatar import is_avatar, read_avatar
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.pair import Pair
from kcode.tasks.translate.pair_files import listed, read_pair_files, visible
from kcode.tasks.translate.pair_records import read_pair_records
from kcode.tasks.translate.predictions import read_predictions
from kcode.tasks.translate.starter import starter_pairs

__all__ = ["PairSet", "load_pairs", "read_predictions"]

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PairSet:
    """`name` is what a score is said to be measured on. `fingerprint` covers content and splits."""

    name: str
    direction: Direction
    fingerprint: str
    pairs: Sequence[Pair] = dataclasses.field(repr=False)
    drawn: tuple[str, ...] = ()  # The splits that were not given.

    def split(self, name: str) -> list[Problem]:
        """The problems of `train`, `validation`, `test` or `all`, in file order. Never empty."""
        split = chosen_split(name)
        source, target = self.direction
        problems = [
            Problem(pair.id, getattr(pair, source), getattr(pair, target), pair.checks)
            for pair in self.pairs
            if split in (pair.split, "all")
        ]
        if not problems:
            drawn = f" (with none given, use 3 or more pairs and a --{split}-fraction above 0)"
            raise InputError(
                f"The {split} split of {self.name} is empty; it has {self.sizes()}. Add pairs to "
                f"it{drawn if split != 'train' else ''}, or evaluate with --split=all."
            )
        return problems

    def sizes(self) -> str:
        return split_sizes(pair.split for pair in self.pairs)


def load_pairs(settings: DataSettings) -> PairSet:
    """Reads and checks all of `--data`, and logs how it was split. No code is run."""
    source, target = direction = settings.direction
    name, pairs = _read(settings)
    if not pairs:
        raise InputError(
            f"{name} holds no pairs. Give --data a file of records with `java` and `python`, or a "
            "folder with NAME.java and NAME.py, with train.jsonl or with test.java-python.java."
        )
    if lacking := [pair.id for pair in pairs if not getattr(pair, source)]:
        raise InputError(
            f"{name} has no {source.capitalize()} program to translate for {listed(lacking)}; "
            f"add or remove those, or give --src-lang={target}."
        )
    drawn = tuple(sorted({"validation", "test"} - {pair.split for pair in pairs}))
    pairs, how = _with_splits(pairs, name, settings)
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(json.dumps(pair).encode())
    pair_set = PairSet(name, direction, digest.hexdigest()[:16], pairs, drawn)
    logger.info(
        "Data: %s, %s: %s (%s); %d with tests, %d with a reference.",
        name,
        direction,
        pair_set.sizes(),
        how,
        sum(any(check.accepted for check in pair.checks) for pair in pairs),
        sum(bool(getattr(pair, target)) for pair in pairs),
    )
    return pair_set


def _read(settings: DataSettings) -> tuple[str, list[Pair]]:
    if settings.data.lower() == "starter":
        return "kcode's starter pairs", starter_pairs(settings.starter_pairs)
    path, source = data_path(settings.data), settings.direction.source
    if not settings.data or not os.path.exists(path):
        raise InputError(f"--data={settings.data} is not a file or a folder; give one, or starter.")
    if not path.is_dir():
        if extension(path) in (".java", ".py", ".python", ".id"):
            raise InputError(
                f"--data={path} is one side of a pair; give its folder, {path.parent}."
            )
        return shown(settings.data, path), read_pair_records({path: ""}, source)
    paths = visible(path)
    if is_avatar(paths):
        return shown(settings.data, path), read_avatar(paths)
    tables = {file: split_of_file(file) or "" for file in paths if extension(file) in EXTENSIONS}
    if named := {file: split for file, split in tables.items() if split}:
        logger.info("Reading %s in %s.", listed(file.name for file in named), path)
        return shown(settings.data, path), read_pair_records(named, source)
    pairs = read_pair_files(path)
    if not pairs and len(tables) == 1:
        return shown(settings.data, *tables), read_pair_records(tables, source)
    return shown(settings.data, path), pairs


def _with_splits(pairs: list[Pair], name: str, settings: DataSettings) -> tuple[list[Pair], str]:
    """The pairs, each with a split, and how those were decided, in words."""
    given = {pair.split for pair in pairs}
    seed = f"--split-seed={settings.split_seed}"
    if given == {""}:
        pool, test, how = pairs, settings.test_fraction, f"split by {seed}"
    elif "" in given:
        raise InputError(
            f"{name} gives no split for {listed(pair.id for pair in pairs if not pair.split)}; "
            "give one to every pair, or to none."
        )
    else:
        pool = [] if "validation" in given else [pair for pair in pairs if pair.split == "train"]
        test, how = 0, f"splits as given, validation drawn from train by {seed}"
    drawn = draw_splits(_families(pool), test, settings.validation_fraction, settings.split_seed)
    if given != {""} and "validation" not in drawn.values():
        return pairs, "splits as given"
    return [pair._replace(split=drawn.get(pair.id, pair.split)) for pair in pairs], how


def _families(pairs: Sequence[Pair]) -> dict[str, str]:
    """For each id, one text that is the same for all pairs linked by a program they share."""
    parents: dict[str, str] = {}

    def root(text: str) -> str:
        while (parent := parents.get(text, text)) != text:
            parents[text] = parents.get(parent, parent)
            text = parent
        return text

    for pair in pairs:
        if pair.java and pair.python:
            first, second = sorted((root(pair.java), root(pair.python)))
            parents[second] = first
    return {pair.id: root(pair.java or pair.python) for pair in pairs}
