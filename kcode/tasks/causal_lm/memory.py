"""A corpus as a run remembers it. An example is a document's digest in the token cache."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kcode.data.blocks import Stream
from kcode.data.corpus import Corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.marks import Marks
from kcode.data.source_folders import Skipped
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.models.language_model import LanguageModel
from kcode.runs.corpora import corpora_of
from kcode.runs.provenance import Examples, HeldOut, Provenance, RunRecord
from kcode.tasks.causal_lm import humaneval, streams


@dataclasses.dataclass(frozen=True)
class Documents(Examples[bytes]):
    """Their texts are streamed from the `corpora`, and `places` notes where each was found."""

    corpora: Sequence[Corpus] = ()
    places: dict[bytes, str] = dataclasses.field(default_factory=dict)

    def marks(self, examples: Sequence[bytes]) -> Marks:
        parts = ((place, [text]) for place, text in self.texts(examples))
        return Marks.of(len(examples), parts, lines=True)

    def texts(self, examples: Sequence[bytes]) -> Iterator[tuple[int, str]]:
        """Each with its place among the `examples`."""
        wanted = {digest: place for place, digest in enumerate(examples)}
        for corpus in self.corpora if wanted else ():
            for text, where in corpus.documents(Skipped()):
                # NumPy drops the zero bytes at a string's end.
                if (digest := hashlib.sha256(text.encode()).digest()[:16].rstrip(b"\0")) in wanted:
                    self.places[digest] = where
                    yield wanted.pop(digest), text
                    if not wanted:
                        return
        if wanted:
            raise InputError(f"{self.corpora[-1].name} changed while it was read; run this again.")


@dataclasses.dataclass(frozen=True)
class Reader:
    """Makes examples for one model, whose tokens decide how much of a corpus is held out."""

    model: LanguageModel
    cache_dir: Path | None

    def documents(
        self,
        corpora: Sequence[Corpus | None],
        train: Stream | None = None,
        validation: Stream | None = None,
    ) -> Documents:
        """With `train` and no second corpus, `validation` was drawn. Without, nothing is split."""
        splits, places = {"train": train, "validation": validation}, dict[bytes, str]()
        found = [corpus for corpus in corpora if corpus]
        return Documents(
            "causal_lm",
            train.fingerprint() if train else "",
            {name: digests(stream) for name, stream in splits.items() if stream},
            parts=lambda _: (),
            label=places.__getitem__,
            reread=self._reread,
            drawn=["validation"] if train and not found[1:] else [],
            corpora=found[::-1],
            places=places,
        )

    def tasks(self) -> Examples[ProgramTask]:
        return Examples(
            "causal_lm",
            "",
            {},
            parts=lambda task: (task.code or task.text,),
            label=lambda task: task.id,
            reread=self._reread,
            is_published=True,
            passages=humaneval.passages,
        )

    def _reread(self, run: RunRecord) -> Documents:
        corpora = corpora_of(settings := CorpusSettings.of_run(run.settings))
        train, validation = streams.split_streams(corpora, self.model, settings, self.cache_dir)
        return self.documents(corpora, train, validation)


def held_out(
    provenance: Provenance[bytes], split: str, stream: Stream, limit: int | None = None
) -> tuple[Stream, HeldOut[bytes]]:
    """The stream without what the model has learned from."""
    kept = provenance.held_out(split, digests(stream), limit)
    return Stream(stream.corpus, np.isin(stream.corpus.index["digest"], kept.examples)), kept


def digests(stream: Stream) -> list[bytes]:
    return stream.corpus.index["digest"][stream.chosen].tolist()
