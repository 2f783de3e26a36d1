"""Low-rank adaptation (LoRA): adds adapters to a generator, and merges them into its weights."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from kcode.errors import InputError
from kcode.models.generator import Generator
from kcode.models.layers import Adapter, Linear
from kcode.models.settings import LoraSettings


def chosen_projections(model: Generator, settings: LoraSettings) -> list[Linear]:
    """The projections that the targets name. Each target must name at least one."""
    linears = [module for module in model.modules() if isinstance(module, Linear)]

    def matches(linear: Linear, target: str) -> bool:
        target = target.replace("-", "_")
        return target == "all_linear" or f".{linear.name}".endswith(f".{target}")

    for target in settings.lora_targets or ("",):
        if not any(matches(linear, target) for linear in linears):
            known = ", ".join(sorted({linear.name.rpartition(".")[2] for linear in linears}))
            raise InputError(
                f"--lora-targets: {target!r} matches no projection of this model; "
                f"choose from {known}, or all-linear."
            )
    return [one for one in linears if any(matches(one, t) for t in settings.lora_targets)]


def add_adapters(
    model: Generator, settings: LoraSettings, seed: int, train_embedding: bool = False
) -> None:
    """Gives the chosen projections adapters that start as no change, and freezes all else.

    With `train_embedding`, the embedding and the output matrix stay trainable.
    """
    chosen = chosen_projections(model, settings)
    random, rank = np.random.RandomState([seed, 1]), settings.lora_rank
    alpha = settings.lora_alpha or 2 * rank
    for linear in chosen:
        shape = linear.inputs, linear.outputs
        adapter = Adapter(linear.name, *shape, rank, alpha, settings.lora_dropout)
        adapter.dtype_policy = linear.dtype_policy
        adapter.randomize(random)
        linear.adapter = adapter
    train_only(model, adapters=True)
    for table in filter(None, (model.embedding, model.head)):
        table.weight.trainable = train_embedding


def train_only(model: Generator, adapters: bool) -> None:
    """Makes the adapters trainable and freezes all else, or the reverse."""
    own = {variable.name for _, adapter in adapted(model) for variable in adapter.variables}
    for variable in model.variables:
        variable.trainable = (variable.name in own) == adapters


def restart_adapters(model: Generator, seed: int, phase: int) -> None:
    """Merges each adapter into its projection and reinitialises it, which changes no output."""
    random = np.random.RandomState([seed, 1, phase])
    for linear, adapter in adapted(model):
        linear.weight.assign(linear.merged_weight())
        adapter.randomize(random)


def adapter_outputs(model: Generator) -> set[str]:
    """The names of the weights that switch every adapter off when they are zero."""
    return {adapter.up.name for _, adapter in adapted(model)}


def merged_weights(model: Generator) -> dict[str, Callable[[], jax.Array]]:
    """Makes each weight of a model without adapters that computes the same as `model`."""
    weights: dict[str, Callable[[], jax.Array]] = {
        variable.name: functools.partial(getattr, variable, "value") for variable in model.variables
    }
    for matrix in model.matrices():
        weights[matrix.weight.name] = matrix.merged_weight
        if matrix.scales is not None:
            del weights[matrix.scales.name]
    for _, adapter in adapted(model):
        del weights[adapter.down.name], weights[adapter.up.name]
    return weights


def merge_adapters(model: Generator) -> None:
    """Merges each adapter that its projection can take, which changes outputs only by rounding."""
    for linear, _ in adapted(model):
        linear.merge_adapter()
    for variable in model.variables if model.storage == "float32" else ():
        variable.trainable = True


def settings_of(model: Generator) -> LoraSettings:
    """The LoRA settings that describe the adapters of `model`."""
    if not (pairs := adapted(model)):
        return LoraSettings()
    adapter, names = pairs[0][1], tuple(linear.name for linear, _ in pairs)
    return LoraSettings(adapter.down.shape[0], adapter.alpha, adapter.rate, names)


def adapted(model: Generator) -> list[tuple[Linear, Adapter]]:
    linears = (module for module in model.modules() if isinstance(module, Linear))
    return [(linear, linear.adapter) for linear in linears if linear.adapter is not None]
