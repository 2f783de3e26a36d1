"""Proximal policy optimisation (PPO): a value head, and an adaptive KL penalty in the reward."""

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.models.generator import Generator
from kcode.models.layers import Linear
from kcode.training.objectives import formulas
from kcode.training.objectives.layout import Rollouts
from kcode.training.objectives.policy_gradient import Actions, Arrays, PolicyGradient, Weights
from kcode.training.rl_settings import RlSettings


class PPO(PolicyGradient):
    """The PPO objective. It owns the value head and the KL weight, so each phase resets them."""

    terms = (*PolicyGradient.terms, "value_loss")

    def __init__(self, generator: Generator, settings: RlSettings, allowed: np.ndarray) -> None:
        super().__init__(generator, settings, allowed)
        width = generator.embedding.weight.shape[1]
        self.value_head = Linear("value_head", width, 1, std=0, use_bias=True)
        start = keras.initializers.Constant(settings.kl_weight)
        self.kl_weight = self.add_weight((), start, trainable=False, name="kl_weight")

    def expect(self, reward: float) -> None:
        """Initialises the value head to `reward`. Random values would drown the advantages."""
        assert self.value_head.bias is not None
        self.value_head.bias.assign([reward])

    def values(self, hidden: jax.Array) -> jax.Array:
        return self.value_head(hidden, None)[..., 0]

    def targets(
        self, rollouts: Rollouts, old: Actions, reference: jax.Array, frozen: Weights
    ) -> tuple[Arrays, Arrays, Weights]:
        settings, segments = self.settings, rollouts.batch.target.segments
        mask, last = segments > 0, formulas.last_actions(segments)
        place = [variable.name for variable in self.non_trainable_variables].index("kl_weight")
        weight, frozen = frozen[place], list(frozen)

        rewards = jnp.where(last, rollouts.scores, 0) - weight * (old.log_probs - reference)
        advantages = formulas.generalized_advantages(
            rewards, old.values, segments, settings.gamma, settings.gae_lambda
        )
        returns = advantages + old.values
        targets = {"advantages": formulas.whitened(advantages, mask), "returns": returns}

        if settings.kl_target:
            kl = formulas.rollout_kl(old.log_probs, reference, segments, rollouts.copies)
            share = last.sum() * (1 / settings.kl_horizon)
            frozen[place] = formulas.adapted_kl_weight(weight, kl, settings.kl_target, share)
        unexplained = formulas.variance(advantages, mask) / (
            formulas.variance(returns, mask) + 1e-8
        )
        logs = {"kl_weight": weight, "explained_variance": 1 - unexplained}
        return targets | {"values": old.values}, logs, frozen

    def penalty(self, new: Actions, targets: Arrays) -> tuple[jax.Array, Arrays]:
        clip = self.settings.value_clip
        loss = formulas.value_loss(new.values, targets["values"], targets["returns"], clip)
        return self.settings.value_weight * loss, {"value_loss": loss}
