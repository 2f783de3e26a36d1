"""The loop of active learning, beside a passive one that has the same budget.

Each of the two arms takes a step in each round: it picks a query, searches toward it, and labels
the nearest kernels. A step is a function of the seed and the ledger, and is stored whole or not at
all, so resuming is running again.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kcode.console import progress_bar
from kcode.errors import InputError
from kcode.metrics.features import GREWE_COUNTS, Features, distance, proximity
from kcode.tasks.kernel_synthesis.active import committee
from kcode.tasks.kernel_synthesis.active.labeller import Labels
from kcode.tasks.kernel_synthesis.active.ledger import Ledger
from kcode.tasks.kernel_synthesis.active.settings import LearningSettings
from kcode.tasks.kernel_synthesis.active.task import (
    LABELS,
    Example,
    Kernel,
    Point,
    draw_local_size,
    draw_queries,
)

logger = logging.getLogger(__name__)

HELD_OUT, INITIAL, ACTIVE, PASSIVE = _STREAMS = "held out", "initial", "active", "passive"

_TRIES_PER_KERNEL = 10  # A step gives up after so many kernels for each that it wants.


@dataclasses.dataclass
class Rounds:
    """`search` takes a target's name, features and number, and gives the kernels that it found."""

    ledger: Ledger
    search: Callable[[str, Features, int], Sequence[Kernel]]
    settings: LearningSettings
    seed: int

    def start(self, corpus: Sequence[Sequence[Kernel]]) -> None:
        """Labels the held-out kernels, then the initial ones, drawing on the groups in order."""
        if self.ledger.examples(INITIAL):
            return
        random = self._random(INITIAL, 0)
        groups = self.ledger.labeller.starting_kernels(corpus)
        drawn = [group[index] for group in groups for index in random.permutation(len(group))]
        kernels = dict[tuple[float, ...], Kernel]()
        for kernel in drawn:
            kernels.setdefault(_counts(kernel), kernel)
        most = math.ceil(len(kernels) / 3)  # Leaves a table some rows to be asked for.
        wanted = {HELD_OUT: self.settings.held_out_kernels, INITIAL: self.settings.initial_kernels}
        rest, found = iter(kernels.values()), dict[str, list[tuple[Kernel, Sequence[Example]]]]()
        for arm, count in wanted.items():
            found[arm] = self._first_that_run(arm, rest, min(count, most))
        with self.ledger.store.transaction():
            for arm, labelled in found.items():
                for kernel, examples in labelled:
                    self.ledger.add_examples(arm, 0, kernel, examples)
        if len(labels := {example.label for example in self.ledger.examples(INITIAL)}) == 1:
            logger.warning(
                "Every initial label is %s, so the committee has little to disagree on; raise "
                "--initial-kernels or --max-global-size.",
                LABELS[labels.pop()],
            )

    def run(self) -> str:
        """Returns why it stopped."""
        for number in range(1, self.settings.rounds + 1):
            done = self.ledger.queries(ACTIVE)
            if len(done) < number:
                recent = [query["examples"] for query in done[-self.settings.patience :]]
                if recent == [0] * self.settings.patience:
                    return f"no new example for --patience={self.settings.patience} rounds"
                query, votes, entropy = self._most_disputed(number)
                if entropy < self.settings.min_entropy:
                    return f"the committee agrees (entropy {entropy:.2f} is below --min-entropy)"
                self._step(ACTIVE, number, query, votes=votes, entropy=entropy)
            if len(self.ledger.queries(PASSIVE)) < number:
                self._step(PASSIVE, number, *draw_queries(1, self._random(PASSIVE, number)))
        return f"--rounds={self.settings.rounds} was reached"

    def _most_disputed(self, number: int) -> tuple[Point, list[int], float]:
        random = self._random(ACTIVE, number)
        points = draw_queries(self.settings.queries, random)
        votes = committee.votes(self.ledger.examples(INITIAL, ACTIVE), points, random)
        entropies = committee.vote_entropy(votes)
        best = int(entropies.argmax())
        return points[best], votes[:, best].tolist(), float(entropies[best])

    def _step(self, arm: str, number: int, query: Point, **ballot: object) -> None:
        def gap(kernel: Kernel | Example) -> float:
            return distance(kernel.features, query.features)

        kernels = sorted(self.search(f"{arm}-{number}", query.features, number - 1), key=gap)
        held_out = {_counts(example) for example in self.ledger.examples(HELD_OUT)}
        known = {_place(example) for example in self.ledger.examples(INITIAL, arm)}
        wanted, labelled = self.settings.kernels_per_round, list[tuple[Kernel, list[Example]]]()
        with_memory = [kernel for kernel in kernels if kernel.features["mem"]]
        for kernel in with_memory[: wanted * _TRIES_PER_KERNEL]:
            examples = list(self._label(kernel, query.local_size).examples)
            if self.settings.nearest_size:
                examples = sorted(examples, key=lambda each: abs(each.bytes - query.bytes))[:1]
            new = [e for e in examples if _counts(e) not in held_out and _place(e) not in known]
            if new:
                known |= set(map(_place, new))
                labelled.append((kernel, new))
            if len(labelled) == wanted:
                break
        nearest = {}
        if kernels:
            least = gap(kernels[0])
            nearest = {"distance": least, "proximity": proximity(least, query.features)}
            ballot["kernel"] = kernels[0].text
        with self.ledger.store.transaction():
            self.ledger.add_query(arm, number, query, **ballot, **nearest)
            for kernel, new in labelled:
                more = {"target": query.features, "distance": gap(new[0])}
                self.ledger.add_examples(arm, number, kernel, new, **more)
        logger.info(
            "Round %d, %s: %d of %d kernels labelled.", number, arm, len(labelled), len(kernels)
        )

    def _first_that_run(
        self, arm: str, kernels: Iterator[Kernel], count: int
    ) -> list[tuple[Kernel, Sequence[Example]]]:
        random = self._random(arm, 1)
        labelled, error = list[tuple[Kernel, Sequence[Example]]](), "too few differ in features"
        with progress_bar(f"labelling {arm} kernels", count) as advance:
            for _, kernel in zip(range(count * _TRIES_PER_KERNEL), kernels, strict=False):
                labels = self._label(kernel, draw_local_size(random))
                error = labels.error or error
                if labels.examples:
                    labelled.append((kernel, labels.examples))
                    advance()
                if len(labelled) == count:
                    break
        if not labelled:
            self.ledger.forget_rejections()
            raise InputError(
                f"No kernel of the corpus could be labelled for the {arm} set ({error}). Mend "
                "that, or use another labeller or corpus."
            )
        return labelled

    def _label(self, kernel: Kernel, local_size: int) -> Labels:
        doublings = (self.settings.max_global_size // local_size).bit_length()
        return self.ledger.label(kernel, local_size, [local_size << n for n in range(doublings)])

    def _random(self, stream: str, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, _STREAMS.index(stream), number])


def _counts(kernel: Kernel | Example) -> tuple[float, ...]:
    """Kernels with the same counts look alike to the heuristic, so a held-out one bars them all."""
    return tuple(kernel.features[name] for name in GREWE_COUNTS)


def _place(example: Example) -> tuple[float, ...]:
    return *_counts(example), example.bytes, example.local_size
