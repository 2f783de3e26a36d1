"""Direct preference optimisation (DPO, arXiv 2305.18290), of passing programs over failing ones."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from kcode.data.batch import Batch
from kcode.models.generator import Generator
from kcode.models.lora import adapter_outputs
from kcode.training.objectives.sft import Supervised


class DPO(Supervised):
    """Fits a generator's adapters to the batches of a `PairPacker`.

    The loss is the mean over pairs of `−log σ(β·(margin − the reference's margin))`, where a margin
    is the chosen output's log-probability less the rejected one's. The reference is the model with
    its adapters switched off. To that is added `nll_weight` times the chosen output's mean negative
    log-likelihood (arXiv 2404.19733), without which both outputs of a pair grow less likely.
    """

    def __init__(
        self,
        generator: Generator,
        accumulation: int = 1,
        beta: float = 0.1,
        nll_weight: float = 1.0,
    ) -> None:
        super().__init__(generator, accumulation)
        self.beta, self.nll_weight = beta, nll_weight

    def pair_loss(self, margins: jax.Array, likelihoods: jax.Array) -> jax.Array:
        """From a pair's margin over the reference's, and its chosen tokens' mean likelihood."""
        return -(jax.nn.log_sigmoid(self.beta * margins) + self.nll_weight * likelihoods)

    def terms(self, batch: Batch) -> jax.Array:
        return batch.target.segments.max() // 2

    def summed_loss(
        self, trainable: Sequence[jax.Array], frozen: Sequence[jax.Array], microbatch: Batch
    ) -> jax.Array:
        outputs = adapter_outputs(self.generator)
        named = zip(self.trainable_variables, jax.lax.stop_gradient(trainable), strict=True)
        reference = [value * (variable.name not in outputs) for variable, value in named]
        log_probs = self.log_probs(trainable, frozen, microbatch)
        ratios = log_probs - self.log_probs(reference, frozen, microbatch)

        # A pair is two segments in one row, the chosen one first. Number a row's pairs from 0.
        segments = microbatch.target.segments  # [rows, length]
        is_chosen = segments % 2 == 1
        begins = is_chosen & (jnp.diff(segments, prepend=0) != 0)
        places = jnp.cumsum(begins, axis=1) - 1

        def by_pair(x: jax.Array) -> jax.Array:
            return jax.vmap(lambda row, at: jnp.zeros_like(row).at[at].add(row))(x, places)

        margins = by_pair(jnp.where(is_chosen, ratios, -ratios))
        likelihoods = by_pair(is_chosen * log_probs) / jnp.maximum(by_pair(1.0 * is_chosen), 1)
        is_pair = jnp.arange(segments.shape[1]) < begins.sum(axis=1, keepdims=True)
        return self.pair_loss(margins, likelihoods).sum(where=is_pair)
