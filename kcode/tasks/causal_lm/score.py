"""`score`: judges HumanEval samples that were written elsewhere. Imports no JAX."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.execution.sandbox import Sandbox
from kcode.judging.summary import score_table
from kcode.runs.evaluations import save_evaluation
from kcode.tasks.causal_lm.humaneval import judge, load_benchmark, read_samples
from kcode.tasks.causal_lm.settings import ScoreSettings
from kcode.training.defaults import output_dir

logger = logging.getLogger(__name__)


def score(given: Mapping[str, Any]) -> Result:
    """Scores the tasks that occur in `--samples`."""
    settings = ScoreSettings.from_flat(given)
    benchmark = load_benchmark(settings.samples.data, settings.common.cache_path)
    samples = read_samples(Path(str(settings.samples.samples)).expanduser(), benchmark)
    sampled = {sample.task.id for sample in samples}
    kept = set([key for key in benchmark.tasks if key in sampled][: settings.choice.limit])
    if left_out := len(sampled - kept):
        logger.info("Leaving out the samples of %d tasks, by --limit.", left_out)
    samples = [sample for sample in samples if sample.task.id in kept]
    with Sandbox(settings.sandbox) as sandbox:
        results, rows = judge(benchmark, samples, sandbox, settings.choice.k)
    save_evaluation(output_dir("causal_lm", given), settings, results, rows)
    return Result(results, score_table({"": results}, benchmark.name, "test"))
