"""What `--data` stands for: pairs to train on, and benchmarks that are held out from them."""

import contextlib
import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

from kcode.data.functions import extractor, first_extractor
from kcode.data.functions.function import Function
from kcode.data.functions.languages import language_of
from kcode.data.hub import data_path
from kcode.data.records import EXTENSIONS, extension
from kcode.data.source_folders import Skipped, file_named, files_in
from kcode.data.splits import draw_splits
from kcode.data.starter import STARTER
from kcode.data.vocabularies import WordVocabulary, read_vocabularies
from kcode.errors import InputError
from kcode.tasks.code_search import compat, record_files
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.settings import DataSettings

logger = logging.getLogger(__name__)

_FEWEST_GROUPS = 20  # With fewer files or repositories, whole ones make too coarse a split.


@dataclasses.dataclass(frozen=True)
class Data:
    """`train` has no description in its code. Only a DeepCS folder has `vocabularies`."""

    name: str
    train: Sequence[Function]
    held_out: Mapping[str, Benchmark]
    fingerprint: str
    vocabularies: Mapping[str, WordVocabulary] | None = None
    drawn: tuple[str, ...] = ()  # The splits that were not given.

    def benchmark(self, split: str | None) -> tuple[str, Benchmark]:
        """By default the test split, or else validation."""
        split = split or ("test" if "test" in self.held_out else "validation")
        found = Benchmark(self.train) if split == "train" else self.held_out.get(split)
        if not found:
            raise InputError(
                f"{self.name} has no {split} split, only {', '.join(['train', *self.held_out])}. "
                "Add its files, or give more data to draw it from."
            )
        if len(found.codes) < 2:
            way = f", or a larger --{split}-fraction" * (split != "train")
            raise InputError(
                f"The {split} split of {self.name} has fewer than two described functions, so "
                f"there is nothing to rank. Give more data{way}."
            )
        return split, found


def load_data(settings: DataSettings, recorded: str | None = None) -> Data:
    """Says what was left out. Data with a run's `recorded` fingerprint is read as it was then."""
    name, skipped = settings.data, Skipped()
    path = STARTER if name.lower() == "starter" else data_path(name)
    if not name or not path.exists():
        raise InputError(f"--data={name} is not a file or a folder. Give one, or starter.")
    data = _read(path, settings, skipped, extractor)
    if recorded not in (None, data.fingerprint) and not data.vocabularies:
        with contextlib.suppress(InputError):  # Then it is not what the run had.
            first = _read(path, settings, lost := Skipped(), first_extractor)
            if first.fingerprint == recorded:
                logger.info("The run began with version 1 of the extractor, and keeps its pairs.")
                data, skipped = first, lost
    if path == STARTER:
        data = dataclasses.replace(data, name="kcode's starter tasks")
    sizes = "".join(f", {len(b.queries or b.codes):,} {s}" for s, b in data.held_out.items())
    left_out = f" Left out:{skipped}" * bool(skipped.counts)
    logger.info("Data: %s: %s train%s.%s", data.name, f"{len(data.train):,}", sizes, left_out)
    return data


def _read(path: Path, settings: DataSettings, skipped: Skipped, reader: ModuleType) -> Data:
    if compat.has_part(path, "train", "valid", "test", "use"):
        return _deepcs(path, settings, skipped)
    if not (code_base := file_named(path, record_files.COSQA_CODE)):
        return _split(_marked_functions(path, settings, skipped, reader), settings, skipped)
    codes, held_out = record_files.read_cosqa(code_base, reader)
    train = _pairs(codes, skipped)
    asked = held_out.pop("train", Benchmark([])).queries or ()
    train += [codes[answer]._replace(description=query) for query, answer in asked]
    queries = [benchmark.queries for benchmark in held_out.values()]
    return Data(settings.data, train, held_out, _digest([train, queries]))


def _marked_functions(
    path: Path, settings: DataSettings, skipped: Skipped, reader: ModuleType
) -> list[tuple[Function, str | None]]:
    """A folder stands for its source files, or for its record files if it has none."""
    if any(map(language_of, files_in(path, Skipped()) if path.is_dir() else [path])):
        return [
            (function.undescribed(), None)
            for name, text, language in extractor.source_files(path, skipped)
            for function in reader.functions_in(text, language, name, skipped)
        ]
    marked: list[tuple[Function, str | None]] = []
    for file in files_in(path, skipped) if path.is_dir() else [path]:
        if extension(file) in EXTENSIONS or file == path:
            pairs = record_files.read_pairs(file, settings, skipped, reader)
            marked += ((function.undescribed(), split) for function, split in pairs)
        else:
            skipped.add("neither source code nor records", file)
    return marked


def _deepcs(folder: Path, settings: DataSettings, skipped: Skipped) -> Data:
    vocabularies = read_vocabularies(folder)
    train, rows = compat.read_splits(folder, vocabularies)
    if not rows:
        data = _split([(row, None) for row in train], settings, skipped)
        return dataclasses.replace(data, vocabularies=vocabularies)
    held_out = {split: Benchmark(part) for split, part in rows.items()}
    digest = _digest([part.fingerprint() for part in (train, *rows.values())])
    return Data(settings.data, train, held_out, digest, vocabularies)


def _pairs(functions: Iterable[Function], skipped: Skipped) -> list[Function]:
    """Those with a description, without it in their code, and each once."""
    pairs: dict[str, Function] = {}
    for function in functions:
        where = f"{function.path}:{function.line}" if function.line else function.name
        if not function.description.strip():
            skipped.add("functions with no description", where)
        elif not function.bare.strip():
            skipped.add("descriptions with no code", where)
        elif (key := _digest(_content(function), 32)) in pairs:
            skipped.add("repeated pairs", where)
        else:
            pairs[key] = function.undescribed()
    return list(pairs.values())


def _split(
    marked: Sequence[tuple[Function, str | None]], settings: DataSettings, skipped: Skipped
) -> Data:
    """Draws the splits that are not marked, and keeps what is held out from being trained on."""
    given = {
        split: _pairs((f for f, mark in marked if (mark or "train") == split), skipped)
        for split in ("train", "validation", "test")
    }
    if not any(given.values()):
        raise InputError(
            f"{settings.data} holds no function with a description; give other data."
            + f" Left out:{skipped}" * bool(skipped.counts)
        )
    drawn_splits: tuple[str, ...] = ()
    if "validation" not in {mark for _, mark in marked}:
        pairs, given["train"] = given["train"], []
        is_grouped = len({pair.path for pair in pairs}) >= _FEWEST_GROUPS
        groups = {str(i): p.path if is_grouped else _content(p)[0] for i, p in enumerate(pairs)}
        test = 0 if given["test"] else settings.test_fraction
        drawn_splits = ("validation", "test") if test else ("validation",)
        drawn = draw_splits(groups, test, settings.validation_fraction, settings.split_seed)
        for pair, split in zip(pairs, drawn.values(), strict=True):
            given[split].append(pair)
    held = {text for s in ("validation", "test") for pair in given[s] for text in _content(pair)}
    train = []
    for pair in given.pop("train"):
        if held.isdisjoint(_content(pair)):
            train.append(pair)
        else:
            skipped.add("training pairs whose description or code is held out", pair.name)
    held_out = {split: Benchmark(pairs) for split, pairs in given.items() if pairs}
    return Data(
        settings.data, train, held_out, _digest([train, *given.values()]), drawn=drawn_splits
    )


def _content(function: Function) -> tuple[str, str]:
    return " ".join(function.description.lower().split()), " ".join(function.bare.split())


def _digest(value: object, length: int = 16) -> str:
    digest = hashlib.sha256()
    for piece in _json_pieces(value):
        digest.update(piece.encode())
    return digest.hexdigest()[:length]


def _json_pieces(value: object) -> Iterator[str]:
    """`json.dumps`, with a list's items one at a time, as the whole may be all the data."""
    if not isinstance(value, list):
        yield json.dumps(value)
        return
    yield "["
    for place, item in enumerate(value):
        yield ", " * (place > 0)
        yield from _json_pieces(item)
    yield "]"
