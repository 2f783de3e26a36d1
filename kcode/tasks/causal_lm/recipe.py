"""`train`: tune a model on a corpus, export it, and give its perplexity before and after."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.config.flags import OLD_FLAG_USED
from kcode.data.blocks import Blocks
from kcode.data.corpus import find_corpora, find_corpus
from kcode.decoding.text_model import TextModel
from kcode.errors import InputError
from kcode.models import lora
from kcode.models.arithmetic import device_count
from kcode.models.language_model import load_model
from kcode.models.sources import locate
from kcode.runs import storage
from kcode.runs.consensus import Consensus
from kcode.runs.folder import RunFolder, other_files, read_config
from kcode.runs.provenance import Provenance
from kcode.runs.reports.files import finish
from kcode.tasks.causal_lm import compat, memory, streams
from kcode.tasks.causal_lm.presets import PRESETS, suited_values
from kcode.tasks.causal_lm.settings import OriginalSettings, TrainSettings
from kcode.tasks.causal_lm.summary import perplexity_table
from kcode.training import defaults, lifecycle
from kcode.training.before import model_inputs
from kcode.training.devices import mesh
from kcode.training.preview import first_batch, preview
from kcode.training.sft import phase_on
from kcode.training.trainer import Trainer, lowest_loss

logger = logging.getLogger(__name__)


def train(given: Mapping[str, Any]) -> Result:
    with mesh.for_training(given):
        values = _values(given)
        spare = set(compat.EVAL_FILES)
        if given.get("overwrite_output_dir"):
            spare |= set(other_files(values["output_dir"])) - set(compat.RESULT_FILES)
        with lifecycle.open_run(values, spare) as run:
            if given.get("do_eval") and not given.get("do_train"):
                return _only_evaluate(TrainSettings.from_flat(values), run, "data" in given)
            return _train(values, run)


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    old = {OLD_FLAG_USED, *OriginalSettings().flat()} & given.keys()
    default = "original" if old or jax.default_backend() != "cpu" else "quick"
    given = {**given, "fp16": True} if given.get("bf16") else given
    is_evaluation = given.get("do_eval") and not given.get("do_train")
    if is_evaluation and read_config(folder := defaults.output_dir("causal_lm", given)):
        given = {"model": folder, **given}  # As `evaluate` does.
    afresh = bool(given.get("overwrite_output_dir") or is_evaluation)
    values = defaults.training_values("causal_lm", TrainSettings, given, PRESETS, default, afresh)
    stored = defaults.stored_settings("causal_lm", given, afresh)
    return compat.with_old_meanings(values, given, stored)


def _train(values: dict[str, Any], run: RunFolder) -> Result:
    settings = TrainSettings.from_flat(values)
    old, seed, cache = settings.original, settings.common.seed, settings.common.cache_path
    overwrites = old.overwrite_output_dir and not old.resume_from_checkpoint
    earlier = None if overwrites else read_config(str(run.path))
    corpora = find_corpora(settings.corpus)
    source = defaults.starting_model(settings.model, cache, earlier or _resumed_from(old))
    streams.require_causal(source)
    if overwrites and source.folder and source.folder.resolve().is_relative_to(run.path.resolve()):
        raise InputError("--overwrite-output-dir would delete --model; pass another --output-dir.")
    suited = suited_values(source.folder is None, values.get("lora_rank"))
    settings = TrainSettings.from_flat(suited | values | _absolute_paths(values))
    settings.lora.refuse_if_unused()
    if earlier:
        run.check(settings)

    model = load_model(source, settings.model, streams.tokenizer_texts(corpora[0]), seed)
    generator, size = model.generator, streams.block_size(settings.blocks, model)
    if settings.lora.lora_rank:
        lora.add_adapters(generator, settings.lora, seed, model.has_new_rows)
    stream, validation = streams.split_streams(corpora, model, settings.corpus, cache)
    inputs = {"data": stream.fingerprint()} | model_inputs(model, source)
    inputs["validation data"] = validation.fingerprint() if validation else "none"
    documents = memory.Reader(model, cache).documents(corpora, stream, validation)
    provenance, scored = Provenance.of_run(run, source.name, documents, overwrites), None
    if validation:
        validation, scored = memory.held_out(provenance, "validation", validation)

    rows, batch_size = streams.rows_at_once(settings.blocks, size), settings.training.batch_size
    parts = _parts(settings, rows)
    drop_last = settings.training.drop_last
    prefix = model.tokenizer.prefix_ids if source.reading > 1 else ()
    blocks = Blocks(stream, size, batch_size, device_count() * parts, seed, drop_last, prefix)
    training, optimizer = compat.schedules(settings, blocks.steps_per_epoch)
    training = dataclasses.replace(training, accumulation=parts)
    rows = old.per_device_eval_batch_size or rows
    validate = streams.perplexity(model, validation, size, rows, prefix) if validation else dict
    phase = phase_on(generator, blocks, validate, training, optimizer)

    if training.dry_run:
        counts = {"train documents": stream.documents, "train tokens": stream.tokens}
        counts |= {"validation tokens": validation.tokens if validation else 0}
        counts |= {"blocks": blocks.count, "steps": phase.steps}
        return preview(settings, counts, first_batch(phase, model.tokenizer.spelled))
    wanted = old.resume_from_checkpoint
    start = compat.checkpoint_to_copy(wanted, run, settings, inputs) if wanted else None
    if overwrites:
        Consensus().first(run.clear)
    lifecycle.begin(run, "causal_lm", settings, inputs, phase.steps, blocks.steps_per_epoch)
    provenance.store(run)
    if start:
        compat.copy_checkpoint(*start, run)
    tuned, epochs = TextModel(model), phase.steps / blocks.steps_per_epoch
    step_text = f"{batch_size} × {size} tokens ({epochs:.2g} epochs)"
    lifecycle.log_plan(tuned, phase.steps, step_text, optimizer.learning_rate)

    merit = lowest_loss if validation and old.load_best_model_at_end else None
    trainer, began = Trainer(tuned, [phase], run, training, merit), time.monotonic()
    progress, seconds = trainer.train(), time.monotonic() - began
    if validation and lowest_loss(progress.best) <= lowest_loss(progress.initial):
        logger.warning("Training did not lower the perplexity. Try a lower --learning-rate.")
    lifecycle.export_adapter(run, model)
    lifecycle.export(run, tuned)

    results = trainer.results() | {
        "before": progress.initial,
        "data": (corpora[1] or corpora[0]).name,
        "block_size": size,
        "train_tokens": stream.tokens,
        "tokens": validation.predicted(prefix) if validation else 0,
        "left_out": stream.corpus.skipped.counts,
        **(provenance.notes(scored) if scored else {}),
    }
    finish(run, results)
    compat.write_results(run, results, settings, blocks.steps_per_epoch, seconds)
    lines = [f"The model of step {progress.best_step} is in {results['model']}."]
    if validation:
        columns = {"before": progress.initial, "after": progress.best}
        lines.insert(0, perplexity_table(columns, results, "validation"))
    return Result(results, "\n\n".join(lines))


def _only_evaluate(settings: TrainSettings, run: RunFolder, has_data: bool) -> Result:
    """With `--validation-file`, the training data is not touched."""
    chosen, cache = settings.corpus, settings.common.cache_path
    if settings.training.dry_run:
        raise InputError("--dry-run shows a training run; add --do_train, or drop it.")
    if not chosen.validation_file and not has_data:
        raise InputError("--do_eval needs a --validation_file.")
    source = locate(str(settings.model.model), settings.model.revision, cache)
    streams.require_causal(source)
    if chosen.validation_file:
        corpus = find_corpus(chosen.validation_file, chosen, "--validation-file")
        model = load_model(source, settings.model)
        validation = streams.whole_stream(corpus, model, chosen, cache)
        documents = memory.Reader(model, cache).documents([corpus])
    else:
        corpora, model = find_corpora(chosen), load_model(source, settings.model)
        corpus = corpora[1] or corpora[0]
        whole, part = streams.split_streams(corpora, model, chosen, cache)
        validation = part or whole
        documents = memory.Reader(model, cache).documents(corpora, *[whole, part] if part else [])
    provenance = Provenance.of_model(source.name, documents)
    validation, scored = memory.held_out(provenance, "validation", validation)
    size = streams.block_size(settings.blocks, model)
    rows = settings.original.per_device_eval_batch_size or streams.rows_at_once(
        settings.blocks, size
    )
    prefix = model.tokenizer.prefix_ids
    scores = streams.perplexity(model, validation, size, rows, prefix)()
    results: dict[str, Any] = {"steps": 0, "resumed_from_step": 0, "train_loss": None, **scores}
    results |= {"data": corpus.name, "block_size": size, "tokens": validation.predicted(prefix)}
    results |= {"model": source.name} | provenance.notes(scored)
    compat.write_evaluation(run, results)
    return Result(results, perplexity_table({"": scores}, results, "validation"))


def _resumed_from(old: OriginalSettings) -> dict[str, Any] | None:
    """The config of the run that `--resume-from-checkpoint` names, or names a checkpoint of."""
    if not old.resume_from_checkpoint:
        return None
    path = storage.as_path(old.resume_from_checkpoint)
    configs = (read_config(str(folder)) for folder in (path, path.parent, path.parent.parent))
    return next(filter(None, configs), None)


def _parts(settings: TrainSettings, rows: int) -> int:
    """The fewest parts of a batch that keep to `rows` blocks on a device and need no padding."""
    own = math.ceil(settings.training.batch_size / device_count())
    asked = max(settings.training.accumulation, settings.original.gradient_accumulation_steps)
    fewest = min(own, max(asked, math.ceil(own / rows)))
    return next(parts for parts in range(fewest, own + 1) if own % parts == 0)


def _absolute_paths(values: Mapping[str, Any]) -> dict[str, str]:
    """Globs too, which exist under no such name."""
    names = {name: values.get(name) or "starter" for name in ("data", "validation_file")}
    return defaults.absolute_paths(values, ["starter"]) | {
        name: os.path.abspath(os.path.expanduser(path))
        for name, path in names.items()
        if path.lower() != "starter"
    }
