"""Learns from the compiler: rounds of rejection sampling, whose new kernels join the corpus.

A round follows each validation. So it begins at a checkpoint, and a run that is killed while
sampling goes on with the weights that it was sampling from.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcode.errors import InputError
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.toolchain import Toolchain
from kcode.rollouts.pool import Attempt
from kcode.runs.folder import RunFolder
from kcode.tasks.kernel_synthesis.batches import HoleBatches
from kcode.tasks.kernel_synthesis.corpus import Kernel, skeleton
from kcode.tasks.kernel_synthesis.filling import Filler, prompt_row
from kcode.tasks.kernel_synthesis.holes import holed
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, FillingSettings, TrainSettings
from kcode.tasks.kernel_synthesis.stores import Store, digest
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.training.phases import Phase
from kcode.training.rl_settings import RlSettings
from kcode.training.sampler import RejectionSampler

logger = logging.getLogger(__name__)

_GROUP = 4  # Fills of a visit. The last is of the empty prompt.
_MOST_KEPT = 256  # Of one visit.


@dataclasses.dataclass(frozen=True)
class Visit:
    """A task for the sampler: an item of the corpus's batches, in which holes are drawn."""

    id: str


class FillSampler(RejectionSampler[Any]):
    """A fill passes if it compiles, writes to global memory, fits a row and has a new skeleton.

    `known` has the held-out kernels too, so that none of them is ever learned.
    """

    def __init__(
        self,
        run: RunFolder,
        filler: Filler,
        batches: HoleBatches,
        known: Sequence[Kernel],
        rollouts: int,
        seed: int,
    ) -> None:
        size = min(_GROUP, rollouts)
        settings = RlSettings(
            rl="rft", rollouts=rollouts, group_size=size, keep_per_task=_MOST_KEPT
        )
        super().__init__(run, [Visit(str(n)) for n in range(len(batches))], {}, settings, seed)
        self._filler, self._batches = filler, batches
        self._known = {skeleton(kernel.text) for kernel in known}
        self._read = set[str]()

    def _sampled(self, count: int, keys: Sequence[int]) -> list[Attempt]:
        model, size = self._filler.model, self._settings.group_size
        for text in {text for _, text in self.pool.verified()} - self._read:
            self._read.add(text)
            self._known.add(skeleton(text))
        ids, rows, numbers = list[str](), list[list[int]](), list[list[int]]()
        for visit, key in zip(self._wanted(count), keys, strict=False):
            random = np.random.RandomState(key)
            draws = (self._batches.visit(int(visit.id), random) for _ in range(size - 1))
            rows += [*(holed(d.row, d.spans) for d in draws), prompt_row(model, EMPTY_PROMPT)]
            ids += [visit.id] * size
            numbers += [[key, n] for n in range(size)]
        attempts, shapes, longest = [], set[str](), model.layout.longest_row()
        for id, (text, row, _, report) in zip(ids, self._filler.fill(rows, numbers), strict=True):
            shape = skeleton(text) if report.writes and len(row) <= longest else None
            is_new = bool(shape) and shape not in self._known and shape not in shapes
            shapes.add(shape or "")
            attempts.append(Attempt(id, text, is_new))
        return attempts


def with_rounds(
    plain: Phase,
    run: RunFolder,
    model: Synthesizer,
    batches: HoleBatches,
    splits: Mapping[str, Sequence[Kernel]],
    toolchain: Toolchain,
    store: Store,
    settings: TrainSettings,
) -> Phase:
    """Each learned kernel is shown bare, and with its own features in each directed space."""
    own, seed, spaces = settings.rounds, settings.common.seed, settings.architecture.directed
    if plain.epoch_steps >= plain.steps:
        raise InputError(
            f"--rollouts samples after each validation, and {plain.steps} steps have none before "
            "their end. Lower --eval-steps."
        )
    filler = Filler(model, toolchain, FillingSettings(temperature=own.rollout_temperature), seed)
    known = [kernel for split in splits.values() for kernel in split]
    sampler = FillSampler(run, filler, batches, known, own.rollouts, seed)
    length, done, learned, current = plain.epoch_steps, 0, set[str](), batches

    def learn(step: int) -> None:
        nonlocal current
        texts = [text for _, text in sampler.pool.verified() if text not in learned]
        learned.update(texts)
        stored = {row[0] for row in store.rows("SELECT text FROM learned")}
        waiting = [text for text in texts if text not in stored]
        reports = toolchain.measure(waiting, spaces)
        with store.transaction():
            for text, report in zip(waiting, reports, strict=True):
                row = {"step": step, "text": text, "features": dict(report.features)}
                store.add("learned", sha=digest(text), **row)
        found = dict(map(tuple, store.rows("SELECT text, features FROM learned")))
        model.learn(texts)
        kernels = [Kernel("", text, len(lex(text)), found[text].get("grewe")) for text in texts]
        features = {space: [found[text].get(space) for text in texts] for space in spaces}
        current = current.joined(kernels, features)

    def collect(step: int) -> dict[str, Any]:
        nonlocal done
        notes: dict[str, float] = {}
        while done < step // length:  # A resumed run reads its earlier rounds back.
            notes, done = sampler.round(lambda: True), done + 1
            learn(done * length)
        if not notes or step % length:
            return {}
        counts = done, notes["passing_samples"], notes["samples"], len(learned)
        logger.info("Round %d: %d of %d fills compile and are new. %d have been learned.", *counts)
        return {name: notes[name] for name in ("samples", "passing_samples", "verified_programs")}

    return dataclasses.replace(plain, collect=collect, batch=lambda step: current.batch(step))
