"""Group relative policy optimisation (GRPO): no value head, and the KL penalty in the loss."""

import jax

from kcode.training.objectives import formulas
from kcode.training.objectives.layout import Rollouts
from kcode.training.objectives.policy_gradient import Actions, Arrays, PolicyGradient, Weights


class GRPO(PolicyGradient):
    """Its rollouts' `scores` are `formulas.group_advantages`, which every action shares."""

    def targets(
        self, rollouts: Rollouts, old: Actions, reference: jax.Array, frozen: Weights
    ) -> tuple[Arrays, Arrays, Weights]:
        return {"advantages": rollouts.scores, "reference": reference}, {}, frozen

    def penalty(self, new: Actions, targets: Arrays) -> tuple[jax.Array, Arrays]:
        kl = formulas.kl_penalty(new.log_probs, targets["reference"])
        return self.settings.kl_weight * kl, {}
