"""Supervised fine-tuning (SFT): the mean negative log-likelihood of the target tokens."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import keras
import optax

from kcode.console import progress_bar
from kcode.data.batch import Batch
from kcode.data.packing import Batches
from kcode.models.arithmetic import log_probs_of, replicate, shard_rows
from kcode.models.generator import Generator

Tree = TypeVar("Tree")

# Keras' trainable, non-trainable, optimizer and metric variables.
KerasState = tuple[list[jax.Array], list[jax.Array], list[jax.Array], list[jax.Array]]


class Supervised(keras.Model):
    """Fits a generator to packed batches, each given to `fit` as `(batch,)`.

    Args:
        generator: the model to train.
        accumulation: microbatches of gradient accumulation. Each device's rows must divide by it.
    """

    def __init__(self, generator: Generator, accumulation: int = 1) -> None:
        super().__init__(name="supervised")
        self.generator, self.accumulation = generator, accumulation
        self.built = True

    def token_loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        """The loss of each of `labels: [rows, length]`, under `logits: [rows, length, vocab]`."""
        return -log_probs_of(logits, labels)

    def terms(self, batch: Batch) -> jax.Array:
        """How many terms the loss is the mean of: here, the batch's target tokens."""
        # Examples that are only read have a loss of 0. A batch with no token is a fault, and NaN.
        return jnp.maximum(batch.scored.sum(), (batch.target.segments > 0).any())

    def summed_loss(
        self, trainable: Sequence[jax.Array], frozen: Sequence[jax.Array], microbatch: Batch
    ) -> jax.Array:
        with self._using(trainable, frozen):
            hidden = self.generator.hidden(microbatch.context, microbatch.target)
            return self.generator.from_logits(self.token_loss, hidden, microbatch).sum()

    def log_probs(
        self, trainable: Sequence[jax.Array], frozen: Sequence[jax.Array], batch: Batch
    ) -> jax.Array:
        """Each label's, `[rows, target_length]`, under these weights."""
        with self._using(trainable, frozen):
            return self.generator.log_probs(batch)

    def _using(
        self, trainable: Sequence[jax.Array], frozen: Sequence[jax.Array]
    ) -> keras.StatelessScope:
        variables = self.trainable_variables + self.non_trainable_variables
        return keras.StatelessScope(list(zip(variables, [*trainable, *frozen], strict=True)))

    def loss_and_gradients(
        self, trainable: Sequence[jax.Array], frozen: Sequence[jax.Array], batch: Batch
    ) -> tuple[jax.Array, list[jax.Array]]:
        """The mean loss over the whole batch, however it is split, and its gradient."""
        terms = self.terms(batch)

        @jax.value_and_grad
        def share(trainable: Sequence[jax.Array], microbatch: Batch) -> jax.Array:
            return self.summed_loss(trainable, frozen, microbatch) / terms

        if self.accumulation == 1:
            return share(trainable, batch)

        def add(total: Any, microbatch: Batch) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, share(trainable, microbatch)), None

        zeros = jax.tree.map(jnp.zeros_like, (0.0, trainable))
        return jax.lax.scan(add, zeros, split_microbatches(batch, self.accumulation))[0]

    def train_step(self, state: KerasState, data: tuple[Batch]) -> tuple[Any, KerasState]:
        (trainable, frozen, moments, metrics), (batch,) = state, data
        loss, gradients = self.loss_and_gradients(trainable, frozen, batch)
        trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
        tokens = batch.scored.sum()
        metrics = self.metrics[0].stateless_update_state(metrics, loss, sample_weight=tokens)
        logs = {"loss": loss, "gradient_norm": optax.tree.norm(gradients), "tokens": tokens}
        return jax.tree.map(replicate, logs), (trainable, frozen, moments, metrics)


class MeanLoss:
    """The validation loss: the mean over every target token of a data set, without dropout."""

    def __init__(self, generator: Generator, batches: Batches, accumulation: int = 1) -> None:
        self._generator, self._batches = generator, batches

        def total(weights: Sequence[jax.Array], batch: Batch) -> jax.Array:
            microbatches = split_microbatches(jax.tree.map(shard_rows, batch), accumulation)
            with generator.using(weights):
                return replicate(jax.lax.map(generator.log_probs, microbatches).sum())

        self._total = jax.jit(total)

    def __call__(self) -> float:
        weights = [variable.value for variable in self._generator.variables]
        totals, tokens = [], 0
        with progress_bar("validating", self._batches.steps_per_epoch) as advance:
            for batch in map(self._batches.batch, range(self._batches.steps_per_epoch)):
                totals.append(self._total(weights, batch))
                tokens += int(batch.scored.sum())
                advance()
        return -sum(map(float, totals)) / tokens


def split_microbatches(batch: Tree, count: int) -> Tree:
    """`[count, rows / count, …]`, taking every `count`-th row so that none changes device."""
    return jax.tree.map(
        lambda x: x.reshape(len(x) // count, count, *x.shape[1:]).swapaxes(0, 1), batch
    )
