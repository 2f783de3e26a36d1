"""What PPO and GRPO share: one `train_step` that takes a step's rollouts through every update.

The step first records each action's log-probability under the policy and under the reference model,
which is the same model with its adapters switched off. Dropout is off, and both score the very
distribution that was sampled from: the same temperature, and the same banned ids.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax

from kcode.data.batch import Batch
from kcode.models.arithmetic import log_probs_of, replicate
from kcode.models.generator import Generator
from kcode.models.lora import adapter_outputs
from kcode.training.objectives import formulas
from kcode.training.objectives.layout import Rollouts
from kcode.training.objectives.sft import KerasState
from kcode.training.rl_settings import RlSettings

Arrays = dict[str, jax.Array]
Weights = Sequence[jax.Array]

_MAX_RATIO = 10  # A minibatch whose mean ratio is above this gives no gradient.


class Actions(NamedTuple):
    """A model's outputs for each sampled token. All are `[..., length]`, and 0 on padding."""

    log_probs: jax.Array
    entropies: jax.Array
    values: jax.Array


class PolicyGradient(keras.Model):
    """Fits a generator's adapters to `Rollouts`, each given to `fit` as `(rollouts,)`.

    Args:
        generator: the policy, with only its adapters trainable.
        settings: the algorithm's constants.
        allowed: `[vocab]`, false for the ids that sampling never draws.
    """

    # The means that `loss_and_gradients` gives, with those of `penalty`.
    terms: tuple[str, ...] = ("loss", "policy_loss", "ratio", "clip_fraction")

    def __init__(self, generator: Generator, settings: RlSettings, allowed: np.ndarray) -> None:
        super().__init__(name=settings.rl)
        self.generator, self.settings, self.allowed = generator, settings, allowed
        self.built = True

    # What an algorithm defines.

    def policy_loss(self, ratios: jax.Array, advantages: jax.Array) -> jax.Array:
        """Each action's, from its probability now over that when it was sampled."""
        return formulas.policy_loss(ratios, advantages, self.settings.policy_clip)

    def values(self, hidden: jax.Array) -> jax.Array:
        return jnp.zeros(hidden.shape[:-1])

    def targets(
        self, rollouts: Rollouts, old: Actions, reference: jax.Array, frozen: Weights
    ) -> tuple[Arrays, Arrays, Weights]:
        """Returns each action's targets, `advantages` among them; logs; the next frozen weights."""
        raise NotImplementedError

    def penalty(self, new: Actions, targets: Arrays) -> tuple[jax.Array, Arrays]:
        """Each action's loss beside the policy loss (KL or value loss), and terms to log."""
        raise NotImplementedError

    # Shared code. Arrays lead with `[minibatches, microbatches, rows]`, or with the last two.

    def prepared(
        self, trainable: Weights, frozen: Weights, rollouts: Rollouts
    ) -> tuple[Arrays, Arrays, Weights]:
        """`targets`, with the `log_probs` that the policy has before any update."""
        old, reference = self.record(trainable, frozen, rollouts.batch)
        targets, logs, next_frozen = self.targets(rollouts, old, reference, frozen)
        segments, copies = rollouts.batch.target.segments, rollouts.copies
        logs["kl"] = formulas.rollout_kl(old.log_probs, reference, segments, copies)
        logs["entropy"] = formulas.mean(old.entropies, copies)
        return targets | {"log_probs": old.log_probs}, logs, next_frozen

    def record(
        self, trainable: Weights, frozen: Weights, batch: Batch
    ) -> tuple[Actions, jax.Array]:
        """The old policy's outputs for every action, and the reference's log-probabilities."""
        outputs = adapter_outputs(self.generator)

        def with_adapters(on: jax.Array) -> Actions:
            named = zip(self.trainable_variables, trainable, strict=True)
            weights = [value * on if v.name in outputs else value for v, value in named]

            def of_minibatch(minibatch: Batch) -> Actions:
                def fill(index: jax.Array, microbatch: Batch, so_far: Actions) -> Actions:
                    actions = self._actions(weights, frozen, microbatch)
                    return jax.tree.map(lambda x, new: x.at[index].set(new), so_far, actions)

                empty = Actions(*[jnp.zeros(minibatch.labels.shape)] * 3)
                return _fold_microbatches(fill, minibatch, minibatch, empty)

            return jax.lax.map(of_minibatch, batch)

        # One compiled pass serves both, so a policy equal to the reference has a KL of exactly 0.
        both = jax.lax.map(with_adapters, jnp.array([1.0, 0.0]))
        return jax.tree.map(lambda x: x[0], both), both.log_probs[1]

    def loss_and_gradients(
        self, trainable: Weights, frozen: Weights, minibatch: Batch, targets: Arrays
    ) -> tuple[Arrays, list[jax.Array]]:
        """Means over the minibatch's real actions, the `loss` among them, and its gradient."""
        count, clip = targets["copies"].sum(), self.settings.policy_clip

        def share(
            trainable: Weights, microbatch: Batch, targets: Arrays
        ) -> tuple[jax.Array, Arrays]:
            new = self._actions(trainable, frozen, microbatch)
            old = targets.get("log_probs", jax.lax.stop_gradient(new.log_probs))
            ratios, copies = jnp.exp(new.log_probs - old), targets["copies"]
            policy = self.policy_loss(ratios, targets["advantages"])
            penalty, terms = self.penalty(new, targets)
            terms |= {"loss": policy + penalty, "policy_loss": policy, "ratio": ratios}
            terms["clip_fraction"] = (ratios - 1) * jnp.sign(targets["advantages"]) > clip
            means = {name: (copies * x).sum(where=copies > 0) / count for name, x in terms.items()}
            return means["loss"], means

        def add(_: jax.Array, microbatch: tuple[Batch, Arrays], total: Any) -> Any:
            gradients, means = jax.grad(share, has_aux=True)(trainable, *microbatch)
            return jax.tree.map(jnp.add, total, (means, gradients))

        zeros = jax.tree.map(jnp.zeros_like, (dict.fromkeys(self.terms, 0.0), trainable))
        means, gradients = _fold_microbatches(add, minibatch, (minibatch, targets), zeros)
        skip = means["ratio"] > _MAX_RATIO
        means = {name: jnp.where(skip, 0, x) for name, x in means.items()}
        return means | {"skipped": 1.0 * skip}, [jnp.where(skip, 0, g) for g in gradients]

    def train_step(self, state: KerasState, data: tuple[Rollouts]) -> tuple[Any, KerasState]:
        trainable, frozen, moments, metrics = state
        rollouts = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), data[0])
        batch, copies = rollouts.batch, rollouts.copies
        targets, logs, next_frozen = self.prepared(trainable, frozen, rollouts)
        targets |= {"copies": copies}
        used = copies.any(axis=(1, 2, 3)).sum()  # The empty minibatches come last.
        updates = self.settings.rl_passes * used

        def update(index: jax.Array, carry: Any) -> Any:
            trainable, moments, totals = carry
            minibatch = jax.tree.map(lambda x: x[index % used], (batch, targets))
            means, gradients = self.loss_and_gradients(trainable, frozen, *minibatch)
            trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
            means["gradient_norm"] = optax.tree.norm(gradients)
            return trainable, moments, {k: totals[k] + means[k] / updates for k in totals}

        totals = dict.fromkeys([*self.terms, "skipped", "gradient_norm"], 0.0)
        start = list(trainable), list(moments), totals
        trainable, moments, totals = jax.lax.fori_loop(0, updates, update, start)

        logs |= totals | {"tokens": copies.sum()}
        metrics = self.metrics[0].stateless_update_state(metrics, logs["loss"])
        return jax.tree.map(replicate, logs), (trainable, list(next_frozen), moments, metrics)

    def _actions(self, trainable: Weights, frozen: Weights, microbatch: Batch) -> Actions:
        def of_logits(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
            # A finite floor, since padding has labels too, and 0 · ∞ has no value.
            logits = jnp.where(self.allowed, logits / self.settings.rollout_temperature, -1e30)
            log_probs = jax.nn.log_softmax(logits)
            return log_probs_of(logits, labels), -(jnp.exp(log_probs) * log_probs).sum(axis=-1)

        variables = self.trainable_variables + self.non_trainable_variables
        with keras.StatelessScope(list(zip(variables, [*trainable, *frozen], strict=True))):
            hidden = self.generator.hidden(microbatch.context, microbatch.target)
            values = jnp.where(microbatch.target.segments > 0, self.values(hidden), 0)
            log_probs, entropies = self.generator.from_logits(of_logits, hidden, microbatch)
        return Actions(log_probs, entropies, values)


def _fold_microbatches(step: Callable[..., Any], minibatch: Batch, arrays: Any, start: Any) -> Any:
    """Folds `step(index, arrays[index], so_far)` over the microbatches that hold a rollout."""
    used = (minibatch.target.segments > 0).any(axis=(1, 2)).sum()
    return jax.lax.fori_loop(
        0, used, lambda i, so_far: step(i, jax.tree.map(lambda x: x[i], arrays), so_far), start
    )
