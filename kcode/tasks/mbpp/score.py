"""`score`: judges programs that were written elsewhere. Imports no JAX."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.judging.rewards import Completion
from kcode.judging.summary import score_table
from kcode.runs.evaluations import save_evaluation
from kcode.tasks.mbpp.data import load_tasks, read_samples, report_references
from kcode.tasks.mbpp.judge import Sample, judge
from kcode.tasks.mbpp.settings import PRESETS, ScoreSettings
from kcode.training.defaults import output_dir

logger = logging.getLogger(__name__)


def score(given: Mapping[str, Any]) -> Result:
    """Scores the tasks that occur in `--samples`."""
    data = PRESETS.get(given.get("preset", ""), {}).get("data", "starter")
    settings = ScoreSettings.from_flat({"data": data, **given})
    chosen, folder = settings.samples, output_dir("mbpp", given)
    task_set = load_tasks(settings.data, settings.common.cache_path)
    pairs = read_samples(Path(str(chosen.samples)).expanduser(), task_set)
    samples = [Sample(task, Completion(code)) for task, code in pairs]
    sampled = {sample.task.id for sample in samples}
    tasks = [task for task in task_set.split(chosen.split) if task.id in sampled][: chosen.limit]
    if not tasks:
        raise InputError(f"{chosen.samples} has no sample of a {chosen.split} task; drop --split.")
    kept = {task.id for task in tasks}
    if left_out := len(sampled - kept):
        logger.info("Leaving out the samples of %d tasks, by --split or --limit.", left_out)

    with Sandbox(settings.sandbox) as sandbox:
        failing = report_references(tasks, sandbox)
        scores, rows = judge([s for s in samples if s.task.id in kept], sandbox, chosen.k)
    splits = sorted({task_set.split_by_id[task.id] for task in tasks})
    split, scores["of_tasks"] = " and ".join(splits), task_set.size_of(splits)
    results = {"data": task_set.name, "split": split, **scores, "failing_references": failing}
    save_evaluation(folder, settings, results, rows)
    return Result(results, score_table({"": scores}, task_set.name, split))
