"""A corpus: each distinct kernel of some sources, prepared once and kept in `corpus.sqlite`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kcode.console import progress_bar
from kcode.data.source_folders import Skipped
from kcode.data.splits import draw_splits
from kcode.errors import InputError
from kcode.execution.opencl.lexer import VARIABLE, is_literal, lex
from kcode.execution.opencl.toolchain import Source, Toolchain
from kcode.metrics.features import Features
from kcode.tasks.kernel_synthesis import preparing
from kcode.tasks.kernel_synthesis.settings import DataSettings
from kcode.tasks.kernel_synthesis.sources import read_sources
from kcode.tasks.kernel_synthesis.stores import Store, digest

FILE = "corpus.sqlite"
TABLES = {
    "files": "sha TEXT UNIQUE, path TEXT, characters INTEGER",
    "kernels": "file TEXT, place INTEGER, name TEXT, error TEXT, text TEXT, tokens INTEGER, "
    "grewe JSON TEXT, UNIQUE (file, place)",
    "members": "split TEXT, name TEXT, text TEXT, tokens INTEGER, grewe JSON TEXT",
    "features": "sha TEXT, space TEXT, version TEXT, features JSON TEXT, "
    "UNIQUE (sha, space, version)",
}

_FILES_AT_ONCE = 64  # A kill loses the work on no more.


class Kernel(NamedTuple):
    name: str  # Its file and its name there.
    text: str
    tokens: int
    grewe: dict[str, float] | None  # None for a function of plain C.


@dataclasses.dataclass
class Tally:
    """What became of some sources. A file that fails whole is rejected once."""

    files: int = 0
    kept: int = 0
    rejected: Skipped = dataclasses.field(default_factory=Skipped)
    skipped: Skipped = dataclasses.field(default_factory=Skipped)

    def __str__(self) -> str:
        counts = dict(sorted(self.rejected.counts.items(), key=lambda pair: -pair[1]))
        text = f"{self.kept:,} kernels kept from {self.files:,} files."
        text += f" Rejected:{Skipped(counts, self.rejected.firsts)}" * bool(counts)
        return text + f"\nNot read:{self.skipped}" * bool(self.skipped.counts)


class Corpus:
    """An open `corpus.sqlite`."""

    def __init__(self, store: Store, toolchain: Toolchain) -> None:
        self._store, self._toolchain = store, toolchain

    def prepare(self, names: Sequence[str], takes_c: bool = False) -> tuple[list[Kernel], Tally]:
        """Each distinct kernel in the named sources. No file is prepared twice."""
        tally, kernels = Tally(), dict[str, Kernel]()
        sources = [source for name in names for source in read_sources(name, tally.skipped)]
        keyed = [(digest([preparing.VERSION, takes_c, *_content(s)]), s) for s in sources]
        done = {row["sha"] for row in self._store.rows("SELECT sha FROM files")}
        self._prepare([pair for pair in dict(keyed).items() if pair[0] not in done], takes_c)
        for sha, source in keyed:
            for row in self._store.rows("SELECT * FROM kernels WHERE file = ? ORDER BY place", sha):
                name = f"{source.path}:{row['name']}".rstrip(":")
                if row["error"]:
                    tally.rejected.add(preparing.reason_of(row["error"]), name)
                elif row["text"] in kernels:
                    tally.rejected.add("it repeats another, once both are renamed", name)
                else:
                    kernels[row["text"]] = Kernel(name, row["text"], row["tokens"], row["grewe"])
        tally.files, tally.kept = len(sources), len(kernels)
        if not kernels:
            raise InputError(f"No kernel in {', '.join(names)} compiles. {tally}")
        return list(kernels.values()), tally

    def record(self, splits: dict[str, list[Kernel]]) -> None:
        """Notes what the run in this folder trains on and holds out."""
        with self._store.transaction():
            self._store.rows("DELETE FROM members")
            for split, kernels in splits.items():
                for kernel in kernels:
                    self._store.add("members", split=split, **kernel._asdict())

    def members(self, *splits: str) -> list[Kernel]:
        """The run's OpenCL kernels of some splits: train, validation, test or pretrain."""
        rows = self._store.rows("SELECT * FROM members WHERE grewe IS NOT NULL ORDER BY id")
        return [Kernel(*(row[f] for f in Kernel._fields)) for row in rows if row["split"] in splits]

    def features(self, kernels: Sequence[Kernel], space: str) -> list[Features | None]:
        """None for plain C, and where clang fails. Those of IR are stored as they are found."""
        if space == "grewe":
            return [kernel.grewe for kernel in kernels]
        version = self._toolchain.version(space)
        query = "SELECT sha, features FROM features WHERE space = ? AND version = ?"
        known = {row[0] for row in self._store.rows(query, space, version)}
        texts = [k.text for k in kernels if k.grewe and digest(k.text) not in known]
        with progress_bar(f"{space} of the corpus", len(texts)) as advance:
            for part in _in_parts(texts):
                jobs = [self._toolchain.measuring(Source(text), [space]) for text in part]
                reports = self._toolchain.run(jobs, lambda *_: advance())
                with self._store.transaction():
                    for text, report in zip(part, reports, strict=True):
                        for one in "instcount", "autophase":
                            row = {"space": one, "features": report.features.get(one)}
                            self._store.add("features", sha=digest(text), version=version, **row)
        found = dict(map(tuple, self._store.rows(query, space, version)))
        return [found.get(digest(kernel.text)) for kernel in kernels]

    def _prepare(self, sources: Sequence[tuple[str, Source]], takes_c: bool) -> None:
        with progress_bar("preparing files", len(sources)) as advance:
            for part in _in_parts(sources):
                jobs = [preparing.preparing(self._toolchain, s, takes_c) for _, s in part]
                results = self._toolchain.run(jobs, lambda *_: advance())
                with self._store.transaction():
                    for (sha, source), found in zip(part, results, strict=True):
                        self._store.add(
                            "files", sha=sha, path=source.path, characters=len(source.text)
                        )
                        for place, kernel in enumerate(found):
                            self._store.add("kernels", file=sha, place=place, **kernel._asdict())


@contextlib.contextmanager
def open_corpus(folder: Path, toolchain: Toolchain) -> Iterator[Corpus]:
    with Store(folder / FILE, TABLES) as store:
        yield Corpus(store, toolchain)


def split(kernels: Sequence[Kernel], settings: DataSettings) -> dict[str, list[Kernel]]:
    """Kernels that differ only in names and literals stay together."""
    skeletons = {kernel.text: skeleton(kernel.text) for kernel in kernels}
    shares = settings.test_fraction, settings.validation_fraction
    drawn = draw_splits(skeletons, *shares, settings.split_seed)
    return {s: [k for k in kernels if drawn[k.text] == s] for s in ("train", "validation", "test")}


def skeleton(text: str) -> str:
    """A renamed kernel with one mark for every variable, and one for every literal.

    >>> skeleton("b[0] = sqrt(a.x) + 2.5f;")
    '_ [ 0 ] = sqrt ( _ . _ ) + 0 ;'
    """
    return " ".join(
        "0" if is_literal(t) else "_" if VARIABLE.fullmatch(t) else t for t in lex(text)
    )


def _content(source: Source) -> tuple[object, ...]:
    return source.text, source.path if source.headers else Path(source.path).suffix, source.headers


def _in_parts(items: Sequence) -> list[Sequence]:
    return [items[start : start + _FILES_AT_ONCE] for start in range(0, len(items), _FILES_AT_ONCE)]
