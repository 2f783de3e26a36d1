"""BenchPress's beam search. A generation follows from the one before and the seed alone, and is
stored whole or not at all, so a search that was killed resumes to the same rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kcode.errors import InputError
from kcode.metrics.features import SPACES, Features, distance, proximity
from kcode.tasks.kernel_synthesis.filling import Filled, Filler, kernel_row, prompt_row
from kcode.tasks.kernel_synthesis.holes import Holes, holed
from kcode.tasks.kernel_synthesis.settings import SearchingSettings
from kcode.tasks.kernel_synthesis.stores import Store, digest
from kcode.tasks.kernel_synthesis.targets import Target
from kcode.tasks.kernel_synthesis.tokenizer import HOLE, MASK
from kcode.tasks.kernel_synthesis.trained import Trained

FILE = "search.sqlite"
TABLES = {
    "searches": "sha TEXT UNIQUE, name TEXT, source TEXT, space TEXT, version TEXT, "
    "target JSON TEXT, model TEXT, settings JSON TEXT, start JSON TEXT",
    "generations": "search TEXT, generation INTEGER, candidates INTEGER, compiled INTEGER, "
    "distance REAL, feeds JSON TEXT, UNIQUE (search, generation)",
    "survivors": "search TEXT, generation INTEGER, sha TEXT, text TEXT, tokens INTEGER, "
    "features JSON TEXT, distance REAL, writes INTEGER, parent TEXT, UNIQUE (search, sha)",
    "candidates": "search TEXT, generation INTEGER, place INTEGER, parent TEXT, holed JSON TEXT, "
    "hidden INTEGER, new_ids JSON TEXT, text TEXT, error TEXT, features JSON TEXT, distance REAL, "
    "UNIQUE (search, generation, place)",
}


class Survivor(NamedTuple):
    text: str
    features: dict[str, float]
    distance: float
    generation: int


class Outcome(NamedTuple):
    """`survivors` are all that any generation kept, nearest first. There are none if none compiled."""

    key: str
    target: Target
    survivors: list[Survivor]
    distances: list[float]  # The least so far, after each generation.
    candidates: int
    compiled: int

    def summary(self) -> dict[str, Any]:
        best = self.survivors[0] if self.survivors else None
        return {
            "name": self.target.name,
            "target": self.target.features,
            "distance": best and best.distance,
            "proximity": best and proximity(best.distance, self.target.features),
            "features": best and best.features,
            "generations": len(self.distances),
            "candidates": self.candidates,
            "compile_rate": self.compiled / self.candidates,
        }


class Beam:
    """Searches one space with one model. A feed is a kernel's text, or the prompt."""

    def __init__(
        self, trained: Trained, settings: SearchingSettings, space: str, store: Store
    ) -> None:
        self.trained, self.settings, self.space, self._store = trained, settings.beam, space, store
        model, using = trained.model, settings.using
        self.version = trained.toolchain.version(space)
        if settings.beam.direct and space not in model.layout.sizes.directed:
            raise InputError(f"This model cannot read a target; train one with --directed={space}.")
        if settings.beam.start in ("nearest", "corpus") and not trained.kernels():
            raise InputError(f"--start={settings.beam.start} needs a run folder as --model.")
        self._prompt = prompt_row(model, trained.prompt, needs_hole=False)
        self._filler = Filler(model, trained.toolchain, using.filling, using.common.seed)
        self._holes = Holes(model.tokenizer, settings.holes)
        # All that a search's rows depend on. A greater depth goes on from a lesser one's.
        self._identity = settings.beam.flat() | settings.holes.flat() | using.filling.flat()
        self._identity |= {"seed": using.common.seed, "prompt": trained.prompt}
        del self._identity["depth"], self._identity["decode_batch_size"]

    def toward(
        self, target: Target, number: int = 0, advance: Callable[[], None] = lambda: None
    ) -> Outcome:
        """Runs the generations that are not stored yet. `number` picks the start in a corpus."""
        model, store, depth = self.trained.model, self._store, self.settings.depth
        place = number if self.settings.start == "corpus" else 0
        seed = digest([target.features, self._identity["seed"], place])
        key = digest([seed, self.space, self.version, model.fingerprint, self._identity])
        if not store.rows("SELECT id FROM searches WHERE sha = ?", key):
            row = {"name": target.name, "source": target.source, "target": target.features}
            row |= {"space": self.space, "version": self.version, "model": model.fingerprint}
            store.add(
                "searches",
                sha=key,
                **row,
                settings=self._identity,
                start=self._start(target, place),
            )
        feeds, distances = (
            store.rows("SELECT start FROM searches WHERE sha = ?", key)[0][0],
            [np.inf],
        )
        query = "SELECT * FROM generations WHERE search = ? AND generation = ?"
        candidates = compiled = 0
        for generation in range(depth + 1):
            if not store.rows(query, key, generation):
                self._generation(key, seed, target, feeds, generation)
            (done,) = store.rows(query, key, generation)
            feeds, gap = done["feeds"], np.inf if done["distance"] is None else done["distance"]
            candidates, compiled = candidates + done["candidates"], compiled + done["compiled"]
            distances.append(min(distances[-1], gap))
            advance()
            if gap == 0:
                break
        query = "SELECT * FROM survivors WHERE search = ? AND generation <= ? ORDER BY distance, NOT writes, id"
        survivors = [
            Survivor(*(row[f] for f in Survivor._fields)) for row in store.rows(query, key, depth)
        ]
        return Outcome(key, target, survivors, distances[1:], candidates, compiled)

    @functools.cached_property
    def known(self) -> list[tuple[Features, str]]:
        """The features and text of each kernel that the model was trained on."""
        kernels, corpus = self.trained.kernels(), self.trained.corpus
        found = corpus.features(kernels, self.space) if corpus else []
        return [(each, kernel.text) for kernel, each in zip(kernels, found, strict=True) if each]

    def nearest(self, target: Target) -> list[tuple[float, str]]:
        """The distance and text of each of those, nearest first."""
        return sorted((distance(features, target.features), text) for features, text in self.known)

    def _start(self, target: Target, place: int) -> list[str]:
        start, width = self.settings.start, self.settings.beam_width
        if start == "prompt":
            return [self.trained.prompt]
        if start == "earlier":
            query = "SELECT DISTINCT text, features FROM survivors JOIN searches ON search = searches.sha WHERE space = ? AND version = ?"
            rows = self._store.rows(query, self.space, self.version)
            ranked = sorted((distance(features, target.features), text) for text, features in rows)
            texts = [text for _, text in ranked]
        else:
            is_near = start == "nearest"
            texts = (
                [t for _, t in self.nearest(target)]
                if is_near
                else [k.text for k in self.trained.kernels()]
            )
        if not (texts := [text for text in texts if self._fits(text)]):
            raise InputError(f"--start={start} has no kernel to start from; use --start=prompt.")
        return [texts[place % len(texts)]] if start == "corpus" else texts[:width]

    def _generation(
        self, key: str, seed: str, target: Target, feeds: Sequence[str], generation: int
    ) -> None:
        settings, space, model = self.settings, self.space, self.trained.model
        random = np.random.RandomState([int(seed[:8], 16), generation])
        share = settings.workload * (settings.beam_width if len(feeds) == 1 else 1)
        parents, inputs, hidden = [], [], []
        for feed in feeds:
            row = self._prompt if feed == self.trained.prompt else kernel_row(model, feed)
            for _ in range(share):
                room = model.layout.sizes.sequence_length - len(row)
                spans = [] if {HOLE, MASK} & set(row) else self._holes.spans(row, random, room)
                parents.append(feed)
                inputs.append(holed(row, spans))
                hidden.append(int(sum(stop - start for start, stop in spans)))
        keys = [[seed, generation, place] for place in range(len(inputs))]
        wish = (space, target.features) if self._is_direct(target) else None
        filled = self._filler.fill(inputs, keys, [wish] * len(inputs), [space])

        gaps = {
            n: distance(one.report.features[space], target.features)
            for n, one in enumerate(filled)
            if not one.report.error
        }
        firsts = {filled[n].text: n for n in reversed(gaps)}
        ranked = sorted(firsts.values(), key=lambda n: (gaps[n], not filled[n].report.writes, n))
        kept = _with_dropout(
            [n for n in ranked if self._fits(filled[n].text)],
            gaps,
            settings.beam_width,
            settings.beam_dropout,
            random,
        )
        with self._store.transaction():
            where = {"search": key, "generation": generation}
            # The nearest are recorded even if dropout takes their places in the beam.
            for n in dict.fromkeys([*ranked[: settings.beam_width], *kept]):
                text, report = filled[n].text, filled[n].report
                row = {"sha": digest(text), "text": text, "tokens": len(report.tokens)}
                row |= {"features": report.features[space], "writes": report.writes}
                self._store.add("survivors", **where, **row, distance=gaps[n], parent=parents[n])
            for n, one in enumerate(filled if settings.store_candidates else ()):
                row = {"place": n, "parent": parents[n], "holed": inputs[n], "hidden": hidden[n]}
                self._store.add(
                    "candidates", **where, **row, **_described(one, space), distance=gaps.get(n)
                )
            counts = {"candidates": len(filled), "compiled": len(gaps)}
            following = [filled[n].text for n in kept] or list(feeds)
            self._store.add(
                "generations",
                **where,
                **counts,
                distance=min(gaps.values(), default=None),
                feeds=following,
            )

    def _is_direct(self, target: Target) -> bool:
        is_whole = len(target.features) == len(SPACES[self.space])
        if self.settings.direct and not is_whole:
            raise InputError(f"--direct needs a target with every feature of {self.space}.")
        is_able = self.space in self.trained.model.layout.sizes.directed
        return is_able and is_whole and self.settings.direct is not False

    def _fits(self, text: str) -> bool:
        model = self.trained.model
        space = self.space if self.space in model.layout.sizes.directed else None
        return text.isascii() and len(kernel_row(model, text)) <= model.layout.longest_row(space)


def _with_dropout(
    ranked: Sequence[int],
    gaps: dict[int, float],
    width: int,
    chance: float,
    random: np.random.RandomState,
) -> list[int]:
    """The first `width`, each of which may swap with one of the rest unless it is exact."""
    kept, rest = list(ranked[:width]), list(ranked[width:])
    for place, candidate in enumerate(kept):
        if rest and gaps[candidate] and random.rand() < chance:
            kept[place] = rest.pop(random.randint(len(rest)))
    return kept


def _described(candidate: Filled, space: str) -> dict[str, object]:
    text, _, new_ids, report = candidate
    return {
        "text": text,
        "new_ids": new_ids,
        "error": report.error,
        "features": report.features.get(space),
    }
