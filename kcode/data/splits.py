"""The names of splits, and a seeded split for data that comes with none."""

import collections
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kcode.errors import InputError

SPLITS = ("train", "validation", "test")
_OTHER_NAMES = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}


def check_fractions(validation: float, test: float) -> None:
    if validation + test >= 1:
        raise InputError(
            f"--validation-fraction={validation} and --test-fraction={test} leave nothing to "
            "train on; make their sum less than 1."
        )


def split_named(name: str, known: Sequence[str] = SPLITS) -> str | None:
    """The split that a word such as `Dev` stands for, if any."""
    name = name.strip().lower()
    return name if name in known else _OTHER_NAMES.get(name)


def chosen_split(name: str, known: Sequence[str] = SPLITS) -> str:
    """The split that `--split` names, or `all`."""
    if (split := "all" if name.lower() == "all" else split_named(name, known)) is None:
        raise InputError(f"--split={name} is not known; use {', '.join(known)} or all.")
    return split


def split_sizes(splits: Iterable[str], known: Sequence[str] = SPLITS) -> str:
    """Such as "8 train, 1 validation, 1 test", given each example's split."""
    counts = collections.Counter(splits)
    return ", ".join(f"{counts[split]} {split}" for split in known if counts[split])


def split_of_file(path: Path, known: Sequence[str] = SPLITS) -> str | None:
    """`train.jsonl`, `tasks_dev.csv` and `test-00000-of-00001.parquet` each name a split."""
    splits = {split_named(word, known) for word in re.findall("[A-Za-z]+", path.name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def draw_splits(
    texts: Mapping[str, str], test: float, validation: float, seed: int
) -> dict[str, str]:
    """Each id's split. Ids are ranked by a hash of their text, so their order does not matter."""

    def rank(*content: object) -> bytes:
        return hashlib.sha256(json.dumps([seed, *content]).encode()).digest()

    # Ids with one text stay together, or the model would be tested on what it was taught.
    ranks = {key: rank(text.split()) for key, text in texts.items()}
    if len(set(ranks.values())) < 3:
        ranks = {key: rank(text.split(), key) for key, text in texts.items()}
    order = sorted(set(ranks.values()))
    total = len(order)
    validating = max(1, round(validation * total)) if validation else 0
    testing = max(1, round(test * total)) if test else 0
    testing = min(testing, max(total - 1 - bool(validating), int(total > 1)))
    validating = min(validating, max(total - 1 - testing, 0))
    names = ["test"] * testing + ["validation"] * validating
    held_out = dict(zip(order, names, strict=False))
    return {key: held_out.get(ranks[key], "train") for key in texts}
