"""Deep Code Search (Gu, Zhang and Kim, ICSE 2018): `kcode code_search train`.

Descriptions and functions are embedded in one space, where each description learns to lie nearer
to its own function than to others. The model is scored by the rank that it gives a query's answer.
"""

import dataclasses
import functools

from kcode.config.command import Call, Result
from kcode.errors import InputError
from kcode.models.arithmetic import device_count
from kcode.tasks.code_search import compat, memory, tuning
from kcode.tasks.code_search.batches import PairBatches
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.mining import hard_negatives
from kcode.tasks.code_search.presets import ORIGINAL_WARMUP, PRESETS
from kcode.tasks.code_search.ranking import METRIC, Ranking
from kcode.tasks.code_search.scoring import Scorer
from kcode.tasks.code_search.settings import TrainSettings
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.objectives.contrastive import Contrastive, info_nce, margin_loss
from kcode.training.optimizer import adamw, linear_schedule
from kcode.training.phases import Phase
from kcode.training.plan import Plan


def plan(job: Job[TrainSettings]) -> Plan:
    settings, loss, training = job.settings, job.settings.loss, job.settings.training
    if training.batch_size < 2 and loss.loss == "infonce" and not loss.hard_negatives:
        raise InputError("InfoNCE takes its negatives from the batch; use --batch-size=2 or more.")

    # Pairs of a description and a function, and pools of held-out ones to rank.
    recorded = job.earlier["inputs"].get("data") if job.earlier else None
    data, seed = load_data(settings.data, recorded), settings.data.split_seed
    if len(data.train) < 2:
        raise InputError(f"{data.name} has {len(data.train)} pairs to train on; give more data.")
    provenance, sizes = job.remember(memory.examples_of(data)), settings.validation
    _, validation, _ = memory.held_out(provenance, data, "validation")
    validator = Scorer(validation, sizes.validation_pool, sizes.validation_limit, seed)

    # The embedder, and batches that set each pair beside its negatives.
    model = tuning.load_embedder(job, data)
    evaluation = Ranking(model, data, provenance, settings, validator.pool)
    mined = hard_negatives(model, data.train, loss)
    multiple = device_count() * training.accumulation
    batches = PairBatches(model, data.train, training.batch_size, loss, mined, multiple, job.seed)

    # The paper's ranking loss with a margin, or InfoNCE.
    formula = functools.partial(info_nce, temperature=loss.temperature)
    if loss.loss == "margin":
        formula = functools.partial(margin_loss, margin=loss.margin)
    steps, optimizer = training.steps(batches.steps_per_epoch), settings.optimizer
    is_long = optimizer.warmup_fraction * steps > ORIGINAL_WARMUP and not optimizer.warmup_steps
    if settings.common.preset == "original" and is_long:
        optimizer = dataclasses.replace(optimizer, warmup_steps=ORIGINAL_WARMUP)
    schedule, layout = linear_schedule(optimizer, steps), (training.accumulation, training.remat)
    phase = Phase(
        name=loss.loss,
        steps=steps,
        epoch_steps=training.eval_steps or batches.steps_per_epoch,
        objective=lambda kind=Contrastive: kind(model, formula, batches.counts, *layout),
        kind=Contrastive,
        optimizer=adamw(optimizer, schedule),
        batch=batches.batch,
        rate=schedule,
        validate=lambda: validator.validation(model, loss),
        steps_per_epoch=batches.steps_per_epoch,
        step_text=f"{batches.size} pairs, with the {loss.loss} loss",
        peak_rate=optimizer.learning_rate,
    )
    counts = {"train pairs": len(data.train), "validation pool": validator.pool}
    return Plan(model, [phase], evaluation, counts, METRIC, first_batch=lambda: batches.shown(0))


def train(call: Call) -> Result:
    compat.choose_gpu(call.given)
    return Recipe("code_search", TrainSettings, PRESETS, plan, tuning.resolve)(call)
