"""The contrastive objectives of an embedder: a margin ranking loss, and InfoNCE.

A step sees the whole batch however it is split over devices or microbatches, so every code in it is
an in-batch negative for every description.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import optax

from kcode.data.batch import Array
from kcode.data.packed_texts import PackedTexts
from kcode.metrics.similarity import similarities
from kcode.models.arithmetic import replicate
from kcode.models.embedder import Embedder
from kcode.training.objectives.sft import KerasState, split_microbatches

FLOOR = 1e-6  # The original's margin loss is never less.


class Side(NamedTuple):
    """The codes of a batch, or its descriptions. The pairs come first, and then any negatives."""

    packed: PackedTexts
    kinds: Array  # [rows, slots, 2]: equal where two pairs have the same code, or description.


class Pairs(NamedTuple):
    codes: Side
    descriptions: Side


def margin_loss(scores: jax.Array, alike: jax.Array, margin: float) -> jax.Array:
    """The mean of max(floor, margin − s(c, d⁺) + s(c, d⁻)), less the d⁻ that are `alike`.

    Both are `[(1 + negatives) · pairs, pairs]`, with a block of descriptions for each negative.
    """
    scores, alike = (x.reshape(-1, *2 * x.shape[1:]).diagonal(0, 1, 2) for x in (scores, alike))
    losses = jnp.maximum(FLOOR, margin - scores[0] + scores[1:])
    return jnp.where(alike[1:], 0, losses).sum() / jnp.maximum((~alike[1:]).sum(), 1)


def info_nce(scores: jax.Array, alike: jax.Array, temperature: float) -> jax.Array:
    """The mean cross-entropy of each description's own code, among those that are not `alike`.

    Both are `[pairs, codes]`, and a description's own code is on the diagonal.
    """
    is_own = jnp.eye(len(scores), scores.shape[1], dtype=bool)
    logits = jnp.where(alike & ~is_own, -1e30, scores / temperature)
    return -jax.nn.log_softmax(logits).diagonal().mean()


class Contrastive(keras.Model):
    """Fits an embedder to `Pairs`, each given to `fit` as `(pairs,)`.

    Args:
        embedder: the model to train.
        loss: `margin_loss` or `info_nce`, with its constant.
        counts: how many descriptions and codes a batch has.
        accumulation: the microbatches to embed a side in. Each device's rows must divide by it.
        remat: whether to recompute activations in the backward pass, even with one microbatch.
    """

    def __init__(
        self,
        embedder: Embedder,
        loss: Any,
        counts: tuple[int, int],
        accumulation: int = 1,
        remat: bool = False,
    ) -> None:
        super().__init__(name="contrastive")
        self.embedder, self.loss_of, self.counts = embedder, loss, counts
        self.accumulation, self.remat = accumulation, remat or accumulation > 1
        self.built = True

    def batch_loss(self, scores: jax.Array, alike: jax.Array) -> jax.Array:
        """From the `[descriptions, codes]` similarities, and where the two are of like pairs."""
        return self.loss_of(scores, alike)

    def loss_and_gradients(
        self, trainable: Sequence[jax.Array], pairs: Pairs
    ) -> tuple[jax.Array, list[jax.Array]]:
        sides = list(zip((pairs.descriptions, pairs.codes), self.counts, strict=True))
        left, right = (_in_order(side.kinds, side.packed, count) for side, count in sides)
        alike = (left[:, None] == right).any(axis=-1)

        def loss(trainable: Sequence[jax.Array]) -> jax.Array:
            vectors = [
                self._vectors(trainable, side.packed, count, is_code=bool(number))
                for number, (side, count) in enumerate(sides)
            ]
            return self.batch_loss(similarities(self.embedder.measure, *vectors), alike)

        return jax.value_and_grad(loss)(trainable)

    def train_step(self, state: KerasState, data: tuple[Pairs]) -> tuple[Any, KerasState]:
        trainable, frozen, moments, metrics = state
        loss, gradients = self.loss_and_gradients(trainable, data[0])
        trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
        metrics = self.metrics[0].stateless_update_state(metrics, loss)
        logs = {"loss": loss, "gradient_norm": optax.tree.norm(gradients)}
        return jax.tree.map(replicate, logs), (trainable, frozen, moments, metrics)

    def _vectors(
        self, trainable: Sequence[jax.Array], packed: PackedTexts, count: int, is_code: bool
    ) -> jax.Array:
        """`[count, width]`. Under `remat`, each microbatch is embedded again for its gradient."""

        def embed(microbatch: PackedTexts) -> jax.Array:
            slots = microbatch.indices.shape[1]
            with keras.StatelessScope(list(zip(self.trainable_variables, trainable, strict=True))):
                vectors = self.embedder.embed(microbatch.streams, slots, is_code)
            return _in_order(vectors, microbatch, count)

        if not self.remat:
            return embed(packed)
        microbatches = split_microbatches(packed, self.accumulation)
        return jax.lax.map(jax.checkpoint(embed), microbatches).sum(axis=0)


def _in_order(values: jax.Array, packed: PackedTexts, count: int) -> jax.Array:
    """`[rows, slots, n]` to `[count, n]` on every device, with zeros for texts that are absent."""
    flat = values.reshape(-1, values.shape[-1])
    return replicate(jax.ops.segment_sum(flat, packed.indices.ravel(), count))
