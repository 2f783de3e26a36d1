"""Group relative policy optimisation (GRPO): no value head, and the KL penalty in the loss."""

import jax
import jax.numpy as jnp
import numpy as np

from kcode.models.generator import Generator
from kcode.training.objectives import formulas
from kcode.training.objectives.layout import Rollouts
from kcode.training.objectives.policy_gradient import Actions, Arrays, PolicyGradient, Weights
from kcode.training.rl_settings import RlSettings


class GRPO(PolicyGradient):
    """Its rollouts' `scores` are `formulas.group_advantages`, which every action shares.

    A step of one update without a KL penalty records nothing first, which halves its work.
    """

    def __init__(self, generator: Generator, settings: RlSettings, allowed: np.ndarray) -> None:
        super().__init__(generator, settings, allowed)
        is_split = (settings.minibatch_size or settings.rollouts) < settings.rollouts
        self._records = is_split or settings.rl_passes > 1 or settings.kl_weight > 0
        self.terms = PolicyGradient.terms if self._records else (*PolicyGradient.terms, "entropy")

    def prepared(
        self, trainable: Weights, frozen: Weights, rollouts: Rollouts
    ) -> tuple[Arrays, Arrays, Weights]:
        if self._records:
            return super().prepared(trainable, frozen, rollouts)
        return {"advantages": rollouts.scores}, {}, frozen

    def targets(
        self, rollouts: Rollouts, old: Actions, reference: jax.Array, frozen: Weights
    ) -> tuple[Arrays, Arrays, Weights]:
        return {"advantages": rollouts.scores, "reference": reference}, {}, frozen

    def penalty(self, new: Actions, targets: Arrays) -> tuple[jax.Array, Arrays]:
        if not self._records:
            return jnp.zeros(()), {"entropy": new.entropies}
        kl = formulas.kl_penalty(new.log_probs, targets["reference"])
        return self.settings.kl_weight * kl, {}
