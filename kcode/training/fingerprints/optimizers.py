"""An optimizer's fingerprint: what it does to fixed gradients, and the constants that it holds.

The first holds across releases of Optax. The second also sees what a probe cannot, such as a rate
for weights of a certain name or a schedule's late steps, but only within one release.
"""

import itertools
import re
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax

from kcode.training.fingerprints import functions
from kcode.training.fingerprints.functions import Fingerprint

_UPDATES, _RELEASE = "(updates)", "(optax)"
_EDGES = (0, 1, 4, 16, 64, 256, 1024)  # Of the spans of steps whose updates are summed.
_TOLERANCE = 0.01  # Devices and releases round differently.
_SHAPES = {"layer.weight": (4, 6), "layer.bias": (6,)}


def probe_schedule(step: jax.typing.ArrayLike) -> jax.typing.ArrayLike:
    """Stands for kcode's, which the flags already fix."""
    return 1e-3


def fingerprint(optimizer: optax.GradientTransformation) -> Fingerprint:
    before = _constants(optimizer)
    updates = _updates(optimizer)
    constants = functions.with_state(before, _constants(optimizer))
    return {_UPDATES: updates, _RELEASE: optax.__version__, **constants}


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[str]:
    if old.get(_RELEASE) == new[_RELEASE]:
        # The way to a constant leads through Optax's own variables, which would tell nobody much.
        for text in functions.differences({**old, _UPDATES: None}, new):
            yield re.sub(r"`[^`]*\.(\w[^`.]*)`", r"`\1`", text)
    if old.get(_UPDATES) and new[_UPDATES]:
        was, now = (np.array(str(one[_UPDATES]).split(), float) for one in (old, new))
        if not np.allclose(was, now, rtol=_TOLERANCE, atol=0, equal_nan=True):
            yield "it makes other updates from the same gradients"


def _constants(optimizer: optax.GradientTransformation) -> Fingerprint:
    both = optax.GradientTransformation(optimizer.init, optimizer.update)
    return functions.fingerprint(both, opened=["optax"])


def _updates(optimizer: optax.GradientTransformation) -> str | None:
    """None for an optimizer that takes only the model's own weights.

    Gradients and weights are positive, so that sums do not cancel. The weights never move, so that
    rounding errors do not grow. The gradients range from those that epsilon swamps to clipped ones.
    """
    random = np.random.RandomState(0)  # Its stream is frozen.
    sizes = 10 ** random.uniform(-5, 1.5, _EDGES[-1])
    sizes[0] = 1
    weights = {n: random.uniform(0.5, 1.5, shape).astype("f4") for n, shape in _SHAPES.items()}
    gradients = {
        name: (random.uniform(0.1, 1, (len(sizes), *shape)).T * sizes).T.astype("f4")
        for name, shape in _SHAPES.items()
    }

    def run(weights: optax.Params, gradients: optax.Updates) -> jax.Array:
        def step(
            state: optax.OptState, gradient: optax.Updates
        ) -> tuple[optax.OptState, jax.Array]:
            updates, state = optimizer.update(gradient, state, weights)
            return state, jnp.stack([jnp.sum(updates[name], dtype="f4") for name in _SHAPES])

        return jax.lax.scan(step, optimizer.init(weights), gradients)[1]

    try:
        with jax.default_matmul_precision("highest"):
            sums = np.asarray(jax.jit(run)(weights, gradients), float)  # [steps, weights]
    except Exception:  # The caller's code may raise anything. Training reports a real fault.
        return None
    spans = [sums[start:end].sum(0) for start, end in itertools.pairwise(_EDGES)]
    return " ".join(f"{value:.4g}" for value in np.ravel(spans))
