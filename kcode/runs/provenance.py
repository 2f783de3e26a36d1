"""What a model was trained on, and so which examples are held out from it. Imports no JAX.

A run keeps the marks (`kcode.data.marks`) of its splits in `trained_on.json`, after those of the
runs that its model came from. For a run without that file they are made from its data, if that
still has the fingerprint in its config, and are otherwise unknown.
"""

import base64
import collections
import dataclasses
import json
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from kcode.data.corpus_settings import CorpusSettings
from kcode.data.marks import RECOGNISED, Marks, is_in, mark_of
from kcode.data.source_folders import Skipped
from kcode.data.splits import SPLITS, split_named
from kcode.environments.repository.copies import functions_in, shape_of
from kcode.environments.repository.task import RepositoryTask
from kcode.errors import InputError
from kcode.judging.overlap import found_in
from kcode.runs import storage
from kcode.runs.corpora import corpora_of
from kcode.runs.folder import RunFolder, read_config, run_folder_of

logger = logging.getLogger(__name__)

FILE = "trained_on.json"
FORMAT_VERSION = 1

T = TypeVar("T")
U = TypeVar("U")


@dataclasses.dataclass(frozen=True)
class Examples(Generic[T]):
    """A recipe's data, as provenance sees it.

    Attributes:
        recipe: its name.
        fingerprint: what a run on this data has as its input `data`.
        splits: the examples of each split that there is.
        parts: an example's texts. Any one of them identifies it.
        label: what a result calls an example.
        reread: loads the data of one of the recipe's runs, as that is now.
        drawn: the splits that kcode drew, and that an edit of the data therefore changes.
        is_published: whether it is a public benchmark, from which nothing may be left out.
        passages: what would give an example away if a longer training text held it.
        on_purpose: the flag that scores what was trained on.
    """

    recipe: str
    fingerprint: str
    splits: Mapping[str, Sequence[T]]
    parts: Callable[[T], Sequence[str]]
    label: Callable[[T], str]
    reread: "Callable[[RunRecord], Examples[Any]]"
    drawn: Collection[str] = ()
    is_published: bool = False
    passages: Callable[[T], Sequence[str | None]] | None = None
    on_purpose: str = "--split=all"

    def marks(self, examples: Sequence[T]) -> Marks:
        return Marks.of(len(examples), enumerate(map(self.parts, examples)), lines=False)


@dataclasses.dataclass
class RunRecord:
    """What one run learned from. `marks` has a table for each split, or is None if not known."""

    recipe: str
    folder: str
    settings: dict[str, Any]
    fingerprint: str | None
    distinct: int = 0  # Training examples.
    marks: dict[str, np.ndarray] | None = None

    def is_of(self, data: Examples[Any]) -> bool:
        return (self.recipe, self.fingerprint) == (data.recipe, data.fingerprint)


class HeldOut(NamedTuple, Generic[T]):
    """What to score, which a limit may have cut from a `total`, and how many were `left_out`."""

    examples: Sequence[T]
    total: int
    left_out: int = 0

    def first(self, limit: int | None) -> "HeldOut[T]":
        if limit is None or limit >= len(self.examples):
            return self
        return self._replace(examples=[self.examples[place] for place in range(limit)])


class Provenance(Generic[T]):
    """Sets some data against the runs that made a model.

    Args:
        runs: oldest first. There are none for a pretrained model.
        data: what is to be scored.
    """

    def __init__(self, runs: list[RunRecord], data: Examples[T]) -> None:
        self._runs, self._data = runs, data
        self._sources: dict[int, Examples[Any] | None] = {}
        self._is_training = self._is_stored = self._added_later = False

    @classmethod
    def of_model(cls, model: str, data: Examples[T]) -> Self:
        return cls(_runs_of(model), data)

    @classmethod
    def of_run(
        cls, run: RunFolder, model: str | None, data: Examples[T], afresh: bool = False
    ) -> Self:
        """For a run that trains on `data`, and resumes unless it starts `afresh`."""
        folder = str(run.path)
        stored = None if afresh else _read(folder, data.fingerprint)
        if stored:
            self = cls(stored[0], data)
            self._is_stored, self._added_later = True, stored[1]
        else:
            where = folder if storage.is_remote(run.path) else os.path.abspath(folder)
            own = RunRecord(data.recipe, where, {}, data.fingerprint)
            self = cls([*_runs_of(model or ""), own], data)
            has_trained = not afresh and {"checkpoints", "model"} & {*storage.names(run.path)}
            self._added_later = bool(has_trained)
        self._is_training = True
        return self

    def about(self, data: Examples[U]) -> "Provenance[U]":
        """Sets other data against the same runs."""
        return Provenance(self._runs, data)

    def store(self, run: RunFolder) -> None:
        """Writes the record, once the run has begun."""
        if self._is_stored or not run.writer:
            return
        self._runs[-1].settings, runs = _settings(read_config(str(run.path)) or {}), []
        for one in self._runs:
            tables = (self._marks(one) or {}).items()
            packed = {split: base64.b64encode(table.data).decode() for split, table in tables}
            runs.append(vars(one) | {"marks": packed or None})
        content = {"format_version": FORMAT_VERSION, "added_later": self._added_later}
        run.write_json(FILE, content | {"runs": runs})

    def held_out(self, split: str, examples: Sequence[T], limit: int | None = None) -> HeldOut[T]:
        """The first `limit` of a split's `examples` that the model has not learned from.

        For `test`, those that a run validated on count as learned from. An example that a run held
        out itself stays, also where a new draw has put it in another split. Only `validation` and
        `test` are changed, and not in a run that began before it had a record.
        """
        data, split = self._data, split_named(split) or ""
        unchanged = HeldOut(examples, len(examples)).first(limit)
        if split not in SPLITS[1:] or data.is_published or self._added_later or not self._runs:
            return unchanged
        last = self._runs[-1]
        is_redrawn = split in data.drawn and last.recipe == data.recipe and not last.is_of(data)
        if is_redrawn and not self._marks(last):
            raise InputError(
                f"The data of {last.folder} has changed since the run, which kept no record of it, "
                f"so a {split} split drawn now could hold what it trained on. Put that data back "
                "as it was (running the training command once more then records it), or give "
                f"data whose split is marked, and that you know to be held out. {data.on_purpose} "
                "gives a score that is not held out."
            )
        others = [one for one in self._runs if not one.is_of(data) and self._marks(one)]
        if not others or not examples:
            return unchanged
        is_kept = ~_is_learned(data.marks(examples), others, split)
        kept = [examples[place] for place in np.flatnonzero(is_kept).tolist()]
        left_out = len(examples) - len(kept)
        for name, rest in data.splits.items() if is_redrawn else ():
            if name != split and (name == "train" or name in data.drawn):
                marks, tables = data.marks(rest), self._marks(last) or {}
                own, *foreign = (marks.scores(tables[s]) for s in sorted(SPLITS, key=split.__ne__))
                is_own = own > np.max(foreign, axis=0).clip(RECOGNISED)
                is_own &= ~_is_learned(marks, others, split)
                kept += [rest[place] for place in np.flatnonzero(is_own).tolist()]
        if not kept and self._is_training:
            logger.warning("--model has learned from all of the %s split already.", split)
            return unchanged
        if not kept:
            raise InputError(
                f"The model has learned from all {left_out:,} of these examples, so none is held "
                f"out. Give other --data, or score them on purpose with {data.on_purpose}."
            )
        if left_out:
            logger.info("Left out of %s, as the model has learned from them: %d.", split, left_out)
        return HeldOut(kept[:limit], len(kept), left_out)

    def is_trained_on(self, examples: Sequence[T]) -> np.ndarray:
        """`[examples]`, true for those that are known to be."""
        marks, found = self._data.marks(examples), np.zeros(len(examples), bool)
        for tables in filter(None, map(self._marks, self._runs)):
            scores = marks.scores(tables["train"])
            if marks.are_documents:  # One that the run held out may be mostly a common licence.
                scores[scores < marks.scores(tables["validation"])] = 0
            found |= scores > RECOGNISED
        return found

    def earlier_documents(self) -> Iterator[str]:
        """What `causal_lm` runs on other data than this have trained on, as far as it is there."""
        for run in self._runs:
            if run.recipe == "causal_lm" and not run.is_of(self._data):
                yield from _documents(run, set())

    def notes(self, scored: HeldOut[T]) -> dict[str, Any]:
        """What stands beside a score. `seen_in_training` is empty only if that is certain."""
        data, examples, seen = self._data, scored.examples, None
        if self._runs:
            found = set(np.flatnonzero(self.is_trained_on(examples)).tolist())
            are_certain = [self._search(one, examples, found) for one in self._runs]
            if found or all(are_certain):
                seen = [data.label(examples[place]) for place in sorted(found)]
        return {"seen_in_training": seen, "left_out_as_seen": scored.left_out}

    def _search(self, run: RunRecord, examples: Sequence[T], found: set[int]) -> bool:
        """Adds those with a passage in the run's texts. Returns whether none can be missing."""
        is_known = run.recipe == self._data.recipe and bool(self._marks(run))
        if not (passages_of := self._data.passages):
            return is_known
        passages = {str(place): passages_of(one) for place, one in enumerate(examples)}
        if run.recipe == "causal_lm":
            met: set[int] = set()
            documents = _noting_copies(_documents(run, met), examples, found)
            found.update(map(int, found_in(documents, passages)))
            collections.deque(documents, maxlen=0)  # A search for nothing reads none of them.
            return bool(run.marks) and len(met) >= run.distinct
        if is_known and (source := self._source(run)):
            texts = (text for one in source.splits["train"] for text in source.parts(one))
            found.update(map(int, found_in(texts, passages)))
        return is_known

    def _marks(self, run: RunRecord) -> dict[str, np.ndarray] | None:
        if run.marks is None and not self._is_stored and (source := self._source(run)):
            run.marks = {}
            for split in SPLITS:
                marks = source.marks(source.splits.get(split, ()))
                run.marks[split] = marks.table()
                run.distinct = marks.distinct() if split == "train" else run.distinct
        return run.marks

    def _source(self, run: RunRecord) -> Examples[Any] | None:
        """The run's data, if that can still be had as it was."""
        if run.is_of(self._data):
            return self._data
        if run.recipe == self._data.recipe and id(run) not in self._sources:
            logger.info("Reading the data of %s.", run.folder)
            try:
                source = self._data.reread(run)
                self._sources[id(run)] = source if run.is_of(source) else None
            except InputError as error:
                logger.info("It cannot be read: %s", error)
                self._sources[id(run)] = None
        return self._sources.get(id(run))


def run_config(model: str) -> dict[str, Any] | None:
    """The config of the run that made a local model, if one did."""
    folder = _run_folder(model)
    return read_config(folder) if folder else None


def _is_learned(marks: Marks, runs: Sequence[RunRecord], split: str) -> np.ndarray:
    """`[examples]`: whether each is more like what a run learned from than what it held out.

    Of those that are as like the one as the other, only unchanged ones count as held out.
    """
    found = np.zeros(marks.size, bool)
    for tables in (run.marks for run in runs if run.marks):
        own = marks.scores(tables[split])
        own = np.where(own < marks.totals(), own - 1e-4, own).clip(RECOGNISED)
        for earlier in SPLITS[: SPLITS.index(split)]:
            found |= marks.scores(tables[earlier]) > own
    return found


def _documents(run: RunRecord, met: set[int]) -> Iterator[str]:
    """Those of a run's corpus that it trained on and that are still there. Notes them in `met`."""
    try:
        corpus, _ = corpora_of(CorpusSettings.of_run(run.settings))
        logger.info("Looking for what is scored in %s.", corpus.name)
        for text, _ in corpus.documents(Skipped()):
            if not run.marks or is_in(mark := mark_of(text), run.marks["train"]):
                met.update([int(mark)] if run.marks else [])
                yield text
    except InputError as error:
        logger.warning("The training data was not searched for what is scored: %s", error)


def _noting_copies(texts: Iterator[str], examples: Sequence[Any], found: set[int]) -> Iterator[str]:
    """Adds the places of a repository's tasks whose function, however short or renamed, is met."""
    places = collections.defaultdict(list)
    for place, one in enumerate(examples):
        if isinstance(one, RepositoryTask):
            places[shape_of(one.code)].append(place)
    for text in texts:
        for function in functions_in(text) if places else ():
            found.update(places.get(function.shape, ()))
        yield text


def _run_folder(model: str) -> str | None:
    """A link to a run's `model/` counts as that."""
    names = model, model and os.path.realpath(os.path.expanduser(model))
    return next((f for f in map(run_folder_of, names) if f and read_config(f)), None)


def _runs_of(model: str, later: Collection[str] = ()) -> list[RunRecord]:
    """The runs that made a model, oldest first."""
    if not (folder := _run_folder(model)) or (folder := os.path.realpath(folder)) in later:
        return []
    config = read_config(folder) or {}
    settings, fingerprint = _settings(config), config["inputs"].get("data")
    if stored := _read(folder, fingerprint):
        stored[0][-1].settings = settings  # The data may have moved since.
        return stored[0]
    earlier = _runs_of(settings.get("model") or "", [*later, folder])
    return [*earlier, RunRecord(config["recipe"], folder, settings, fingerprint)]


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's, but for `--notify`, which may hold a secret."""
    return {name: value for name, value in config["settings"].items() if name != "notify"}


def _read(folder: str, fingerprint: str | None) -> tuple[list[RunRecord], bool] | None:
    """A record's `runs` and `added_later`, if the folder has one of a run on that data."""
    path = storage.as_path(folder) / FILE
    with storage.reporting(f"read {path}"):
        if (content := storage.read(path)) is None:
            return None
    try:
        record = json.loads(content)
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has the format {record['format_version']}. Upgrade kcode.")
        runs = [RunRecord(**one | {"marks": _tables(one["marks"])}) for one in record["runs"]]
        return (runs, record["added_later"]) if runs[-1].fingerprint == fingerprint else None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Restore it from a copy, or delete it and run the "
            "training command again."
        ) from None


def _tables(packed: Mapping[str, str] | None) -> dict[str, np.ndarray] | None:
    if packed is None:
        return None
    return {s: np.frombuffer(base64.b64decode(packed[s], validate=True), "<u8") for s in SPLITS}
