"""The mathematics of PPO (arXiv 1707.06347) and GRPO (arXiv 2402.03300), as pure functions.

Arrays are `[..., length]`, with a value for each action, and rollouts lie end to end on the last
axis. `segments` is equal within a rollout, and 0 on padding. The caller takes the means.
"""

import jax
import jax.numpy as jnp
import numpy as np


def last_actions(segments: jax.Array) -> jax.Array:
    """True at the end of each rollout.

    >>> last_actions(jnp.array([1, 1, 2, 0])).tolist()
    [False, True, True, False]
    """
    return (segments > 0) & (segments != _next(segments))


def generalized_advantages(
    rewards: jax.Array, values: jax.Array, segments: jax.Array, gamma: float, decay: float
) -> jax.Array:
    """GAE: `Aₜ = δₜ + γλAₜ₊₁`, where `δₜ = Rₜ + γVₜ₊₁ − Vₜ`. Both are 0 past a rollout's end."""
    goes_on = (segments > 0) & ~last_actions(segments)
    deltas = jnp.where(segments > 0, rewards + gamma * goes_on * _next(values) - values, 0)

    def step(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = now[0] + gamma * decay * now[1] * later
        return advantage, advantage

    by_time = jnp.moveaxis(deltas, -1, 0), jnp.moveaxis(goes_on, -1, 0)
    _, advantages = jax.lax.scan(step, jnp.zeros(deltas.shape[:-1]), by_time, reverse=True)
    return jnp.moveaxis(advantages, 0, -1)


def mean(x: jax.Array, counts: jax.Array) -> jax.Array:
    """The mean of `x`, with each value taken so many times, or 0 if none is. A mask will do."""
    return (counts * x).sum(where=counts > 0) / jnp.maximum(counts.sum(), 1)


def variance(x: jax.Array, mask: jax.Array) -> jax.Array:
    """The sample variance (n − 1) of `x` where `mask` is true."""
    return jnp.where(mask, (x - mean(x, mask)) ** 2, 0).sum() / jnp.maximum(mask.sum() - 1, 1)


def whitened(x: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, (x - mean(x, mask)) * jax.lax.rsqrt(variance(x, mask) + 1e-8), 0)


def group_advantages(rewards: np.ndarray, scaled: bool = False) -> np.ndarray:
    """Centres each row of `[prompts, group_size]`. A row of equal rewards gives zeros.

    If `scaled`, it divides by the row's spread too, which makes a slight difference count as much
    as that between a pass and a failure (arXiv 2503.20783).

    >>> group_advantages(np.array([[0.0, 0.5, 1.0], [0.1, 0.1, 0.1]])).tolist()
    [[-0.5, 0.0, 0.5], [0.0, 0.0, 0.0]]
    """
    # Sums of the same components in another order differ in the last bit, which is no signal.
    equal = np.isclose(rewards, rewards[:, :1], rtol=1e-12, atol=0).all(axis=1, keepdims=True)
    spread = np.where(equal | (not scaled), 1, rewards.std(axis=1, ddof=1, keepdims=True))
    return np.where(equal, 0, rewards - rewards.mean(axis=1, keepdims=True)) / spread


def policy_loss(ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """The clipped surrogate loss, `max(−Aρ, −A·clip(ρ, 1 − ε, 1 + ε))`."""
    return jnp.maximum(-advantages * ratios, -advantages * jnp.clip(ratios, 1 - clip, 1 + clip))


def value_loss(values: jax.Array, old: jax.Array, returns: jax.Array, clip: float) -> jax.Array:
    """The clipped value loss, `½·max((V − G)², (clip(V, old − ε, old + ε) − G)²)`."""
    clipped = jnp.clip(values, old - clip, old + clip)
    return 0.5 * jnp.maximum((values - returns) ** 2, (clipped - returns) ** 2)


def rollout_kl(
    log_probs: jax.Array, reference: jax.Array, segments: jax.Array, copies: jax.Array
) -> jax.Array:
    """The mean of `Σₜ(ℓₜ − ℓₜʳᵉᶠ)` over rollouts, each of which has so many copies."""
    rollouts = (copies * last_actions(segments)).sum()
    return (copies * (log_probs - reference)).sum() / jnp.maximum(rollouts, 1)


def kl_penalty(log_probs: jax.Array, reference: jax.Array) -> jax.Array:
    """The k3 estimate of the KL divergence, `r − log r − 1` for `r = π_ref / π`. Never negative."""
    return jnp.expm1(reference - log_probs) - (reference - log_probs)


def adapted_kl_weight(
    weight: jax.Array, kl: jax.Array, target: float, share_of_horizon: jax.Array
) -> jax.Array:
    """Adaptive KL: `β·(1 + clip(KL / target − 1, ±0.2)·batch / horizon)` (arXiv 1909.08593)."""
    return weight * (1 + jnp.clip(kl / target - 1, -0.2, 0.2) * share_of_horizon)


def _next(x: jax.Array) -> jax.Array:
    return jnp.concatenate([x[..., 1:], jnp.zeros_like(x[..., :1])], axis=-1)
