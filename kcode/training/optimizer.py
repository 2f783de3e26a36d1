"""Optax behind one Keras optimizer, and those that the recipes use."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import optax

from kcode.config.command import is_transformation
from kcode.errors import InputError
from kcode.training.settings import OptimizerSettings

# Tables of positions, and the biases that Keras gives an axis of heads.
_NOT_DECAYED = ("relative_attention_bias.weight", "wpe.weight", ".bias")


def linear_schedule(settings: OptimizerSettings, steps: int) -> optax.Schedule:
    """The rate of update `t`, from 0: up from zero in the warm-up, then as `schedule` says.

    >>> rate = linear_schedule(OptimizerSettings(learning_rate=5e-4), 2160)
    >>> [f"{rate(t):.1e}" for t in (0, 108, 216, 1188)]
    ['0.0e+00', '2.5e-04', '5.0e-04', '2.5e-04']
    """
    # Rounded first, since 0.1 * 30 is a little over 3. A single step must not be all warm-up.
    warmup = settings.warmup_steps or math.ceil(round(settings.warmup_fraction * steps, 6))
    warmup = min(warmup, steps - 1)

    def rate(t: Any) -> Any:
        rising, falling = t / max(warmup, 1), (steps - t) / (steps - warmup)
        if settings.schedule == "cosine":
            sine = jnp.sin if isinstance(t, jax.Array) else math.sin
            falling = sine(math.pi / 2 * falling) ** 2
        falling = 1 if settings.schedule == "constant" else falling
        # Plain arithmetic, so that logging a step's rate starts no work on a device.
        return settings.learning_rate * ((t < warmup) * rising + (t >= warmup) * falling)

    return rate


def adamw(settings: OptimizerSettings, schedule: optax.Schedule) -> optax.GradientTransformation:
    """AdamW in Keras' form, where epsilon is added to the root of the uncorrected mean square."""
    b1, b2, clip = settings.adam_beta1, settings.adam_beta2, settings.max_grad_norm

    def adam(updates: Any, state: optax.ScaleByAdamState, params: Any = None) -> Any:
        epsilon = settings.adam_epsilon / jnp.sqrt(1 - b2 ** (state.count + 1))
        return optax.scale_by_adam(b1, b2, epsilon).update(updates, state)

    def decayed(weights: Mapping[str, jax.Array]) -> dict[str, bool]:
        return {n: w.ndim > 1 and not n.endswith(_NOT_DECAYED) for n, w in weights.items()}

    # Checkpoints store the state under these names.
    return optax.named_chain(
        ("clip", optax.clip_by_global_norm(clip) if clip else optax.identity()),
        ("adam", optax.GradientTransformation(optax.scale_by_adam().init, adam)),
        ("decay", optax.add_decayed_weights(settings.weight_decay, decayed)),
        ("rate", optax.scale_by_learning_rate(schedule)),
    )


def muon(settings: OptimizerSettings, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024) for the layers' matrices, at AdamW's rates, and Adam elsewhere."""

    def matrices(weights: Mapping[str, jax.Array]) -> Any:
        def axes(path: Any, weight: jax.Array) -> Any:
            is_matrix = weight.ndim == 2 and "embed" not in path[0].key
            return optax.contrib.MuonDimensionNumbers() if is_matrix else None

        return jax.tree.map_with_path(axes, weights)

    update = optax.contrib.muon(
        schedule,
        weight_decay=settings.weight_decay,
        adam_b1=settings.adam_beta1,
        adam_b2=settings.adam_beta2,
        muon_weight_dimension_numbers=matrices,
        consistent_rms=0.2,
    )
    clip = optax.clip_by_global_norm(settings.max_grad_norm)
    return optax.named_chain(
        ("clip", clip if settings.max_grad_norm else optax.identity()), ("muon", update)
    )


def callers_optimizer(passed: Any, schedule: optax.Schedule) -> optax.GradientTransformation | None:
    """What was passed to `kcode.train`, if anything, with `schedule` unless it has its own rate."""
    if passed is None or is_transformation(passed):
        return passed
    if not is_transformation(made := passed(schedule)):
        raise InputError(f"optimizer made a {type(made).__name__}; it must make one of Optax's.")
    return made


class OptaxOptimizer(keras.optimizers.Optimizer):
    """Any Optax transformation. It sees the weights as a dictionary, by their unique names."""

    def __init__(self, transformation: optax.GradientTransformation) -> None:
        super().__init__(learning_rate=0.0, name="optax")
        # Keras would rebuild a named tuple in order to track it.
        object.__setattr__(self, "transformation", transformation)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        weights = {variable.name: variable.value for variable in variables}
        leaves, structure = jax.tree.flatten_with_path(self.transformation.init(weights))
        leaves = [(path, jnp.asarray(leaf)) for path, leaf in leaves]
        keys = [jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for _, leaf in leaves]
        object.__setattr__(self, "_layout", (list(weights), structure, keys))
        self.state_names = [
            jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves
        ]
        named = {variable.name: variable for variable in variables}
        for index, leaf in enumerate(_stored([leaf for _, leaf in leaves], keys)):
            owners = (named.get(getattr(part, "key", None)) for part in leaves[index][0])
            owner, name = next((one for one in owners if one is not None), None), f"state_{index}"
            if owner is not None and (owner.shape, owner.dtype) == (leaf.shape, leaf.dtype.name):
                variable = self.add_variable_from_reference(owner, name)  # It takes the layout.
            else:
                variable = self.add_variable(leaf.shape, dtype=leaf.dtype.name, name=name)
            variable.assign(leaf)

    def state(self) -> dict[str, keras.Variable]:
        """Optax's state, by path. The first two variables are Keras' own count and rate."""
        return dict(zip(self.state_names, self.variables[2:], strict=True))

    def stateless_apply(
        self,
        optimizer_variables: Sequence[jax.Array],
        grads: Sequence[jax.Array],
        trainable_variables: Sequence[jax.Array],
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        (names, structure, keys), (count, rate, *leaves) = self._layout, optimizer_variables
        leaves = [
            jax.random.wrap_key_data(x) if k else x for x, k in zip(leaves, keys, strict=True)
        ]
        weights = dict(zip(names, trainable_variables, strict=True))
        gradients = dict(zip(names, grads, strict=True))
        updates, state = self.transformation.update(gradients, structure.unflatten(leaves), weights)
        weights = optax.apply_updates(weights, updates)
        leaves = _stored(jax.tree.leaves(state), keys)
        return [weights[name] for name in names], [count + 1, rate, *leaves]


def _stored(leaves: Sequence[jax.Array], keys: Sequence[bool]) -> list[jax.Array]:
    """Neither a Keras variable nor a checkpoint holds a random key, so those go as integers."""
    return [jax.random.key_data(x) if key else x for x, key in zip(leaves, keys, strict=True)]
