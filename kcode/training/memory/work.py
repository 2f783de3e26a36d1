"""A planned run as training would lay it out on some hardware, and the estimate of its memory."""

import dataclasses
import math
from typing import Any, Self

from kcode.decoding.engine import default_rows
from kcode.errors import InputError
from kcode.models.arithmetic import device_count
from kcode.models.attention import require_divisible
from kcode.models.footprint import Footprint
from kcode.models.generator import Generator
from kcode.models.sources import Source
from kcode.training.devices.layouts import Sharded
from kcode.training.memory.fitting import Fitter, outline
from kcode.training.memory.settings import HARDWARE, PlanSettings
from kcode.training.objectives.layout import usual_part_tokens
from kcode.training.rl_settings import IN_ROUNDS


def distribution(settings: PlanSettings, devices: list[Any]) -> Sharded:
    return Sharded(devices, settings.work.tensor_parallel, settings.work.shard_weights)


@dataclasses.dataclass(frozen=True)
class Work:
    """Make and use it on the planned mesh, and tracing for the planned platform.

    Attributes:
        model: has no weights.
        rows: of `length` tokens, in a device's microbatch.
        microbatches: in a supervised update.
        decoding_rows: on each device, or 0 if nothing is sampled.
    """

    settings: PlanSettings
    model: Generator
    fitter: Fitter
    length: int
    rows: int
    microbatches: int
    remat: bool
    decoding_rows: int

    @classmethod
    def of(cls, source: Source, settings: PlanSettings) -> Self:
        work, rl, replicas = settings.work, settings.rl, device_count()
        model, length = outline(source, settings.model), work.length or 0
        if length > (model.max_positions or length):
            raise InputError(f"--length={length} is over the model's {model.max_positions} places.")
        if rl.rl and (rl.rollout_tokens or 0) >= length:
            raise InputError(f"--rollout-tokens leaves no room for a prompt in --length={length}.")
        footprint = Footprint.of(model, settings.lora)
        require_divisible(footprint.shape.kv_heads)
        fitter = Fitter(footprint, HARDWARE[str(work.hardware)].usable_bytes, work.remat)
        own = math.ceil((work.batch_size or replicas) / replicas)
        most = math.ceil(own / work.accumulation) * length
        if rl.rl and rl.rl not in IN_ROUNDS:
            own, most = math.ceil(rl.rollouts / replicas), rl.part_tokens or usual_part_tokens()
        tokens, remat = fitter.microbatch(most, length)
        microbatches = math.ceil(own / (tokens // length))
        fitting = replicas * footprint.most_rows(length, fitter.memory)
        at_once = work.decode_batch_size or min(default_rows(rl.rollouts), fitting)
        decoded = math.ceil(min(at_once, rl.rollouts) / replicas) if rl.rl else 0
        rows = math.ceil(own / microbatches)
        return cls(settings, model, fitter, length, rows, microbatches, remat, decoded)

    def estimate(self) -> dict[str, float]:
        """Bytes on a device: the `weights`, `optimizer`, `step` and `decoding`."""
        footprint, length = self.fitter.footprint, self.length
        gradients = footprint.gradients() * (1 + (self.microbatches > 1))
        return {
            "weights": footprint.weights(),
            "optimizer": footprint.optimizer(),
            "step": gradients + footprint.step(self.rows * length, length, self.remat),
            "decoding": self.decoding_rows and footprint.decoding(self.decoding_rows, length),
        }
