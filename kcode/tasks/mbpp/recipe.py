"""`train`: check the references, score the model, tune it, export the best, and score it again."""

import itertools
import logging
from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.decoding.text_model import TextModel
from kcode.environments.python import prompts
from kcode.execution.sandbox import Sandbox
from kcode.judging.summary import score_table
from kcode.models import lora
from kcode.models.hugging_face import architecture
from kcode.models.language_model import load_model
from kcode.models.prompt_format import PromptFormat
from kcode.runs.folder import RunFolder, read_config
from kcode.runs.provenance import Provenance
from kcode.runs.reports.files import finish
from kcode.tasks.mbpp import examples, plans, sources, summary
from kcode.tasks.mbpp.checks import refuse_supervised_flags
from kcode.tasks.mbpp.data import load_tasks, report_references
from kcode.tasks.mbpp.judge import Judgement, judge
from kcode.tasks.mbpp.memory import examples_of
from kcode.tasks.mbpp.settings import (
    PRESETS,
    RL_PRESETS,
    TrainSettings,
    suited_values,
)
from kcode.tasks.mbpp.solver import Solver
from kcode.training import defaults, lifecycle
from kcode.training.before import model_inputs, scores_before
from kcode.training.devices import mesh
from kcode.training.preview import first_batch, preview
from kcode.training.rl_settings import algorithm_values
from kcode.training.sft import loss_validation
from kcode.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(given: Mapping[str, Any]) -> Result:
    with mesh.for_training(given):
        values = _values(given)
        settings = TrainSettings.from_flat(values)
        with lifecycle.open_run(values) as run, Sandbox(settings.sandbox) as sandbox:
            return _train(values, run, sandbox)


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    default, presets = "quick" if jax.default_backend() == "cpu" else "original", PRESETS
    if given.get("rl"):
        own = {"reward": ["tests"], "lora_rank": 16}
        presets = {name: preset | own | RL_PRESETS[name] for name, preset in PRESETS.items()}
    values = defaults.training_values("mbpp", TrainSettings, given, presets, default)
    refuse_supervised_flags(given, values.get("rl"))
    return algorithm_values(values)


def _train(values: dict[str, Any], run: RunFolder, sandbox: Sandbox) -> Result:
    settings, earlier = TrainSettings.from_flat(values), read_config(str(run.path))
    seed, split, rl = settings.common.seed, settings.scoring.split, settings.rl.rl
    task_set = load_tasks(settings.data, settings.common.cache_path)
    remembered = examples_of(task_set, settings.common.cache_path)
    provenance = Provenance.of_run(run, settings.model.model, remembered)
    style, train = settings.targets.targets, task_set.split("train")
    train_texts = examples.solutions(train, "train", style, required=not rl)
    validation = provenance.held_out("validation", task_set.split("validation")).examples
    validation_texts = examples.solutions(validation, "validation", style, required=not rl)
    scored = provenance.held_out(split, task_set.split(split), settings.scoring.limit)
    held_out = scored.examples

    source = defaults.starting_model(settings.model, settings.common.cache_path, earlier)
    family = architecture(source.read_json("config.json"), source.name).is_encoder_decoder
    suited = suited_values(source.folder is None, family, values.get("lora_rank"))
    paths = defaults.absolute_paths(values, sources.NAMES)
    settings = TrainSettings.from_flat(suited | values | paths)
    settings.lora.refuse_if_unused()
    run.check(settings, {"data": task_set.fingerprint})
    settings.rl.check(settings.lora.lora_rank)
    own = PromptFormat.load(source)
    prompt = prompts.choose_format(settings.prompt.prompt, own, family)
    checked = list(dict.fromkeys([*train_texts, *validation_texts, *held_out]))
    failing = report_references(checked, sandbox)

    tasks = train if rl else train_texts
    asked = (prompts.training_prompt(prompt, task) for task in tasks)
    model = load_model(source, settings.model, itertools.chain(asked, train_texts.values()), seed)
    prompt = prompts.choose_format(settings.prompt.prompt, own, family, model.follows_instructions)
    prompt = prompts.fitted_format(prompt, list(train_texts.values()))
    model.prompt, generator = prompt, model.generator
    if settings.lora.lora_rank:
        lora.chosen_projections(generator, settings.lora)  # Refuses a target that matches nothing.
    solver = Solver(model, prompt, settings.prompt.max_prompt_tokens, settings.decoding, seed)
    rows = [] if rl else examples.encode(model, prompt, train_texts, "train", settings)
    validation_rows = examples.encode(model, prompt, validation_texts, "validation", settings)
    loss = loss_validation(generator, validation_rows, settings.training)
    if rl:
        plan = plans.reinforced(model, solver, train, validation, loss, sandbox, settings)
    else:
        plan = plans.supervised(model, rows, loss, settings)

    inputs = {"data": task_set.fingerprint} | model_inputs(model, source)
    if settings.training.dry_run:
        counts = {"train tasks": plan.tasks, "validation tasks": len(validation)}
        counts |= {f"{split} tasks to score": len(held_out), "steps": plan.phase.steps}
        return preview(settings, counts, first_batch(plan.phase, model.tokenizer.spelled))
    lifecycle.begin(run, "mbpp", settings, inputs, plan.phase.steps, plan.steps_per_epoch)
    provenance.store(run)
    logger.info("Sandbox: %s", sandbox.confinement)

    def score_model() -> Judgement:
        logger.info("Scoring on %d %s tasks.", len(held_out), split)
        return judge(solver.solve(held_out), sandbox, settings.scoring.k)

    before = scores_before(run, score_model, settings.scoring, settings.decoding, settings.sandbox)

    if settings.lora.lora_rank:
        lora.add_adapters(generator, settings.lora, seed, model.has_new_rows and not rl)
    tuned = TextModel(model)
    lifecycle.log_plan(tuned, plan.phase.steps, plan.step_text, plan.rate)
    trainer = Trainer(tuned, [plan.phase], run, settings.training, plan.merit)
    progress = trainer.train()
    if plan.merit(progress.best) <= plan.merit(progress.initial):
        logger.warning(
            "Training did not raise the validation reward."
            if rl
            else "Training did not lower the validation loss. Try a lower --learning-rate."
        )
    lifecycle.export_adapter(run, model)
    lora.merge_adapters(generator)
    lifecycle.export(run, tuned)

    after = score_model()
    notes = {"of_tasks": scored.total} | provenance.notes(scored)
    columns = {"before": before | progress.initial, "after": after.scores | progress.best | notes}
    results = trainer.results() | {
        "data": task_set.name,
        "split": split,
        "prompt": prompt.template,
        **columns["after"],
        "before": columns["before"],
        "too_long": {
            "train": plan.too_long if rl else len(train_texts) - len(rows),
            "validation": len(validation_texts) - len(validation_rows),
        },
        "failing_references": failing,
    }
    finish(run, results, after.rows)
    parts = [
        summary.examples(after.rows, task_set.by_id),
        score_table(columns, task_set.name, split, prompt.template),
        f"The model of step {progress.best_step} is in {results['model']}.",
    ]
    return Result(results, "\n\n".join(parts))
