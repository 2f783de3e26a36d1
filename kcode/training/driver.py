"""Runs every recipe: settings, devices and folder, then its plan from dry run to report."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic

import jax

from kcode.config.command import OWN_OPTIMIZER, Call, Result, is_transformation
from kcode.config.flags import REPEATED_RUN, overridden
from kcode.decoding.settings import DecodingSettings
from kcode.decoding.text_model import TextModel
from kcode.errors import InputError
from kcode.execution.settings import SandboxSettings
from kcode.judging.comparison import by_task, compare
from kcode.machine.allocator import handing_back
from kcode.models import lora
from kcode.models.language_model import LanguageModel
from kcode.models.peft import save_adapter
from kcode.models.settings import LoraSettings
from kcode.models.storable import Storable
from kcode.rollouts.benchmark import Judgement
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.runs.consensus import Consensus
from kcode.runs.folder import RunFolder, read_config
from kcode.runs.reports.files import finish
from kcode.training.defaults import Flags, Flat, Resolved, output_dir
from kcode.training.devices import mesh
from kcode.training.job import Job, S
from kcode.training.objectives import subclasses
from kcode.training.plan import Plan, Trained
from kcode.training.preview import first_batch, preview
from kcode.training.projection import log_projected_duration
from kcode.training.settings import CommonSettings, DeviceSettings, TrainingSettings
from kcode.training.trainer import Trainer, check_length

logger = logging.getLogger(__name__)

# Flags that say where a run was made, and not how. A model card is public, so it has none of them.
_PRIVATE = {"output_dir", "cache_dir", "json", "notify", "dry_run", *DeviceSettings().flat()}
_PRIVATE |= {"allow_unconfined", "python", "workers", *EndpointSettings().flat()}
_WITH_REFERENCE = "ppo", "grpo", "dpo"  # Phases whose reference is all but the adapters.
_JUDGE = 2  # The version of the rules that verdicts follow. A baseline that names none had 1.


@dataclasses.dataclass(frozen=True)
class Recipe(Generic[S]):
    """The `train` verb of a recipe.

    Attributes:
        presets: flags for any of `tiny`, `quick` and `original`.
        plan: the method.
        resolve: gives every setting its value, and finds the starting model.
        spare: for the flags that were given, the files that a new run's folder may already hold.
    """

    name: str
    settings: type[S]
    presets: Mapping[str, Flat]
    plan: Callable[[Job[S]], Plan]
    resolve: Callable[[Flags], Resolved] = Flags.usual
    spare: Callable[[Flat], Iterable[str]] = lambda given: ()

    def __call__(self, call: Call) -> Result:
        with self.job(call) as job:
            plan = self.plan(job)
            _refuse_if_frozen(job, plan)
            plan.phases = subclasses.in_phases(plan.phases, call.objectives)
            if job.settings.group(TrainingSettings).dry_run:
                return _preview(job, plan)
            plan.hooks.before_start()
            _start(self.name, job, plan)
            plan.hooks.after_start()
            trained = _train(job, plan)
            result = plan.evaluation.report(trained)
            finish(job.run, result.values, trained.after.rows, plan.evaluation.tasks())
            plan.hooks.after_finish(trained, result)
            return result._replace(rows=trained.after.rows or ())

    @contextlib.contextmanager
    def job(self, call: Call) -> Iterator[Job[S]]:
        """Takes the devices and the folder, and resolves the settings, which depend on both."""
        given, cache = call.given, CommonSettings(cache_dir=call.given.get("cache_dir")).cache_path
        with contextlib.ExitStack() as stack:
            stack.enter_context(mesh.using_devices(DeviceSettings.from_flat(given), cache))
            folder, spare = output_dir(self.name, given), self.spare(given)
            writer = jax.process_index() == 0 and not given.get("dry_run")
            run = stack.enter_context(RunFolder(folder, writer=writer, spare=spare))
            flags = Flags(self.name, self.settings, self.presets, given, jax.default_backend())
            flags = dataclasses.replace(flags, has_bfloat16=mesh.has_bfloat16())
            values, source, afresh = self.resolve(flags)
            if values.get("repair_turns") and jax.process_count() > 1:
                raise InputError("This run has repair turns, which work on one host only; use one.")
            earlier = None if afresh else read_config(folder)
            job = Job(call, self.settings.from_flat(values), run, stack, source, earlier)
            job.depend_on({})
            yield job


def _refuse_if_frozen(job: Job[Any], plan: Plan) -> None:
    storage = plan.model.generator.storage if isinstance(plan.model, LanguageModel) else "float32"
    if storage != "float32" and (plan.trains_all or not job.settings.group(LoraSettings).lora_rank):
        raise InputError(
            f"--frozen-weights={storage} is for weights that are not trained, and this run trains "
            "them all. Drop it, or train only adapters."
        )


def _preview(job: Job[Any], plan: Plan) -> Result:
    if isinstance(plan.model, LanguageModel):
        batch: Any = first_batch(plan.phases[0], plan.model.tokenizer.spelled)
    else:
        batch = plan.first_batch() if plan.first_batch else []
    return preview(job.settings, {**plan.counts, "steps": plan.steps}, batch)


def _start(recipe: str, job: Job[Any], plan: Plan) -> None:
    """Refuses a used folder whose run this one would not continue, or else records this one."""
    call, run, settings, earlier = job.call, job.run, job.settings, job.earlier
    job.depend_on({"optimizer": "built in" if call.optimizer is None else OWN_OPTIMIZER})
    repeated = call.given.get(REPEATED_RUN, {})
    if call.optimizer is None and repeated.get("inputs", {}).get("optimizer") == OWN_OPTIMIZER:
        raise InputError(
            f"--config={repeated['file']} is of a run with an optimizer of its own; pass that "
            "to kcode.train as well."
        )
    job.callers_code.check(settings)
    was = None
    if earlier and len(plan.phases) == 1 and (per_epoch := plan.phases[0].steps_per_epoch):
        kind = type(settings.group(TrainingSettings))
        was = kind.from_flat(earlier["settings"]).steps(per_epoch)
    check_length(run, was, plan.steps)
    if job.continuation and job.continuation.refusal and plan.has_rl_after(job.progress.step):
        raise InputError(job.continuation.refusal)
    values, before = settings.flat(), repeated or earlier or {}
    given = {k: v for k, v in call.given.items() if k in values and k not in _PRIVATE}
    flags = overridden(before.get("flags", {}), {"preset": values["preset"]} | given)
    run.start(recipe, settings, job.inputs, flags)
    job.callers_code.record()
    mesh.require_shared(str(run.path))
    logger.info("Model: %s, on %s.", values.get("model") or "a new one", mesh.describe())
    if job.provenance:
        job.provenance.store(run)


def _train(job: Job[Any], plan: Plan) -> Trained:
    """Scores the model, trains it, exports its best step, and scores that."""
    call, metric = job.call, plan.metric
    before = _baseline(job, plan) if plan.evaluation.scores_start else None
    model = _trainable(job, plan)
    if plan.projects_duration:
        log_projected_duration(plan.phases, call.optimizer)
    trainer = job.trainer = Trainer(
        model,
        plan.phases,
        job.run,
        plan.training or job.settings.group(TrainingSettings),
        metric.key if metric and plan.exports_best else None,
        plan.trains_all,
        call.callbacks,
        call.optimizer,
        later_wins=bool(metric and metric.later_wins),
    )
    began = time.monotonic()
    progress, seconds = trainer.train(), time.monotonic() - began
    if metric and metric.key(progress.best) <= metric.key(progress.initial):
        logger.warning("%s", metric.no_gain)
    with handing_back():
        if isinstance(plan.model, LanguageModel) and not plan.trains_all:
            _export_adapter(job.run, plan.model)
        with job.run.replacing("model") as folder:
            model.write_files(folder)
    after = plan.evaluation.score()
    if progress.start_step:  # Later phases began from the first one's best, which they must beat.
        before = _baseline(job, plan, lambda: trainer.load(progress.start_step))
    results = trainer.results()
    if before and before.rows and after.rows:
        match = after.scores.get("match", "strict")
        results["comparison"] = compare(by_task(before.rows), by_task(after.rows), match)
    return Trained(results, progress, after, before.scores if before else None, seconds)


def _trainable(job: Job[Any], plan: Plan) -> Storable:
    """The model as Keras trains it, with its adapters."""
    model, last = plan.model, plan.phases[-1]
    if isinstance(model, LanguageModel):
        if (adapters := job.settings.group(LoraSettings)).lora_rank:
            keeps_rows = plan.trains_all or last.name in _WITH_REFERENCE
            trains_rows = model.has_new_rows and not keeps_rows
            lora.add_adapters(model.generator, adapters, job.seed, trains_rows)
        model = TextModel(model)
    if last.step_text and not plan.trains_all:
        is_own = is_transformation(job.call.optimizer)
        logger.info(
            "Training %s of %s weights for %d steps of %s, at %s.",
            f"{sum(math.prod(v.shape) for v in model.trainable_variables):,}",
            f"{model.count_params():,}",
            *(plan.steps, last.step_text),
            "your optimizer's rate" if is_own else f"a peak rate of {last.peak_rate:g}",
        )
    return model


def _export_adapter(run: RunFolder, model: LanguageModel) -> None:
    """Exports the adapters alone, if there are any, and then merges them."""
    if lora.adapted(model.generator) and model.base is None:
        logger.info("The adapter is not exported alone, as it fits no stored model's weights.")
    elif lora.adapted(model.generator) and model.base:
        with run.replacing("adapter") as folder:
            save_adapter(model.generator, model.base, folder)
    lora.merge_adapters(model.generator)


def _baseline(job: Job[Any], plan: Plan, load: Callable[[], None] = lambda: None) -> Judgement:
    """The scores and rows in `baseline.json` if these settings made them, or else new ones."""
    settings = job.settings
    key = plan.evaluation.settings.flat() | settings.group(DecodingSettings).flat()
    sandbox = settings.group(SandboxSettings)
    key |= sandbox.flat() | {"decode_batch_size": None, "workers": None}
    key["timeout"], key["memory_mb"] = sandbox.limits

    is_over = job.progress.step >= plan.steps

    def stored() -> dict[str, Any] | None:
        content = job.run.read_json("baseline.json")
        is_current = isinstance(content, dict) and content.get("settings") == key
        if not (content and is_current and content.get("scores")):
            return None
        # Another judge's verdicts would be paired with those that this run goes on to get.
        return content if is_over or content.get("judge") == _JUDGE else None

    if found := Consensus().first(stored):
        return Judgement(found["scores"], found.get("samples"))
    load()
    scores, rows, _ = plan.evaluation.score()
    content = {"settings": key, "judge": _JUDGE, "scores": scores, "samples": rows}
    job.run.write_json("baseline.json", content)
    return Judgement(scores, rows)
