"""An estimate of the memory that a generator takes on each device, from its shapes alone."""

import dataclasses
import functools
import math
from typing import NamedTuple, Self

import jax
import keras
import numpy as np
import psutil
from jax.experimental import multihost_utils

from kcode.models import lora
from kcode.models.arithmetic import axes_of, device_count, devices_per_replica
from kcode.models.attention import SelfAttention
from kcode.models.blockwise import LEAST_BLOCK, MOST_SCORES
from kcode.models.generator import MAX_LOGITS, Generator
from kcode.models.layers import FeedForward, Linear
from kcode.models.settings import LoraSettings

_BYTES = {"float32": 4, "bfloat16": 2, "int8": 8.5 / 8, "nf4": 4.5 / 8}  # Of a stored weight.


@functools.cache
def device_bytes() -> int:
    """What JAX may allocate on the smallest device. All processes must call it together."""
    shared = psutil.virtual_memory().total // jax.local_device_count()
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or shared
    if jax.process_count() == 1:
        return own
    return int(multihost_utils.process_allgather(np.int32(own >> 20)).min()) << 20


class Shape(NamedTuple):
    """A generator's sizes. Those with `all` are sums over its layers."""

    layers: int
    width: int
    vocab: int
    all_matrices: int  # The projections' weights.
    tables: int  # Those of the embedding and the output matrix, and the few others.
    all_features: int  # The projections' inputs and outputs.
    all_heads: int
    all_cached: int  # A token's keys and values.
    kv_heads: int
    stacks: int  # Of which a token passes through one.

    @classmethod
    def of(cls, model: Generator) -> Self:
        modules = model.modules()
        linears = [one for one in modules if isinstance(one, Linear)]
        attentions = [one for one in modules if isinstance(one, SelfAttention)]
        matrices = sum(one.inputs * one.outputs for one in linears)
        return cls(
            sum(isinstance(one, FeedForward) for one in modules),
            model.embedding.shape[1],
            model.vocab_size,
            matrices,
            model.count_params() - matrices,
            sum(one.inputs + one.outputs for one in linears),
            sum(one.out.inputs // one.head_dim for one in attentions),
            sum(2 * one.kv_heads * one.head_dim for one in attentions),
            math.gcd(*(one.kv_heads for one in attentions)),
            1 + model.is_encoder_decoder,
        )


@dataclasses.dataclass(frozen=True)
class Footprint:
    """Its methods give bytes on one device.

    Attributes:
        storage, precision: as `--frozen-weights` and `--precision` name them.
        adapters: how many weights those have, or 0 if all weights are trained.
        shards: over how many devices FSDP splits the weights.
        parts: over how many tensor parallelism splits each layer.
    """

    shape: Shape
    storage: str
    precision: str
    adapters: int = 0
    shards: int = 1
    parts: int = 1

    @classmethod
    def of(cls, model: Generator, adapters: LoraSettings | None = None) -> Self:
        """On the mesh that is in use, once the model has such adapters."""
        count = 0
        if adapters and adapters.lora_rank:
            chosen = lora.chosen_projections(model, adapters)
            count = adapters.lora_rank * sum(one.inputs + one.outputs for one in chosen)
        mesh = _shards(model), devices_per_replica()
        return cls(Shape.of(model), model.storage, model.compute_dtype, count, *mesh)

    def weights(self) -> float:
        shape, each = self.shape, _BYTES[self.storage]
        whole = shape.all_matrices * each + shape.tables * max(each, 2) + 4 * self.adapters
        return whole / self.shards / self.parts

    def gradients(self) -> float:
        trained = self.adapters or self.shape.all_matrices + self.shape.tables
        return 4 * trained / self.shards / self.parts

    def optimizer(self) -> float:
        return 2 * self.gradients()

    def resident(self) -> float:
        """What no microbatch, however small, does without."""
        return self.weights() + self.optimizer() + self.gradients()

    def step(self, tokens: int, length: int, remat: bool) -> float:
        """What a microbatch of `tokens`, in rows of `length`, takes beside the `resident` part."""
        shape, layers = self.shape, self.shape.layers / self.shape.stacks
        heads = shape.all_heads / shape.layers / self.parts
        scores, features = tokens * heads * length, tokens * shape.all_features / shape.layers
        block = max(MOST_SCORES, tokens * heads * LEAST_BLOCK)
        in_blocks = scores > block and shape.stacks == 1
        kept = 4 * features / self.parts + (0 if in_blocks else 6 * scores)
        held = layers * 4 * tokens * shape.width if remat else layers * kept + self._casts()
        # A matrix may be gathered or restored for its product.
        in_layer = 2 * kept + 12 * block * in_blocks + 4 * shape.all_matrices / shape.layers
        in_loss = 12 * min(tokens * shape.vocab, MAX_LOGITS) + 4 * shape.vocab * shape.width
        return held + max(in_layer, in_loss)

    def decoding(self, rows: int, length: int) -> float:
        """That of `rows` KV caches on a device, with those that wait to take their places."""
        cached = 1.5 * length * self.shape.all_cached * _BYTES[self.precision] / self.parts
        return rows * (cached + 16 * self.shape.vocab) + self._casts()

    def _casts(self) -> float:
        is_cast = (self.storage, self.precision) == ("float32", "bfloat16")
        return 2 * self.shape.all_matrices / self.parts * is_cast

    def most_rows(self, length: int, memory: int) -> int:
        """For a device to decode. They get a third of what the weights leave, and Adam the rest."""
        room = (memory - self.weights()) / 3
        return max(1, int(room // (self.decoding(1, length) - self._casts())))


def _shards(model: Generator) -> int:
    """The distribution may be the caller's own, so this asks it of the largest projection."""
    if (distribution := keras.distribution.distribution()) is None:
        return 1
    linears = (one for one in model.modules() if isinstance(one, Linear))
    largest = max(linears, key=lambda one: one.inputs * one.outputs).weight
    is_split = distribution.batch_dim_name in axes_of(distribution.get_variable_layout(largest))
    return device_count() if is_split else 1
