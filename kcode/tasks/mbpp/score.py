"""`score`: judges programs that were written elsewhere. Imports no JAX."""

from kcode.config.command import Call, Result
from kcode.environments.programs.functions import Functions
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.rollouts import benchmark
from kcode.rollouts.samples import read_samples, sampled
from kcode.tasks.mbpp.data import load_tasks, report_references
from kcode.tasks.mbpp.settings import PRESETS, ScoreSettings
from kcode.training.defaults import output_dir


def score(call: Call) -> Result:
    """Scores the tasks that occur in `--samples`."""
    usual = PRESETS.get(call.given.get("preset", ""), {}).get("data", "starter")
    settings = ScoreSettings.from_flat({"data": usual, **call.given})
    chosen, data = settings.samples, load_tasks(settings.data, settings.common.cache_path)
    environment = Functions(sandbox := Sandbox(settings.sandbox), chosen.k)
    episodes = read_samples(call, str(chosen.samples), environment, data.by_id, data.name)
    if not (tasks := sampled(data.split(chosen.split), episodes, chosen.limit)):
        raise InputError(f"{chosen.samples} has no sample of a {chosen.split} task; drop --split.")
    splits = sorted({data.split_by_id[task.id] for task in tasks})
    with sandbox:
        failing = report_references(tasks, sandbox)
        notes = {"of_tasks": data.size_of(splits), "failing_references": failing}
        scored = benchmark.Benchmark(
            environment, data.name, " and ".join(splits), tasks, notes.copy
        )
        return benchmark.score(call, settings, scored, episodes, output_dir("mbpp", call.given))
