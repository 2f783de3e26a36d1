"""Fine-tuning a causal model on source code (Nijkamp et al., arXiv 2203.13474): `kcode causal_lm`.

The documents are joined into one stream of tokens and cut into blocks, and the model learns to
predict each next token. In most blocks a span is moved to the end, so that it also learns to fill
in the middle (Bavarian et al., arXiv 2207.14255). It is scored before and after on held-out
documents: by its perplexity, left to right, and by the lines that it fills in.
"""

import dataclasses
import math
from typing import Any

from kcode.config.command import Call, Result
from kcode.decoding.settings import DecodingSettings
from kcode.models.arithmetic import device_count
from kcode.runs.corpora import corpora_of
from kcode.tasks.causal_lm import compat, filling, memory, streams, tuning
from kcode.tasks.causal_lm.evaluation import BeforeAndAfter, Completions
from kcode.tasks.causal_lm.functions import Functions
from kcode.tasks.causal_lm.perplexity import perplexity
from kcode.tasks.causal_lm.presets import PRESETS, TASK_TOKENS
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.memory.fitting import Fitter
from kcode.training.plan import LOWEST_LOSS, Plan
from kcode.training.sft import phase_on

_METRIC = LOWEST_LOSS._replace(
    no_gain="Training did not lower the perplexity. Try a lower --learning-rate."
)


def plan(job: Job[TrainSettings]) -> Plan:
    settings, cache = job.settings, job.settings.common.cache_path

    # Tokenise the corpus, and hold some documents out.
    corpora = corpora_of(settings.corpus)
    start, model = tuning.starting_model(job, corpora[0])
    stream, validation = streams.split_streams(corpora, model, settings.corpus, cache)
    documents = (reader := memory.Reader(model, cache)).documents(corpora, stream, validation)
    provenance, holes = job.remember(documents), []
    job.depend_on({"validation data": validation.fingerprint() if validation else "none"})
    if validation:
        validation, scored = memory.held_out(provenance, "validation", validation)
        holes = filling.find_holes(validation, documents, provenance, settings.holes.lines or 0)

    # Cut the stream into blocks, and each batch of them into microbatches that fit a device.
    size, training = streams.block_size(settings.blocks, model), settings.training
    rows, prefix = streams.rows_at_once(settings.blocks, size), tuning.block_prefix(job, model)
    most = min(rows, math.ceil(training.batch_size / device_count())) * size
    tokens, remat = Fitter.of(model.generator, settings).microbatch(most, size)
    microbatches = tuning.microbatches(settings, tokens // size)
    blocks = tuning.blocks_of(job, model, corpora[0], stream, size, device_count() * microbatches)

    # Minimise the cross-entropy of each next token, and validate by perplexity.
    training, optimizer = compat.schedules(settings, blocks.steps_per_epoch)
    training = dataclasses.replace(training, accumulation=microbatches, remat=remat)
    rows = settings.original.per_device_eval_batch_size or rows
    validate = perplexity(model, validation, size, rows, prefix) if validation else dict
    phase = phase_on(model.generator, blocks, validate, training, optimizer)
    epochs = phase.steps / blocks.steps_per_epoch
    step_text = f"{training.batch_size} × {size} tokens ({epochs:.2g} epochs)"

    # With --tasks, the functions that were taken out of the corpus are written and tested too.
    functions = None
    if (file := settings.corpus.tasks) and (edit := corpora[0].edit):
        job.depend_on({"tasks": edit.fingerprint})
        asking = size, DecodingSettings(max_new_tokens=TASK_TOKENS), job.seed
        functions = Functions.of(file, job.sandbox, provenance, reader, *asking)

    facts = {"data": (corpora[1] or corpora[0]).name, "block_size": size}
    facts |= {"train_tokens": stream.tokens, "left_out": stream.corpus.skipped.counts}
    facts["tokens"] = validation.predicted(prefix) if validation else 0
    counts = {"train documents": stream.documents, "train tokens": stream.tokens}
    counts |= {"validation tokens": validation.tokens if validation else 0, "blocks": blocks.count}

    def noted() -> dict[str, Any]:
        return facts | (provenance.notes(scored) if validation else {})

    return Plan(
        model,
        [dataclasses.replace(phase, step_text=step_text)],
        BeforeAndAfter(job, start, model, Completions(holes, size, functions), noted),
        counts,
        _METRIC if validation else None,
        exports_best=settings.original.load_best_model_at_end,
        training=training,
        hooks=compat.TrainerFiles(job, blocks.steps_per_epoch),
    )


RECIPE = Recipe("causal_lm", TrainSettings, PRESETS, plan, tuning.resolve, compat.spare_files)


def train(call: Call) -> Result:
    if not compat.only_evaluates(call.given):
        return RECIPE(call)
    with RECIPE.job(call) as job:
        return compat.evaluate(job)
