"""Pre-training and fine-tuning as phases of the one training loop."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from kcode.models.arithmetic import device_count
from kcode.tasks.kernel_synthesis import samples
from kcode.tasks.kernel_synthesis.batches import HoleBatches
from kcode.tasks.kernel_synthesis.corpus import Corpus, Kernel
from kcode.tasks.kernel_synthesis.filling import Filler
from kcode.tasks.kernel_synthesis.holes import holed
from kcode.tasks.kernel_synthesis.settings import TrainSettings
from kcode.tasks.kernel_synthesis.stores import Store
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.training.optimizer import adamw, muon
from kcode.training.phases import Phase
from kcode.training.sft import phase_on

logger = logging.getLogger(__name__)

_SPLITS = ("pretrain", "train", "validation")
_FATES = {"cut": "cut short", "drop": "left out", "slice": "sliced"}


def batches_of(
    model: Synthesizer,
    splits: Mapping[str, Sequence[Kernel]],
    corpus: Corpus,
    settings: TrainSettings,
) -> dict[str, HoleBatches]:
    """For each split that is trained or validated on."""
    found, multiple = {}, device_count() * settings.training.accumulation
    for number, name in enumerate(_SPLITS):
        if kernels := splits.get(name):
            features = {
                space: corpus.features(kernels, space) for space in settings.architecture.directed
            }
            seed = [settings.common.seed, number]
            found[name] = HoleBatches(model, kernels, features, settings, multiple, seed)
            if count := found[name].too_long:
                which = f"{count} of {len(kernels)} {name} kernels"
                fate = _FATES[settings.examples.long_kernels]
                logger.info("%s overfill a row, and are %s.", which, fate)
    return found


def phase(
    name: str,
    model: Synthesizer,
    batches: HoleBatches,
    steps: int,
    settings: TrainSettings,
    validate: Callable[[], dict[str, float]],
) -> Phase:
    """With an optimizer and a warm-up of its own."""
    training = dataclasses.replace(settings.training, max_steps=steps)
    update = {"adamw": adamw, "muon": muon}[settings.method.optimizer]
    plain = phase_on(model.generator, batches, validate, training, settings.optimizer, update)
    step_text = f"{training.batch_size} rows, for a {settings.architecture.filler} filler"
    return dataclasses.replace(plain, name=name, step_text=step_text, steps_per_epoch=None)


def first_batch(model: Synthesizer, batches: HoleBatches) -> list[dict[str, str]]:
    """Each kernel with its holes, and what those hide."""

    def spelled(ids: Sequence[int]) -> str:
        return " ".join(model.tokenizer.pieces[i] for i in ids)

    draws = batches.draws(0)
    return [
        {
            "reads": spelled(holed(row, spans)),
            "fills": "\n".join(spelled(row[a:b]) for a, b in spans),
        }
        for row, spans, *_ in (draws[number] for number in batches.packed(draws, 0)[1])
    ]


def with_compile_reward(
    plain: Phase, batches: HoleBatches, filler: Filler, store: Store, first_step: int
) -> Phase:
    """From `first_step`, an example's holes are filled, and it is dropped if that compiles."""
    compiled: list[int] = []

    def collect(step: int) -> dict[str, Any]:
        compiled.clear()
        if step < first_step:
            return {}
        draws = batches.draws(step)
        rows, keys = [holed(d.row, d.spans) for d in draws], [[step, n] for n in range(len(draws))]
        filled = filler.fill(rows, keys, [draw.wish for draw in draws])
        compiled.extend(number for number, one in enumerate(filled) if not one.report.error)
        if jax.process_index() == 0:
            kept = [filled[number] for number in compiled]
            samples.store_samples(store, "rewarded", kept, step=step, model="", prompt="")
        return {"compiled": len(compiled)}

    return dataclasses.replace(
        plain, collect=collect, batch=lambda step: batches.batch(step, compiled)
    )
