"""`generate` and `evaluate`: using a model as it is."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.environments.python import prompts
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox, worker_count
from kcode.judging.summary import joined_samples, score_table, verdict_line
from kcode.models.language_model import load_model
from kcode.models.prompt_format import PromptFormat
from kcode.models.sources import locate
from kcode.runs.evaluations import save_evaluation
from kcode.runs.provenance import Provenance
from kcode.tasks.mbpp import protocols, summary
from kcode.tasks.mbpp.checks import signature_of, task_of
from kcode.tasks.mbpp.data import load_tasks, report_references
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.mbpp.judge import judge
from kcode.tasks.mbpp.memory import examples_of
from kcode.tasks.mbpp.settings import PRESETS, PROTOCOLS, EvaluateSettings, GenerateSettings
from kcode.tasks.mbpp.solver import Solver
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices

logger = logging.getLogger(__name__)

# What a run's model takes from its run, whatever `--data` is. That may be a copy of the run's.
_INHERITED = (
    "max_prompt_tokens",
    "max_new_tokens",
    "validation_fraction",
    "test_fraction",
    "split_seed",
)


def evaluate(given: Mapping[str, Any]) -> Result:
    """Scores a model on a whole split, or on its first `--limit` tasks."""
    protocol = PROTOCOLS.get(given.get("protocol", ""))
    settings = EvaluateSettings.from_flat(_values(given))
    with (
        using_devices(settings.devices, settings.common.cache_path),
        Sandbox(settings.sandbox) as sandbox,
    ):
        task_set = load_tasks(settings.data, settings.common.cache_path)
        name, split = str(settings.model.model), settings.scoring.split
        provenance = Provenance.of_model(name, examples_of(task_set, settings.common.cache_path))
        scored = provenance.held_out(split, task_set.split(split), settings.scoring.limit)
        tasks = scored.examples
        form = protocols.prompt_of(protocol, task_set) if protocol else None
        failing = report_references(tasks, sandbox)
        solver = _solver(settings, form, protocol.total_tokens if protocol else None)
        fields = protocols.raw_fields if protocol else prompts.fields_of
        scores, rows = judge(solver.solve(tasks, fields), sandbox, settings.scoring.k)
        scores |= {"of_tasks": scored.total, "protocol": settings.protocol.protocol}
        scores |= provenance.notes(scored)
        results = {"model": name, "data": task_set.name, "split": split, **scores}
        results |= {"prompt": solver.prompt.template, "failing_references": failing}
        if jax.process_index() == 0:
            folder, more = str(settings.common.output_dir), protocols.evalplus_files(task_set, rows)
            save_evaluation(folder, settings, results, rows, more)
    table = score_table({"": scores}, task_set.name, split, solver.prompt.template)
    return Result(results, f"{summary.examples(rows, task_set.by_id)}\n\n{table}")


def generate(given: Mapping[str, Any]) -> Result:
    """Writes a program for one task, and runs it if it has tests."""
    settings = GenerateSettings.from_flat(_values(given))
    task, signature = task_of(settings.task), signature_of(settings.task.signature)
    fields = prompts.fields_of(task)
    fields |= {name: fields[name] or signature for name in ("test", "tests")}
    fields["signature"] = signature or fields["signature"]
    workers = min(worker_count(settings.sandbox), settings.decoding.num_samples)
    limits = dataclasses.replace(settings.sandbox, workers=workers)
    # Opened first, so that it refuses now and not after the program is written.
    judging = Sandbox(limits) if task.tests else contextlib.nullcontext()
    with using_devices(settings.devices, settings.common.cache_path), judging as sandbox:
        solver = _solver(settings)
        if prompts.opening(solver.prompt, fields) and not task.tests:
            fields |= {"test": "", "tests": ""}  # The signature is about to be shown anyway.
        plan = solver.plan(task, fields, start=signature)
        if plan.is_shortened:
            raise InputError(f"The task's prompt is over {solver.limit_text}; shorten it.")
        written = solver.write([plan])
        kept = "ended_by", "reply"
        samples = [
            {"code": s.completion} | {key: s.notes[key] for key in kept if key in s.notes}
            for s in written
        ]
        if any(sample["ended_by"] == "length" for sample in samples):
            logger.warning("An output was cut off at --max-new-tokens.")
        if sandbox:
            for sample, row in zip(samples, judge(written, sandbox).rows, strict=True):
                sample |= {"verdict": row["verdict"], "detail": row["detail"]}
                logger.info("Verdict: %s", verdict_line(row["verdict"], row["detail"]))
    codes = [sample.completion.strip("\n") for sample in written]
    return Result({**samples[0], "samples": samples}, joined_samples(codes))


def _values(given: Mapping[str, Any]) -> dict[str, Any]:
    return defaults.inference_values("mbpp", given, PRESETS, _INHERITED, DataSettings)


def _solver(
    settings: EvaluateSettings | GenerateSettings,
    form: PromptFormat | None = None,
    total_tokens: int | None = None,
) -> Solver:
    source = locate(str(settings.model.model), settings.model.revision, settings.common.cache_path)
    model = load_model(source, settings.model, seed=settings.common.seed)
    kind = model.generator.is_encoder_decoder, model.follows_instructions
    prompt = form or prompts.choose_format(settings.prompt.prompt, model.prompt, *kind)
    limit, seed = settings.prompt.max_prompt_tokens, settings.common.seed
    return Solver(model, prompt, limit, settings.decoding, seed, total_tokens)
