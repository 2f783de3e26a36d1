"""`train`: teach an embedder to match descriptions with their code, export it and score it."""

import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.config.flags import OLD_FLAG_USED
from kcode.errors import InputError
from kcode.models.arithmetic import device_count
from kcode.models.embedder import Embedder
from kcode.models.sources import Source
from kcode.runs.folder import RunFolder, read_config
from kcode.runs.provenance import Provenance
from kcode.runs.reports.files import finish
from kcode.tasks.code_search import loading, memory
from kcode.tasks.code_search.batches import PairBatches
from kcode.tasks.code_search.checks import refuse_idle_flags
from kcode.tasks.code_search.data import Data, load_data
from kcode.tasks.code_search.mining import hard_negatives
from kcode.tasks.code_search.presets import (
    JOINT,
    ORIGINAL_WARMUP,
    PRESETS,
    names_joint,
    suited_values,
)
from kcode.tasks.code_search.scoring import Scorer, ranking_table
from kcode.tasks.code_search.settings import OriginalSettings, TrainSettings
from kcode.training import defaults, lifecycle
from kcode.training.devices import mesh
from kcode.training.objectives.contrastive import Contrastive, info_nce, margin_loss
from kcode.training.optimizer import OptaxOptimizer, adamw, callers_optimizer, linear_schedule
from kcode.training.phases import Phase
from kcode.training.preview import preview
from kcode.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(given: Mapping[str, Any]) -> Result:
    if "gpu_id" in given:
        jax.config.update("jax_cuda_visible_devices", str(given["gpu_id"]))
    with mesh.for_training(given):
        values = _values(given)
        with lifecycle.open_run(values) as run:
            return _train(values, given, run)


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    old = {OLD_FLAG_USED, *OriginalSettings().flat()} & given.keys()
    default = "original" if old or jax.default_backend() != "cpu" else "quick"
    given = dict(given)
    if {"data_path", "dataset"} & given.keys():
        given["data"] = os.path.join(
            given.get("data_path", "data"), given.get("dataset", "example")
        )
    if given.get("reload_from", "-1") != "-1":
        given.setdefault("model", JOINT)
    return defaults.training_values("code_search", TrainSettings, given, PRESETS, default)


def _train(values: dict[str, Any], given: Mapping[str, Any], run: RunFolder) -> Result:
    earlier = read_config(str(run.path))
    settings, source = _settled(values, given, earlier)
    if earlier:
        run.check(settings)
    data, seed = load_data(settings.data), settings.data.split_seed
    if len(data.train) < 2:
        raise InputError(f"{data.name} has {len(data.train)} pairs to train on; give more data.")
    held_out, scoring = settings.validation, settings.scoring
    provenance = Provenance.of_run(run, settings.model.model, memory.examples_of(data))
    _, validation, _ = memory.held_out(provenance, data, "validation")
    validator = Scorer(validation, held_out.validation_pool, held_out.validation_limit, seed)
    split, benchmark, scored = memory.held_out(provenance, data, scoring.split, scoring.limit)

    model, inputs = _starting_model(settings, source, data)
    run.check(settings, inputs)
    mined, training = hard_negatives(model, data.train, settings.loss), settings.training
    layout = device_count() * training.accumulation, settings.common.seed
    batches = PairBatches(model, data.train, training.batch_size, settings.loss, mined, *layout)
    phase = _phase(model, batches, validator, settings)
    if training.dry_run:
        counts = {"train pairs": len(data.train), "validation pool": validator.pool}
        return preview(settings, counts | {"steps": phase.steps}, batches.shown(0))
    lifecycle.begin(run, "code_search", settings, inputs, phase.steps, batches.steps_per_epoch)
    provenance.store(run)
    step_text = f"{batches.size} pairs, with the {phase.name} loss"
    lifecycle.log_plan(model, phase.steps, step_text, settings.optimizer.learning_rate)

    def merit(scores: Mapping[str, float]) -> tuple[float, float]:
        return scores["validation_mrr"], -scores["validation_loss"]

    trainer = Trainer(model, [phase], run, settings.training, merit)
    progress = trainer.train()
    if merit(progress.best) <= merit(progress.initial):
        logger.warning("Training did not raise the validation MRR. Try a lower --learning-rate.")
    lifecycle.export(run, model)

    scorer = Scorer(benchmark, scoring.pool, scoring.limit, seed)
    scores = scorer.scores(model, settings.ranking.bm25_weight) | provenance.notes(scored)
    rows = scores.pop("rows")
    results = trainer.results() | {
        "before": progress.initial,
        "data": data.name,
        "split": split,
        **scores,
    }
    finish(run, results, rows)
    rise = f"{progress.initial['validation_mrr']:.3f} to {progress.best['validation_mrr']:.3f}"
    lines = [
        ranking_table({"trained": scores}, data.name, split),
        f"\nValidation MRR went from {rise}, among {validator.pool:,} functions.",
        f"The model of step {progress.best_step} is in {results['model']}.",
    ]
    return Result(results, "\n".join(lines))


def _settled(
    values: dict[str, Any], given: Mapping[str, Any], earlier: Mapping[str, Any] | None
) -> tuple[TrainSettings, Source | None]:
    """The settings with those that suit the model, and its source unless it is new or reloaded."""
    settings = TrainSettings.from_flat(values)
    chosen, source = settings.model, None
    reload = loading.reload_path(chosen)
    if not names_joint(chosen.model):
        revision = defaults.resumed_revision(str(chosen.model), chosen.revision, earlier)
        source = loading.find_model(chosen.model, revision, settings.common.cache_path)
        source = source.as_read_by(earlier["inputs"] if earlier else None)
    is_new, is_joint = not source and not reload, not source or loading.is_joint(source)
    preset = str(settings.common.preset)
    if preset == "original" and not is_joint:  # Its rates are not for a pretrained model.
        own = {"learning_rate", "epochs", "loss"} - given.keys()
        stored = defaults.stored_settings("code_search", given)
        values = {key: value for key, value in values.items() if stored or key not in own}
    paths = defaults.absolute_paths(values, ["starter"])
    paths |= {"reload_from": str(reload.absolute())} if reload else {}
    settings = TrainSettings.from_flat(suited_values(preset, is_joint, is_new) | values | paths)
    refuse_idle_flags(given, settings.flat(), is_trained=not is_new)
    return settings, source


def _starting_model(
    settings: TrainSettings, source: Source | None, data: Data
) -> tuple[Embedder, dict[str, str]]:
    """With the fingerprints that must be the same when the run resumes."""
    chosen, inputs = settings.model, {"data": data.fingerprint}
    if source:
        inputs |= {"hub commit": source.commit} if source.commit else {}
        inputs["reading"] = str(source.reading)
        inputs["model"] = loading.fingerprint(source, chosen)
        return loading.load_embedder(source, chosen), inputs
    if path := loading.reload_path(chosen):
        inputs["model"] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        return loading.reloaded(path, data.vocabularies, chosen), inputs
    seed = settings.common.seed
    model = loading.new_joint(data.train, data.vocabularies, settings.joint, chosen, seed)
    return model, inputs | {"model": f"seed {seed}"}


def _phase(
    model: Embedder, batches: PairBatches, validator: Scorer, settings: TrainSettings
) -> Phase:
    loss, training, optimizer = settings.loss, settings.training, settings.optimizer
    if training.batch_size < 2 and loss.loss == "infonce" and not loss.hard_negatives:
        raise InputError("InfoNCE takes its negatives from the batch; use --batch-size=2 or more.")
    steps = training.steps(batches.steps_per_epoch)
    is_long = optimizer.warmup_fraction * steps > ORIGINAL_WARMUP and not optimizer.warmup_steps
    if settings.common.preset == "original" and is_long:
        optimizer = dataclasses.replace(optimizer, warmup_steps=ORIGINAL_WARMUP)
    schedule = linear_schedule(optimizer, steps)
    formulas = {
        "margin": functools.partial(margin_loss, margin=loss.margin),
        "infonce": functools.partial(info_nce, temperature=loss.temperature),
    }

    def objective() -> Contrastive:
        parts = training.accumulation, training.remat
        fitted = Contrastive(model, formulas[loss.loss], batches.counts, *parts)
        update = callers_optimizer(schedule) or adamw(optimizer, schedule)
        fitted.compile(optimizer=OptaxOptimizer(update), jit_compile=True)
        return fitted

    return Phase(
        name=loss.loss,
        steps=steps,
        epoch_steps=training.eval_steps or batches.steps_per_epoch,
        objective=objective,
        batch=batches.batch,
        rate=schedule,
        validate=lambda: validator.validation(model, loss),
    )
