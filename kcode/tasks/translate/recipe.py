"""`train`: take a model through the method's phases, export the best step, and score it."""

import logging
import os
from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.config.flags import OLD_FLAG_USED
from kcode.decoding.text_model import TextModel
from kcode.environments.translation import rewards
from kcode.environments.translation.judge import Judge, Judgement
from kcode.execution.toolchains import Toolchains
from kcode.models import lora
from kcode.models.hugging_face import architecture
from kcode.models.sources import Source, locate
from kcode.runs.folder import RunFolder, read_config
from kcode.runs.provenance import Provenance
from kcode.runs.reports.files import finish
from kcode.tasks.translate import summary
from kcode.tasks.translate.compat import baseline_folder, is_baseline
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.loading import load_translator
from kcode.tasks.translate.memory import examples_of
from kcode.tasks.translate.method import plan_phases
from kcode.tasks.translate.presets import PRESETS, is_wide, suited_values
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import Translator, check_direction, trained_direction
from kcode.training import defaults, lifecycle
from kcode.training.before import model_inputs, scores_before
from kcode.training.devices import mesh
from kcode.training.preview import first_batch, preview
from kcode.training.projection import log_projected_duration
from kcode.training.rl_settings import algorithm_values
from kcode.training.trainer import Trainer, saved_progress

logger = logging.getLogger(__name__)

_ORIGINAL_MODEL_PATH = "FINETUNED_MODELS"


def train(given: Mapping[str, Any]) -> Result:
    with mesh.for_training(given):
        values = _values(given)
        settings = TrainSettings.from_flat(values)
        languages = rewards.languages(settings.rl.reward, settings.data.direction)
        with (
            lifecycle.open_run(values) as run,
            Toolchains(settings.sandbox, languages) as toolchains,
        ):
            judge = Judge(toolchains, settings.data.direction, settings.scoring.match)
            return _train(given, values, run, judge)


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    default = "quick" if jax.default_backend() == "cpu" else "accelerator"
    default = "original" if {OLD_FLAG_USED, "model_path"} & given.keys() else default
    values = defaults.training_values("translate", TrainSettings, given, PRESETS, default)
    stored = defaults.stored_settings("translate", given)
    if "max_steps" in stored and not {"max_steps", "rounds"} & given.keys():
        values["max_steps"] = stored["max_steps"]
    elif "max_steps" not in given:
        values.pop("max_steps", None)
    if "epochs" in given and "baseline_steps" not in given:
        values["baseline_steps"] = None
    is_asked = bool({"src_lang", "dest_lang"} & given.keys())
    direction = DataSettings.from_flat(given if is_asked else values).direction
    if not is_asked and not stored and os.path.isdir(os.path.expanduser(given.get("model", ""))):
        direction = trained_direction(locate(given["model"])) or direction
    values["src_lang"], values["dest_lang"] = direction

    usual = os.path.join(_ORIGINAL_MODEL_PATH, "2".join(direction))
    is_usual = values["preset"] in ("original", "accelerator") and os.path.isdir(usual)
    if "model_path" in given or (is_usual and not stored and "model" not in given):
        values["model"] = baseline_folder(given.get("model_path", _ORIGINAL_MODEL_PATH), direction)
    if "model" in given or "model_path" in given:
        values = {k: v for k, v in values.items() if k != "vocab_size" or k in {**stored, **given}}
    if values.get("data", "starter").lower() != "starter" and not stored:
        # The small presets' limit suits the starter pairs alone.
        values["max_new_tokens"] = given.get("max_new_tokens", values.get("max_target_tokens", 750))
    if (values["preset"], values["rl"]) == ("quick", "ppo"):
        values.setdefault("gae_lambda", 1.0)  # So short a phase cannot teach the value head much.
    values = algorithm_values(values)
    if "rollouts" in values and "rollouts" not in given:  # A preset's must hold whole groups.
        values["rollouts"] += -values["rollouts"] % values.get("group_size", 1)
    return values


def _settings(
    given: Mapping[str, Any], values: dict[str, Any], source: Source, is_new: bool
) -> TrainSettings:
    """The settings, with those that follow from the model."""
    config = source.read_json("config.json")
    is_encoder_decoder = architecture(config, source.name).is_encoder_decoder
    suited = suited_values(config, is_encoder_decoder)
    if is_new and "model" in given and not (is_encoder_decoder and is_wide(config)):
        values = {k: v for k, v in values.items() if k in given or k not in suited}
    if is_new and _is_translator(source) and not {"epochs", "baseline_steps"} & given.keys():
        logger.info("%s is a translator already, so no baseline is trained.", source.name)
        values = values | {"baseline_steps": 0}
    return TrainSettings.from_flat(suited | values | defaults.absolute_paths(values, ["starter"]))


def _is_translator(source: Source) -> bool:
    return is_baseline(source) or trained_direction(source) is not None


def _train(
    given: Mapping[str, Any], values: dict[str, Any], run: RunFolder, judge: Judge
) -> Result:
    settings, earlier = TrainSettings.from_flat(values), read_config(str(run.path))
    seed, split, direction = settings.common.seed, settings.scoring.split, judge.direction
    pair_set = load_pairs(settings.data)
    provenance = Provenance.of_run(run, settings.model.model, examples_of(pair_set))
    train = pair_set.split("train")
    validation = provenance.held_out("validation", pair_set.split("validation")).examples
    scored = provenance.held_out(split, pair_set.split(split), settings.scoring.limit)
    held_out = scored.examples

    source = defaults.starting_model(settings.model, settings.common.cache_path, earlier)
    settings = _settings(
        given, values, source, is_new=not defaults.stored_settings("translate", given)
    )
    run.check(settings, {"data": pair_set.fingerprint})
    if settings.method.rounds:
        settings.rl.check(settings.lora.lora_rank)
    check_direction(source, direction)
    texts = (text for problem in train for text in (problem.source, problem.reference))
    model = load_translator(source, settings.model, texts, seed, not _is_translator(source))
    if settings.lora.lora_rank:
        lora.add_adapters(model.generator, settings.lora, seed)
    limit = settings.translator.max_source_tokens
    translator = Translator(model, direction, limit, settings.decoding, seed)
    phases = plan_phases(translator, judge, train, validation, settings, saved_progress(run))

    inputs = {"data": pair_set.fingerprint} | model_inputs(model, source)
    steps = sum(phase.steps for phase in phases)
    if settings.training.dry_run:
        counts = {"train programs": len(train), "validation programs": len(validation)}
        counts |= {f"{split} programs to score": len(held_out), "steps": steps}
        return preview(settings, counts, first_batch(phases[0], model.tokenizer.spelled))
    lifecycle.begin(run, "translate", settings, inputs, steps)
    provenance.store(run)
    if settings.method.project_duration and (not earlier or "project_duration" in given):
        log_projected_duration(phases)

    def score_model(name: str) -> Judgement:
        logger.info("Scoring %s on %d %s programs.", name, len(held_out), split)
        return judge.score(translator.translate(held_out), held_out)

    def score_baseline(step: int = 0) -> dict[str, Any]:
        def compute() -> Judgement:
            if step:
                trainer.load(step)
            return score_model("the baseline")

        return scores_before(run, compute, settings.scoring, settings.decoding, settings.sandbox)

    before = score_baseline() if settings.method.baseline_steps == 0 else None
    tuned = TextModel(model)
    trainer = Trainer(tuned, phases, run, settings.training, _merit, saves_frozen=True)
    progress = trainer.train()
    if _merit(progress.best) <= _merit(progress.initial):
        logger.warning(
            "No step validated better than %s itself. The best of them is exported all the same.",
            source.name,
        )
    lifecycle.export(run, tuned)
    after = score_model(f"step {progress.best_step}")
    after.scores.update(provenance.notes(scored))
    if progress.start_step:
        before = score_baseline(progress.start_step)

    best_phase = phases[progress.best_phase].name
    results = trainer.results() | {
        "best_phase": best_phase,
        "data": pair_set.name,
        "split": split,
        "src_lang": direction.source,
        "dest_lang": direction.target,
        **after.scores,
        "before": before,
    }
    finish(run, results, after.rows)
    columns = ({"baseline": before} if before else {}) | {"best": after.scores}
    parts = [
        summary.examples(after.rows, held_out, direction),
        summary.score_table(columns, pair_set.name, split, direction),
        f"The model of step {progress.best_step} ({best_phase}) is in {results['model']}.",
    ]
    return Result(results, "\n\n".join(parts))


def _merit(scores: Mapping[str, float]) -> tuple[float, float]:
    return scores["validation_score"], -scores.get("validation_loss", 0)
