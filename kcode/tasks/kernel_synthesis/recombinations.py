"""Which candidates of a generation are recombined, and which begin again from the prompt."""

import numpy as np

from kcode.execution.opencl.lexer import lex
from kcode.metrics.features import Features
from kcode.tasks.kernel_synthesis.recombining import Recombiner
from kcode.tasks.kernel_synthesis.stores import Store


class Recombinations:
    """Those of the search `key`, from the donors that it has stored.

    Args:
        share: of a generation's candidates, the most that are recombined.
    """

    def __init__(self, store: Store, key: str, target: Features, share: float, prompt: str) -> None:
        self._store, self._key, self._share, self._prompt = store, key, share, prompt
        self._recombiner = Recombiner(target)
        self._donated = 0  # The last row of donors that it has read.

    def made(
        self, parents: list[str], generation: int, random: np.random.RandomState
    ) -> dict[int, list[str]]:
        """The tokens of the candidates that need no model, by place. A start is first measured."""
        if not (places := self._places(len(parents))):
            return {}
        query = "SELECT id, text, counted FROM donors WHERE search = ? AND id > ? ORDER BY id"
        for number, text, counted in self._store.rows(query, self._key, self._donated):
            self._recombiner.add(text, counted)
            self._donated = number
        if not generation:
            starts = {parents[n]: n for n in reversed(places) if parents[n] != self._prompt}
            return {n: lex(parents[n]) for n in sorted(starts.values())}
        able = (n for n in places if self._recombiner.can_change(parents[n]))
        made = {tuple(self._recombiner.changed(parents[n], random)): n for n in able}
        new = ((n, list(one)) for one, n in made.items() if not self._recombiner.has_measured(one))
        return dict(sorted(new))  # A repeat leaves its place to the model.

    def lacking(self, parents: list[str]) -> dict[int, dict[str, float]]:
        """The counts that a feed lacks, at each place that follows a recombined one."""
        after = (n + 1 for n in self._places(len(parents)))
        able = (n for n in after if self._recombiner.can_change(parents[n]))
        return {n: self._recombiner.missing(parents[n]) for n in able}

    def _places(self, candidates: int) -> list[int]:
        """Those that are recombined, spread over the feeds."""
        count = int(self._share * candidates)
        return [n * candidates // count for n in range(count)]
