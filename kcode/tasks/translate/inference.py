"""What `evaluate` and `run` share: finding their model, be it local or served, and asking it."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kcode.environments.translation.chat import ChatTranslation
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import Direction
from kcode.models.sources import Source, locate
from kcode.tasks.translate.compat import baseline_folder
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import GeneralSettings
from kcode.training import defaults
from kcode.training.hosting import Host

if TYPE_CHECKING:
    from kcode.rollouts.endpoint.policy import EndpointPolicy
    from kcode.rollouts.engine_policy import EnginePolicy

# What a run's model takes from its run, whatever `--data` is. That may be a copy of the run's.
_INHERITED = (
    *("max_source_tokens", "max_new_tokens", "src_lang", "dest_lang"),
    *("validation_fraction", "test_fraction", "split_seed"),
)


def find_model(given: Mapping[str, Any]) -> tuple[dict[str, Any], Source | None]:
    """The settings, with the direction that the flags give or else the model's; a local model."""
    direction = DataSettings.from_flat(given).direction
    if "model_path" in given:
        given = {**given, "model": baseline_folder(given["model_path"], direction)}
    values = defaults.inference_values("translate", given, PRESETS, _INHERITED, DataSettings)
    if "base_url" in values:
        return values | direction.named(), None
    from kcode.tasks.translate.translator import (
        check_direction,
        trained_direction,
    )  # It imports JAX.

    cache = GeneralSettings.from_flat(values).cache_path
    source = locate(values["model"], values.get("revision"), cache)
    if not {"src_lang", "dest_lang"} & given.keys():
        direction = trained_direction(source) or DataSettings.from_flat(values).direction
    check_direction(source, direction)
    usual = {"max_new_tokens": PRESETS["original"]["max_new_tokens"]}
    return usual | values | direction.named(), source


def translator(
    host: Host[Any], source: Source | None, direction: Direction, shortens: bool = True
) -> tuple["EnginePolicy | EndpointPolicy", Callable[..., Translation]]:
    """The policy, and the kind of environment that asks it in the way that it knows."""
    if host.endpoint:
        return host.endpoint, ChatTranslation
    from kcode.models.language_model import load_model  # These two import JAX.
    from kcode.tasks.translate.translator import policy_of, translation

    assert source is not None
    model = load_model(source, host.settings.model, seed=host.settings.common.seed)
    policy = policy_of(model, direction, host.settings, shortens=shortens)
    return policy, functools.partial(translation, model)
