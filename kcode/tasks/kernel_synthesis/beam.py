"""BenchPress's beam search. A generation follows from the one before and the seed alone, and is
stored whole or not at all, so a search that was killed resumes to the same rows."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from kcode.errors import InputError
from kcode.execution.opencl.lexer import lex
from kcode.metrics.features import SPACES, Features, distance
from kcode.tasks.kernel_synthesis.checks import refuse_idle_prompt
from kcode.tasks.kernel_synthesis.edits import Edit, Editor
from kcode.tasks.kernel_synthesis.filling import Filled, Filler, prompt_row
from kcode.tasks.kernel_synthesis.layouts import Wish
from kcode.tasks.kernel_synthesis.presets import PLAIN_SEARCH
from kcode.tasks.kernel_synthesis.recombinations import Recombinations
from kcode.tasks.kernel_synthesis.search_rows import Outcome, Survivor
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, BeamSettings, SearchingSettings
from kcode.tasks.kernel_synthesis.stores import Store, digest
from kcode.tasks.kernel_synthesis.targets import Target
from kcode.tasks.kernel_synthesis.tokenizer import HOLE, MASK
from kcode.tasks.kernel_synthesis.trained import Trained

_RECOMBINATIONS = 0.25
_FULL_TOKENS = 2000  # Measuring costs by the token, so a longer feed has fewer candidates.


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
        self._start_from = start = settings.beam.start
        if start is None:
            is_plain = trained.prompt == EMPTY_PROMPT and trained.kernels()
            self._start_from = "nearest" if is_plain else "prompt"
        elif start in ("nearest", "corpus") and not trained.kernels():
            raise InputError(f"--start={start} needs a run folder as --model.")
        refuse_idle_prompt(start, trained.prompt)
        self._prompt = prompt_row(model, trained.prompt, needs_hole=False)
        self._has_hole = bool({HOLE, MASK} & set(self._prompt))
        if (share := settings.beam.recombinations) and space != "grewe":
            raise InputError("--recombinations needs --space=grewe, whose counts add up; drop it.")
        self._recombinations = _RECOMBINATIONS * (space == "grewe") if share is None else share
        seed, locates = using.common.seed, bool(self._recombinations)
        self._filler = Filler(model, trained.toolchain, using.filling, seed, locates=locates)
        self._can_direct = (
            space in model.layout.sizes.directed and settings.beam.direct is not False
        )
        longest = model.layout.longest_row(space if self._can_direct else None)
        self._editor = Editor(model, settings.holes, longest, settings.beam.insertions)
        # All that a search's rows depend on. A greater depth goes on from a lesser one's.
        self._identity = settings.beam.flat() | settings.holes.flat() | using.filling.flat()
        self._identity |= {"seed": seed, "prompt": trained.prompt}
        self._identity |= {"start": self._start_from, "recombinations": self._recombinations}
        del self._identity["depth"], self._identity["decode_batch_size"]
        self._is_plain = all(self._identity[name] == v for name, v in PLAIN_SEARCH.items())

    def toward(
        self, target: Target, number: int = 0, advance: Callable[[], None] = lambda: None
    ) -> Outcome:
        """Runs the generations that are not stored yet. `number` picks the start in a corpus."""
        model, store, depth = self.trained.model, self._store, self.settings.depth
        place = number if self._start_from == "corpus" else 0
        seed = digest([target.features, self._identity["seed"], place])
        own = {k: v for k, v in self._identity.items() if (k, v) not in PLAIN_SEARCH.items()}
        key = digest([seed, self.space, self.version, model.fingerprint, own])
        share, prompt = self._recombinations, self.trained.prompt
        recombinations = Recombinations(store, key, target.features, share, prompt)
        wish, query = self._wish(target), "SELECT start FROM searches WHERE sha = ?"
        if not store.rows(query, key):
            row: dict[str, Any] = {"name": target.name, "source": target.source}
            row |= {"space": self.space, "version": self.version, "target": target.features}
            row |= {"model": model.fingerprint, "settings": self._identity}
            store.add("searches", sha=key, **row, start=self._start(target, place))
        feeds, distances = store.rows(query, key)[0][0], [np.inf]
        query = "SELECT * FROM generations WHERE search = ? AND generation = ?"
        candidates = compiled = 0
        for generation in range(depth + 1):
            if not store.rows(query, key, generation):
                self._generation(key, (seed, generation), target, wish, feeds, recombinations)
            (done,) = store.rows(query, key, generation)
            feeds, gap = done["feeds"], np.inf if done["distance"] is None else done["distance"]
            candidates, compiled = candidates + done["candidates"], compiled + done["compiled"]
            distances.append(min(distances[-1], gap))
            advance()
            if gap == 0:
                break
        query = "SELECT * FROM survivors WHERE search = ? AND generation <= ?"
        query += " ORDER BY distance, NOT writes, id"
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
        start = self._start_from
        if start == "prompt":
            return [self.trained.prompt]
        if start == "earlier":
            query = "SELECT DISTINCT text, features FROM survivors JOIN searches"
            query += " ON search = searches.sha WHERE space = ? AND version = ?"
            rows = self._store.rows(query, self.space, self.version)
            texts = [t for _, t in sorted((distance(f, target.features), t) for t, f in rows)]
        elif start == "nearest":
            texts = [text for _, text in self.nearest(target)]
        else:
            texts = [kernel.text for kernel in self.trained.kernels()]
            texts = texts[place % len(texts) :] + texts[: place % len(texts)]
        count = 1 if start == "corpus" else self.settings.beam_width
        if not (feeds := list(itertools.islice(filter(self._editor.can_edit, texts), count))):
            raise InputError(f"--start={start} has no kernel to start from; use --start=prompt.")
        return feeds

    def _generation(
        self,
        key: str,
        seed: tuple[str, int],
        target: Target,
        wish: Wish | None,
        feeds: list[str],
        recombinations: Recombinations,
    ) -> None:
        """`seed` is the search's, and the generation's number."""
        settings, space = self.settings, self.space
        random = np.random.RandomState([int(seed[0][:8], 16), seed[1]])
        parents = [feed for feed in feeds for _ in range(self._workload(feed, len(feeds)))]
        made = recombinations.made(parents, seed[1], random)
        lacking = recombinations.lacking(parents) if self._has_hole else {}
        fresh = {n: (space, counts) for n, counts in lacking.items()}  # Begun from the prompt.
        parents = [self.trained.prompt if n in fresh else one for n, one in enumerate(parents)]
        places = [n for n in range(len(parents)) if n not in made]
        edits = {n: self._cut(parents[n], random) for n in places}
        splices = {i: spliced for i, n in enumerate(places) if (spliced := edits[n].spliced)}
        # A slice's features are not its kernel's, so the target would mislead the model there.
        wishes = [None if edits[n].spliced else wish and fresh.get(n, wish) for n in places]
        rows, keys = [edits[n].row for n in places], [[*seed, n] for n in places]
        filled = self._filler.fill(rows, keys, wishes, [space], splices)
        for n, one in zip(made, self._filler.judged([*made.values()], [space]), strict=True):
            filled.insert(n, one)
            edits[n] = Edit([])

        found = {n: one.report.features.get(space) for n, one in enumerate(filled)}
        compiled = [n for n, features in found.items() if features]
        eligible = _useful(compiled, filled) if settings.must_write else compiled
        gaps = {n: distance(found[n] or {}, target.features) for n in eligible}
        firsts = {filled[n].text: n for n in reversed(gaps)}
        ranked = sorted(firsts.values(), key=lambda n: (gaps[n], not filled[n].report.writes, n))
        kept = _with_dropout(ranked, gaps, settings, random)
        following = [filled[n].text for n in kept if self._editor.can_edit(filled[n].text)]
        with self._store.transaction():
            add = functools.partial(self._store.add, search=key, generation=seed[1])
            # The nearest are recorded even if dropout takes their places in the beam.
            for n in dict.fromkeys([*ranked[: settings.beam_width], *kept]):
                text, _, _, report = filled[n]
                row = {"text": text, "tokens": len(report.tokens), "writes": report.writes}
                row |= {"features": found[n], "distance": gaps[n], "parent": parents[n]}
                add("survivors", sha=digest(text), **row)
            for n, (text, _, new_ids, report) in enumerate(filled * settings.store_candidates):
                row = {"text": text, "new_ids": new_ids, "error": report.error}
                row |= {"features": found[n], "distance": gaps.get(n), "parent": parents[n]}
                add("candidates", place=n, holed=edits[n].row, hidden=edits[n].hidden, **row)
            for text, _, _, report in (filled[n] for n in gaps if self._recombinations):
                add("donors", sha=digest(text), text=text, counted=report.counted)
            row = {"candidates": len(filled), "compiled": len(compiled)}
            row |= {"feeds": following or feeds, "distance": min(gaps.values(), default=None)}
            add("generations", **row)

    def _workload(self, feed: str, feeds: int) -> int:
        share = self.settings.workload * (self.settings.beam_width if feeds == 1 else 1)
        tokens = _FULL_TOKENS if self._is_plain else max(_FULL_TOKENS, len(lex(feed)))
        return max(1, share * _FULL_TOKENS // tokens)

    def _cut(self, feed: str, random: np.random.RandomState) -> Edit:
        if feed != self.trained.prompt:
            return self._editor.cut(feed, random)
        return Edit(self._prompt) if self._has_hole else self._editor.in_row(self._prompt, random)

    def _wish(self, target: Target) -> Wish | None:
        is_whole = len(target.features) == len(SPACES[self.space])
        if self.settings.direct and not is_whole:
            raise InputError(f"--direct needs a target with every feature of {self.space}.")
        return (self.space, target.features) if self._can_direct and is_whole else None


def _useful(places: list[int], filled: list[Filled]) -> list[int]:
    """Those that write and have no warning. If all have one, it came with their prompt or start."""
    writing = [n for n in places if filled[n].report.writes]
    return [n for n in writing if not filled[n].report.warning] or writing


def _with_dropout(
    ranked: list[int], gaps: dict[int, float], settings: BeamSettings, random: np.random.RandomState
) -> list[int]:
    """The nearest, each of which may swap with one of the rest unless it is exact."""
    kept, rest = ranked[: settings.beam_width], ranked[settings.beam_width :]
    for place, candidate in enumerate(kept):
        if rest and gaps[candidate] and random.rand() < settings.beam_dropout:
            kept[place] = rest.pop(random.randint(len(rest)))
    return kept
