"""`evaluate`: how well a model ranks functions for their queries, beside BM25."""

from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.runs.evaluations import save_evaluation
from kcode.runs.folder import read_config
from kcode.runs.provenance import Provenance
from kcode.tasks.code_search import loading, memory
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.presets import DEFAULT_ENCODER, JOINT
from kcode.tasks.code_search.scoring import Scorer, ranking_table
from kcode.tasks.code_search.settings import DataSettings, EvaluateSettings
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices


def evaluate(given: Mapping[str, Any]) -> Result:
    """Without a model, it scores the run in `--output-dir`, or else the default encoder."""
    if given.get("reload_from", "-1") != "-1":
        given = {"model": JOINT, **given}
    elif not read_config(defaults.output_dir("code_search", given)) and "output_dir" not in given:
        given = {"model": DEFAULT_ENCODER, **given}
    values = defaults.inference_values("code_search", given, {}, [], DataSettings)
    settings = EvaluateSettings.from_flat(values)
    chosen, scoring = settings.model, settings.scoring
    with using_devices(settings.devices, settings.common.cache_path):
        data = load_data(settings.data)
        provenance = Provenance.of_model(str(chosen.model), memory.examples_of(data))
        split, benchmark, scored = memory.held_out(provenance, data, scoring.split, scoring.limit)
        if path := loading.reload_path(chosen):
            name, model = str(path), loading.reloaded(path, data.vocabularies, chosen)
        else:
            source = loading.find_model(chosen.model, chosen.revision, settings.common.cache_path)
            name, model = source.name, loading.load_embedder(source, chosen)
        scorer = Scorer(benchmark, scoring.pool, scoring.limit, settings.data.split_seed)
        scores = scorer.scores(model, settings.ranking.bm25_weight) | provenance.notes(scored)
        rows = scores.pop("rows")
        results = {"model": name, "data": data.name, "split": split, **scores}
        if jax.process_index() == 0:
            folder = str(settings.common.output_dir)
            save_evaluation(folder, settings, results, rows)
    return Result(results, ranking_table({name: scores}, data.name, split))
