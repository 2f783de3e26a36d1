"""Picks the microbatch and rematerialisation that fit a device, or refuses a run that cannot."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kcode.config.settings import Settings
from kcode.errors import InputError
from kcode.models import hugging_face
from kcode.models.arithmetic import device_count
from kcode.models.attention import require_divisible
from kcode.models.footprint import Footprint, device_bytes
from kcode.models.generator import Generator
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.models.sources import Source
from kcode.models.target import platform, unallocated
from kcode.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

_PADDING = 1.15  # Packed rows, over the tokens in them.
_SUGGESTED_RANK, _USUAL_ROW = 16, 512


class Microbatch(NamedTuple):
    tokens: int  # On each device.
    remat: bool


@dataclasses.dataclass(frozen=True)
class Fitter:
    """Neither choice changes what is learned, and the same devices always get the same ones.

    Attributes:
        memory: a device's bytes.
        remat: whether that is asked for in any case.
        trains_all: whether all weights are trained, whatever the flags of LoRA say.
    """

    footprint: Footprint
    memory: int
    remat: bool = False
    trains_all: bool = False

    @classmethod
    def of(cls, model: Generator, settings: Settings, trains_all: bool = False) -> "Fitter":
        adapters = None if trains_all else settings.group(LoraSettings)
        remat = settings.group(TrainingSettings).remat
        return cls(Footprint.of(model, adapters), device_bytes(), remat, trains_all)

    def microbatch(self, most: int, length: int) -> Microbatch:
        """The largest of up to `most` tokens, in rows of `length`, but at least one row.

        A smaller one costs little and `remat` a third more work, so that is the last resort.
        """

        def total(tokens: int, remat: bool) -> float:
            footprint = self.footprint
            summed = footprint.gradients() * (tokens < most)
            return footprint.resident() + summed + footprint.step(tokens, length, remat)

        tokens = most = max(most, length)
        remat = self.remat or min(total(length, False), total(most, False)) > 0.9 * self.memory
        # A CPU's memory is also that of the sandbox, and of all else on the machine.
        room = self.memory * (0.5 if platform() == "cpu" else 0.9)
        while tokens > length and total(tokens, remat) > room:
            tokens = max(length, tokens * 7 // 8)
        if total(tokens, remat) >= total(most, remat):  # The sum of the gradients takes room too.
            tokens = most
        if (tokens, remat) != (most, self.remat):
            logger.info(
                "To fit %s, a device takes about %d tokens at a time%s.",
                *(gigabytes(self.memory), tokens, ", with --remat" * remat),
            )
        return Microbatch(tokens, remat)

    def training(self, training: TrainingSettings, lengths: Sequence[int]) -> TrainingSettings:
        """With the `accumulation` and `remat` for packed batches of examples of these lengths."""
        own = math.ceil(min(training.batch_size, len(lengths)) / device_count())
        whole = math.ceil(own * statistics.fmean(lengths) * _PADDING)
        tokens, remat = self.microbatch(math.ceil(whole / training.accumulation), max(lengths))
        parts = max(training.accumulation, min(own, math.ceil(whole / tokens)))
        return dataclasses.replace(training, accumulation=parts, remat=remat)

    def remedy(self, tokens: int) -> str:
        """A sentence with the flags under which a row of `tokens` would fit."""
        flags: dict[str, str] = {}
        for name, value, smaller in self._smaller():
            flags[name] = value
            step = smaller.step(tokens, tokens, True)
            if (total := smaller.resident() + step) <= 0.9 * self.memory:
                words = " ".join(name + value for name, value in flags.items())
                return f"With {words} that would be about {gigabytes(total)}."
        return "No flag saves enough: use shorter rows, a smaller model or more devices."

    def _smaller(self) -> Iterator[tuple[str, str, Footprint]]:
        """Each flag adds to those before it. The first change the result least."""
        footprint = self.footprint
        if footprint.shards < device_count():
            footprint = dataclasses.replace(footprint, shards=device_count())
            yield "--shard-weights", "", footprint
        if self.trains_all:
            return
        if not footprint.adapters:
            adapters = _SUGGESTED_RANK * footprint.shape.all_features
            footprint = dataclasses.replace(footprint, adapters=adapters)
            yield "--lora-rank", f"={_SUGGESTED_RANK}", footprint
        for storage in "bfloat16", "int8", "nf4":
            smaller = dataclasses.replace(footprint, storage=storage)
            if smaller.weights() < footprint.weights():
                yield "--frozen-weights", f"={storage}", smaller


def outline(source: Source, settings: ModelSettings) -> Generator:
    """The generator that `source` holds, from its `config.json` alone, and without weights."""
    config, storage = hugging_face.own_config(source), settings.frozen_weights
    model = unallocated(lambda: hugging_face.build(config, source.name, None, storage))
    model.set_precision(settings.precision)
    return model


def require_room(
    source: Source, settings: Settings, trains_all: bool, has_adam: bool, row: int | None
) -> None:
    """So that no run is refused on a guess, half the estimate counts for a `row` of tokens."""
    model = outline(source, settings.group(ModelSettings))
    fitter = Fitter.of(model, settings, trains_all)
    row = row and min(row, model.max_positions or row)
    footprint = fitter.footprint
    require_divisible(footprint.shape.kv_heads)
    needed = footprint.resident() - footprint.optimizer() * (not has_adam)
    what = f"with their gradients{' and moments' * has_adam}, take"
    if row and needed <= fitter.memory:
        needed += footprint.step(row, row, remat=True) / 2
        what = f"with a step on one row of {row:,} tokens, take over"
    if needed > fitter.memory:
        raise InputError(
            f"The weights of {source.name}, {what} {gigabytes(needed)} on each device, which has "
            f"{gigabytes(fitter.memory)}. {fitter.remedy(row or _USUAL_ROW)}"
        )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
