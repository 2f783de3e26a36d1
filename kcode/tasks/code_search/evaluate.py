"""`evaluate`: how well a model ranks functions for their queries, beside BM25."""

from kcode.config.command import Call, Result
from kcode.runs.evaluations import save_evaluation
from kcode.runs.folder import read_config
from kcode.runs.provenance import Provenance, run_config
from kcode.tasks.code_search import compat, loading, memory
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.presets import JOINT, untuned_encoder
from kcode.tasks.code_search.ranking import Ranking
from kcode.tasks.code_search.scoring import ranking_table
from kcode.tasks.code_search.settings import DataSettings, EvaluateSettings
from kcode.training import defaults
from kcode.training.devices.mesh import on_first_host, using_devices


def evaluate(call: Call) -> Result:
    """Without a model, it scores the run in `--output-dir`, or else the default encoder."""
    given = call.given
    if given.get("reload_from", "-1") != "-1":
        given = {"model": JOINT, **given}
    elif not read_config(defaults.output_dir("code_search", given)) and "output_dir" not in given:
        given = {"model": untuned_encoder(given.get("preset")), **given}
    values = defaults.inference_values("code_search", given, {}, [], DataSettings)
    run = run_config(values["model"])
    if run:  # One that records no ranker had the plain one.
        values.setdefault("ranker", run["settings"].get("ranker", "plain"))
    settings = EvaluateSettings.from_flat(values)
    chosen = settings.model
    with using_devices(settings.devices, settings.common.cache_path):
        data = load_data(settings.data, run["inputs"].get("data") if run else None)
        provenance = Provenance.of_model(str(chosen.model), memory.examples_of(data))
        if path := compat.reload_path(chosen):
            name, model = str(path), compat.reloaded(path, data.vocabularies, chosen)
        else:
            source = loading.find_model(chosen.model, chosen.revision, settings.common.cache_path)
            name, model = source.name, loading.load_embedder(source, chosen)
        scores, rows, _ = Ranking(model, data, provenance, settings).score()
        del scores["ranks"]
        results, folder = {"model": name, **scores}, on_first_host(settings.common.output_dir)
        save_evaluation(folder, settings, results, rows or ())
    return Result(results, ranking_table(name, scores), 0, rows or ())
