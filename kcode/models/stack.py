"""Runs a stack of Transformer blocks, of which JAX traces, differentiates and lowers only one.

XLA inlines the calls, so the compiled program is that of a plain loop over the blocks.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from kcode.models.arithmetic import rematerialized, standing_in
from kcode.models.layers import Module
from kcode.models.target import platform

BlockCall = Callable[..., tuple[jax.Array, Any]]


def block_calls(blocks: Sequence[Module], remat: bool) -> list[BlockCall]:
    """For each block, a function that computes as it does, for one pass through the stack.

    Blocks whose weights have the same names and shapes must differ in nothing but those weights.
    With `remat`, each has gradient checkpointing.
    """
    alike = collections.defaultdict(list)  # Adapters may be on some blocks only.
    for block in blocks:
        kind = tuple((v.name.removeprefix(block.name), v.shape) for v in block.variables)
        alike[kind].append(block)
    calls: dict[str, BlockCall] = {}
    for group in alike.values():
        function = _of_any(group)
        function = rematerialized(function) if remat else function
        calls |= {block.name: _bound(function, block, n) for n, block in enumerate(group)}
    return [calls[block.name] for block in blocks]


def _of_any(group: Sequence[Module]) -> BlockCall:
    """The first block, with the weights and the dropout masks of the one at `index`."""
    first, names = group[0], [block.name for block in group]

    def call(x: jax.Array, weights: list[jax.Array], index: jax.Array, others: Any) -> Any:
        scope = keras.StatelessScope(list(zip(first.variables, weights, strict=True)))
        with scope, standing_in(names, index):
            return first(x, *others)

    shared = jax.jit(call) if group[1:] else call
    # With nothing to trace, `shared` would be compiled anew for each pass.
    return lambda x, *rest: (shared if isinstance(x, jax.core.Tracer) else call)(x, *rest)


def _bound(function: BlockCall, block: Module, index: int) -> BlockCall:
    weights = {variable.name: variable.value for variable in block.variables}
    trained = {v.name: weights[v.name] for v in block.trainable_variables if platform() != "cpu"}

    def call(x: jax.Array, *others: Any) -> tuple[jax.Array, Any]:
        x, own = _with_gradients_together(x, trained) if trained else (x, {})
        return function(x, [*(weights | own).values()], np.int32(index), others)

    return call


@jax.custom_vjp
def _with_gradients_together(x: jax.Array, weights: Any) -> tuple[jax.Array, Any]:
    """The backward pass leaves a block only once its weights have their gradients.

    With several GPUs, XLA would put those off until the end, and keep every layer's activations.
    """
    return x, weights


_with_gradients_together.defvjp(
    lambda *arguments: (arguments, None), lambda _, both: jax.lax.optimization_barrier(both)
)
