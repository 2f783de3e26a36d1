"""`evaluate`: translate a split with a model as it is, and score the result."""

from collections.abc import Mapping
from typing import Any

from kcode.config.command import Call, Result
from kcode.execution.toolchains import Toolchains
from kcode.models.language_model import load_model
from kcode.models.sources import Source, locate
from kcode.rollouts import benchmark
from kcode.runs.provenance import Provenance
from kcode.tasks.translate.compat import baseline_folder
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.memory import examples_of
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import EvaluateSettings, GeneralSettings
from kcode.tasks.translate.translator import (
    check_direction,
    policy_of,
    trained_direction,
    translation,
)
from kcode.training import defaults
from kcode.training.devices.mesh import on_first_host, using_devices

# What a run's model takes from its run, whatever `--data` is. That may be a copy of the run's.
_INHERITED = (
    *("max_source_tokens", "max_new_tokens"),
    *("validation_fraction", "test_fraction", "split_seed"),
)


def evaluate(call: Call) -> Result:
    """Scores a model on a whole split, or on its first `--limit` programs."""
    values, source = find_model(call.given)
    settings = EvaluateSettings.from_flat(values)
    direction, scoring = settings.data.direction, settings.scoring
    with (
        using_devices(settings.devices, settings.common.cache_path),
        Toolchains(settings.sandbox, [direction.target]) as toolchains,
    ):
        data = load_pairs(settings.data)
        provenance = Provenance.of_model(source.name, examples_of(data))
        held = provenance.held_out(scoring.split, data.split(scoring.split), scoring.limit)
        model = load_model(source, settings.model, seed=settings.common.seed)
        environment = translation(model, toolchains, direction, scoring.match)
        notes = {"model": source.name} | direction.named() | provenance.notes(held)
        return benchmark.evaluate(
            settings,
            benchmark.Benchmark(environment, data.name, scoring.split, held.examples, notes.copy),
            policy_of(model, direction, settings),
            on_first_host(settings.common.output_dir),
        )


def find_model(given: Mapping[str, Any]) -> tuple[dict[str, Any], Source]:
    """The settings, with the direction that the flags give or else the model's own; the model."""
    direction = DataSettings.from_flat(given).direction
    if "model_path" in given:
        given = {**given, "model": baseline_folder(given["model_path"], direction)}
    values = defaults.inference_values("translate", given, PRESETS, _INHERITED, DataSettings)
    cache = GeneralSettings.from_flat(values).cache_path
    source = locate(values["model"], values.get("revision"), cache)
    if not {"src_lang", "dest_lang"} & given.keys():
        direction = trained_direction(source) or direction
    check_direction(source, direction)
    usual = {"max_new_tokens": PRESETS["original"]["max_new_tokens"]}
    return usual | values | direction.named(), source
