"""`evaluate`: translate a split with a model as it is, and score the result."""

from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.environments.translation.judge import Judge
from kcode.execution.toolchains import Toolchains
from kcode.models.sources import Source, locate
from kcode.runs.evaluations import save_evaluation
from kcode.runs.provenance import Provenance
from kcode.tasks.translate import summary
from kcode.tasks.translate.compat import baseline_folder
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.loading import load_translator
from kcode.tasks.translate.memory import examples_of
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import EvaluateSettings, GeneralSettings
from kcode.tasks.translate.translator import Translator, check_direction, trained_direction
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices

# What a run's model takes from its run, whatever `--data` is. That may be a copy of the run's.
_INHERITED = (
    *("max_source_tokens", "max_new_tokens"),
    *("validation_fraction", "test_fraction", "split_seed"),
)


def evaluate(given: Mapping[str, Any]) -> Result:
    """Scores a model on a whole split, or on its first `--limit` programs."""
    values, source = find_model(given)
    settings = EvaluateSettings.from_flat(values)
    direction, split, seed = settings.data.direction, settings.scoring.split, settings.common.seed
    with (
        using_devices(settings.devices, settings.common.cache_path),
        Toolchains(settings.sandbox, [direction.target]) as toolchains,
    ):
        pair_set = load_pairs(settings.data)
        provenance = Provenance.of_model(source.name, examples_of(pair_set))
        scored = provenance.held_out(split, pair_set.split(split), settings.scoring.limit)
        problems = scored.examples
        model = load_translator(source, settings.model, None, seed, keywords=False)
        limit = settings.translator.max_source_tokens
        outputs = Translator(model, direction, limit, settings.decoding, seed).translate(problems)
        scores, rows = Judge(toolchains, direction, settings.scoring.match).score(outputs, problems)
        scores |= provenance.notes(scored)
        results = {"model": source.name, "data": pair_set.name, "split": split}
        results |= {"src_lang": direction.source, "dest_lang": direction.target, **scores}
        if jax.process_index() == 0:
            folder = str(settings.common.output_dir)
            save_evaluation(folder, settings, results, rows)
    table = summary.score_table({"": scores}, pair_set.name, split, direction)
    return Result(results, f"{summary.examples(rows, problems, direction)}\n\n{table}")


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
    languages = {"src_lang": direction.source, "dest_lang": direction.target}
    return {"max_new_tokens": PRESETS["original"]["max_new_tokens"]} | values | languages, source
