"""The original program's trainer: what its flags mean here, and its result files."""

import dataclasses
import json
import math
import statistics
from collections.abc import Mapping
from typing import Any

from kcode.config.command import Result
from kcode.config.flags import OLD_FLAG_USED
from kcode.config.settings import Settings, refuse_idle
from kcode.data.corpus import find_corpus
from kcode.errors import InputError
from kcode.models.arithmetic import device_count
from kcode.models.language_model import load_model
from kcode.runs import storage
from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.consensus import Consensus
from kcode.runs.corpora import corpora_of
from kcode.runs.folder import RunFolder, other_files, read_config
from kcode.runs.provenance import Provenance
from kcode.tasks.causal_lm import memory, streams
from kcode.tasks.causal_lm.perplexity import held_out_scores, perplexity_table
from kcode.tasks.causal_lm.presets import BATCH_FLAGS, NEVER, ORIGINAL_BATCH
from kcode.tasks.causal_lm.settings import BlockTrainingSettings, OriginalSettings, TrainSettings
from kcode.training.defaults import Flags, Flat, Resolved, output_dir
from kcode.training.job import Job
from kcode.training.plan import Hooks, Trained
from kcode.training.settings import OptimizerSettings

EVAL_FILES = ("eval_results.json", "all_results.json")
RESULT_FILES = (*EVAL_FILES, "train_results.json", "trainer_state.json")


def only_evaluates(given: Flat) -> bool:
    return bool(given.get("do_eval") and not given.get("do_train"))


def spare_files(given: Flat) -> set[str]:
    """What a folder may hold before a run starts in it."""
    others = (
        other_files(output_dir("causal_lm", given)) if given.get("overwrite_output_dir") else ()
    )
    return {*EVAL_FILES, *set(others) - set(RESULT_FILES)}


def resolve(flags: Flags) -> Resolved:
    """The settings and the starting model, as the original's flags mean them."""
    given, folder = dict(flags.given), output_dir("causal_lm", flags.given)
    is_old = {OLD_FLAG_USED, *OriginalSettings().flat()} & given.keys()
    given |= {"fp16": True} if given.get("bf16") else {}
    if (evaluates := only_evaluates(given)) and flags.earlier:
        given.setdefault("model", folder)  # As `evaluate` does.
    overwrites = bool(given.get("overwrite_output_dir"))
    copied = given.get("resume_from_checkpoint")
    anew = dataclasses.replace(flags, given=given, afresh=overwrites or evaluates)
    values = _with_old_meanings(anew.values("original" if is_old else None), given, anew.stored)
    earlier = (flags.earlier or _config_around(copied)) if copied else None
    if earlier:
        values.setdefault("frozen_weights", earlier["settings"].get("frozen_weights", "float32"))
        values.setdefault("fim_rate", earlier["settings"].get("fim_rate"))
    if read_by := earlier or (flags.earlier if evaluates else None):
        values.setdefault("notebooks", read_by["settings"].get("notebooks", False))
    if evaluates and flags.earlier:
        values.setdefault("tasks", flags.earlier["settings"].get("tasks"))
    source, overwrites = anew.source(values, earlier=earlier), overwrites and not copied
    run, clears = storage.as_path(folder), overwrites and not evaluates
    if clears and source.folder and source.folder.resolve().is_relative_to(run.resolve()):
        raise InputError("--overwrite-output-dir would delete --model; pass another --output-dir.")
    return Resolved(values, source, afresh=overwrites or evaluates)


@dataclasses.dataclass
class TrainerFiles(Hooks):
    """Clears the folder or copies a checkpoint into it, and writes the original's result files."""

    job: Job[TrainSettings]
    steps_per_epoch: int
    _copied: tuple[RunFolder, int] | None = None

    def before_start(self) -> None:
        job, old = self.job, self.job.settings.original
        if name := old.resume_from_checkpoint:
            self._copied = _checkpoint_to_copy(name, job.run, job.settings, job.inputs)
        elif old.overwrite_output_dir:
            Consensus().first(job.run.clear)

    def after_start(self) -> None:
        if self._copied:
            _copy_checkpoint(*self._copied, self.job.run)

    def after_finish(self, trained: Trained, result: Result) -> None:
        job = self.job
        _write_results(job.run, result.values, job.settings, self.steps_per_epoch, trained.seconds)


def evaluate(job: Job[TrainSettings]) -> Result:
    """`--do_eval` alone. With `--validation-file`, the training data is not touched."""
    settings, chosen, cache = job.settings, job.settings.corpus, job.settings.common.cache_path
    if settings.training.dry_run:
        raise InputError("--dry-run shows a training run; add --do_train, or drop it.")
    refuse_idle(job.call.given, ["tasks", "lines", "fim_rate", "spm_rate"], "with --do_eval alone")
    if not chosen.validation_file and "data" not in job.call.given:
        raise InputError("--do_eval needs a --validation_file.")
    source = job.model_source
    if chosen.validation_file:
        corpus = find_corpus(chosen.validation_file, chosen, "--validation-file")
        model = load_model(source, settings.model)
        stream = streams.whole_stream(corpus, model, chosen, cache)
        documents = memory.Reader(model, cache).documents([corpus])
    else:
        corpora, model = corpora_of(chosen), load_model(source, settings.model)
        whole, part = streams.split_streams(corpora, model, chosen, cache)
        corpus, stream = corpora[1] or corpora[0], part or whole
        documents = memory.Reader(model, cache).documents(corpora, *[whole, part] if part else [])
    provenance, rows = Provenance.of_model(source.name, documents), settings.original
    _, scores = held_out_scores(
        model, provenance, stream, settings.blocks, rows=rows.per_device_eval_batch_size
    )
    results: dict[str, Any] = {"steps": 0, "resumed_from_step": 0, "train_loss": None, **scores}
    results |= {"data": corpus.name, "model": source.name}
    _write_evaluation(job.run, results)
    return Result(results, perplexity_table({"": scores}, results, "validation"))


def _config_around(name: str) -> dict[str, Any] | None:
    """That of the run that `--resume-from-checkpoint` names, or names a checkpoint of."""
    path = storage.as_path(name)
    configs = (read_config(str(folder)) for folder in (path, path.parent, path.parent.parent))
    return next(filter(None, configs), None)


def _with_old_meanings(
    values: dict[str, Any], given: Mapping[str, Any], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """`values`, with what follows from the original's flags."""
    old = [name for name in BATCH_FLAGS if name in given]
    # A run that comes back on other devices keeps its batch.
    is_same = "batch_size" in stored and all(stored.get(name) == given[name] for name in old)
    if "batch_size" not in values or (old and not is_same):
        each = values.get("per_device_train_batch_size") or ORIGINAL_BATCH
        parts = values.get("gradient_accumulation_steps", 1)
        values["batch_size"] = each * parts * device_count()
    if "eval_steps" in given and "evaluation_strategy" not in given:
        values["evaluation_strategy"] = "steps"
    asked = {**stored, **given} if stored.get("preset") == "original" else given
    strategy = asked.get("evaluation_strategy", "no")
    validates = strategy != "no" or asked.get("load_best_model_at_end")
    if values.get("do_train") and not values.get("do_eval") and not validates:
        values |= {"validation_file": None, "validation_fraction": 0.0}
    return values


def schedules(
    settings: TrainSettings, steps_per_epoch: int
) -> tuple[BlockTrainingSettings, OptimizerSettings]:
    """When to validate, save and warm up, now that the run's length is known."""
    training, optimizer, old = settings.training, settings.optimizer, settings.original
    steps = training.steps(steps_per_epoch)
    every = {"no": steps, "epoch": None, "steps": training.eval_steps or old.logging_steps}
    training = dataclasses.replace(
        training, eval_steps=every.get(old.evaluation_strategy or "", training.eval_steps)
    )
    if old.save_strategy != "steps":
        each_epoch = steps_per_epoch if old.save_strategy == "epoch" else None
        training = dataclasses.replace(training, save_steps=each_epoch, save_minutes=NEVER)
    if old.save_strategy == "no":
        training = dataclasses.replace(training, keep_checkpoints=1)
    warmup = optimizer.warmup_steps or math.floor(round(optimizer.warmup_fraction * steps, 6))
    if optimizer.schedule == "constant" and settings.common.preset == "original":
        warmup = 0
    shape = optimizer.schedule.removesuffix("-with-warmup")
    return training, dataclasses.replace(
        optimizer, schedule=shape, warmup_steps=warmup, warmup_fraction=0.0
    )


def _checkpoint_to_copy(
    name: str, run: RunFolder, settings: Settings, inputs: Mapping[str, str]
) -> tuple[RunFolder, int] | None:
    """The run and the step that `--resume-from-checkpoint` names, unless `run` has got there.

    It names a run folder, or one's `checkpoints/STEP` or `checkpoint-STEP`.
    """
    path = run.path if name.lower() == "true" else storage.as_path(name)
    number = path.name.removeprefix("checkpoint-")
    if is_step := number.isdecimal() and read_config(str(path)) is None:
        path = path.parent.parent if number == path.name else path.parent
    other = RunFolder(str(path))
    if not (steps := _saved(other) if read_config(str(path)) else []):
        raise InputError(f"--resume-from-checkpoint={name}: {path} holds no run with checkpoints.")
    if (step := int(number) if is_step else steps[-1]) not in steps:
        raise InputError(f"{path} has no checkpoint of step {step}; it has those of {steps}.")
    if (own := _saved(run)) and own[-1] < step:
        raise InputError(f"{run.path} holds another run; pass a new --output-dir.")
    other.check(settings, inputs)
    return None if own else (other, step)


def _copy_checkpoint(other: RunFolder, step: int, run: RunFolder) -> None:
    """Gives `run` that checkpoint, the best one before it, and the log."""

    def copy() -> None:
        with storage.reporting(f"copy from {other.path}"):
            storage.write(run.path / "metrics.jsonl", _log(other))
            record = (other.checkpoints_path / str(step) / "checkpoint.json").read_bytes()
            with run.replacing("checkpoints") as folder:
                for kept in map(str, {step, *json.loads(record)["keep"]}):
                    target = storage.as_path(str(folder / kept))
                    storage.copy_folder(other.checkpoints_path / kept, target)

    Consensus().first(copy)


def _write_evaluation(run: RunFolder, scores: Mapping[str, Any]) -> None:
    """The figures of any training in the folder stay."""
    results = _evaluated(scores) | {"model": scores["model"]}
    run.write_json("eval_results.json", results)
    run.write_json("all_results.json", (run.read_json("train_results.json") or {}) | results)


def _write_results(
    run: RunFolder,
    results: Mapping[str, Any],
    settings: TrainSettings,
    steps_per_epoch: int,
    seconds: float,
) -> None:
    """`seconds` are those of this start's training, and so are the speeds."""
    if not run.writer:
        return
    log = [json.loads(line) for line in _log(run).splitlines()]
    steps, every = results["steps"], settings.original.logging_steps
    epoch, taken = steps / steps_per_epoch, steps - results["resumed_from_step"]
    trained = run.read_json("train_results.json") if not taken else None
    trained = trained or {
        "epoch": epoch,
        "train_loss": statistics.fmean(row["loss"] for row in log),
        "train_runtime": seconds,
        "train_samples_per_second": taken * settings.training.batch_size / seconds,
        "train_steps_per_second": taken / seconds,
    }
    history = []
    for index, row in enumerate(log):
        place = {"epoch": row["step"] / steps_per_epoch, "global_step": row["step"]}
        if row["step"] % every == 0:
            loss = statistics.fmean(r["loss"] for r in log[max(0, index + 1 - every) : index + 1])
            history.append({"loss": loss, "learning_rate": row["learning_rate"], **place})
        if "perplexity" in row:
            history.append(_evaluated(row) | place)
    keeps_best = settings.original.load_best_model_at_end and "perplexity" in results
    best = str(run.checkpoints_path / str(results["best_step"]))
    state = {
        "epoch": epoch,
        "global_step": steps,
        "max_steps": steps,
        "num_train_epochs": math.ceil(epoch),
        "best_metric": results["validation_loss"] if keeps_best else None,
        "best_model_checkpoint": best if keeps_best else None,
        "log_history": [*history, trained | {"global_step": steps}],
    }
    run.write_json("trainer_state.json", state)
    run.write_json("train_results.json", trained)
    if "perplexity" in results:
        _write_evaluation(run, results)
    else:
        run.write_json("all_results.json", trained)


def _evaluated(scores: Mapping[str, float]) -> dict[str, float]:
    own = {key: scores[key] for key in ("perplexity", "bits_per_byte")}
    return {"eval_loss": scores["validation_loss"], **own}


def _log(run: RunFolder) -> bytes:
    return storage.read(run.path / "metrics.jsonl") or b""


def _saved(run: RunFolder) -> list[int]:
    with Checkpoints(run.checkpoints_path, keep_last=1) as checkpoints:
        return checkpoints.steps()
