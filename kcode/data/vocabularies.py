"""Deep Code Search's four vocabularies of whole words."""

import collections
import json
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from kcode.data.source_folders import file_named
from kcode.errors import InputError

FIELDS = ("name", "apiseq", "tokens", "desc")
OLD_FIELDS = {"name": "methname"}

_SPECIAL = ("<pad>", "<s>", "</s>", "<unk>")


class WordVocabulary:
    """Words by id. The unknown word is `<unk>`, or `UNK` in the original's older files."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids, self.size = dict(ids), max(ids.values()) + 1
        self.unknown = ids["<unk>"] if "<unk>" in ids else ids["UNK"]
        self.words = {index: word for word, index in ids.items()}

    @classmethod
    def learned(cls, words: Iterable[str], size: int) -> Self:
        common = [w for w, _ in collections.Counter(words).most_common() if w not in _SPECIAL]
        return cls({word: index for index, word in enumerate([*_SPECIAL, *common][:size])})

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self.ids.get(word, self.unknown) for word in words]


def find_file(folder: Path, part: str, field: str, *extensions: str) -> Path | None:
    """`PART.FIELD.EXTENSION`, under the newer name of the field or the older."""
    names = field, OLD_FIELDS.get(field, field)
    paths = (file_named(folder, f"{part}.{name}.{end}") for end in extensions for name in names)
    return next(filter(None, paths), None)


def read_vocabularies(folder: Path) -> dict[str, WordVocabulary]:
    vocabularies = {}
    for field in FIELDS:
        if not (path := find_file(folder, "vocab", field, "json", "pkl")):
            raise InputError(
                f"{folder} has no vocab.{field}.json. Put the four vocabularies there."
            )
        vocabularies[field] = _read(path)
    return vocabularies


def write_vocabularies(vocabularies: Mapping[str, WordVocabulary], folder: Path) -> None:
    for field, vocabulary in vocabularies.items():
        (folder / f"vocab.{field}.json").write_text(json.dumps(vocabulary.ids) + "\n")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is never loaded")


def _read(path: Path) -> WordVocabulary:
    try:
        with path.open("rb") as file:
            is_json = path.suffix.lower() == ".json"
            ids: Any = (
                json.load(file) if is_json else _PlainUnpickler(file, encoding="utf-8").load()
            )
    except Exception as error:  # A damaged pickle can raise any kind.
        raise InputError(f"{path} cannot be read ({error}). Copy it again.") from None
    if not isinstance(ids, dict) or not all(
        isinstance(word, str) and type(index) is int and 0 <= index < 2**24
        for word, index in ids.items()
    ):
        raise InputError(f"{path} must be one object that gives each word's id, from 0.")
    if not {"<unk>", "UNK"} & ids.keys():
        raise InputError(f"{path} has no id for unknown words; add `<unk>`.")
    return WordVocabulary(ids)
