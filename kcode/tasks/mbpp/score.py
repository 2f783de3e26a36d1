"""`score`: judges programs that were written elsewhere. Imports no JAX."""

from kcode.config.command import Call, Result
from kcode.data.splits import chosen_split
from kcode.environments.programs.prompts import NAMED
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.judging.scoring import usable_ks
from kcode.rollouts import benchmark
from kcode.rollouts.samples import read_samples, sampled
from kcode.rollouts.scoring import score_samples
from kcode.tasks.mbpp.asking import environment_of
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.settings import PRESETS, ScoreSettings
from kcode.tasks.mbpp.splits import SPLITS
from kcode.training.defaults import output_dir


def score(call: Call) -> Result:
    """Scores the tasks that occur in `--samples`."""
    usual = PRESETS.get(call.given.get("preset", ""), {}).get("data", "starter")
    settings = ScoreSettings.from_flat({"data": usual, **call.given})
    chosen, data = settings.samples, load_tasks(settings.data, settings.common.cache_path)
    # Selection takes the samples to have been shown one test, as is usual.
    sandbox = Sandbox(settings.sandbox)
    environment = environment_of(data, sandbox, chosen.k, NAMED["docstring"])
    split = chosen_split(chosen.split, SPLITS)
    orders = [
        [key for key in data.ids if name in ("all", data.split_by_id.get(key))]
        for name in dict.fromkeys(["test", "all"] if split == "all" else [split, "all"])
    ]
    file, limit = str(chosen.samples), chosen.limit
    samples = read_samples(
        call,
        file,
        environment,
        data.by_id,
        data.name,
        orders=orders,
        limit=limit,
        left_out=data.left_out,
    )
    if not (tasks := sampled(data.split(split), samples, limit)):
        raise InputError(f"{chosen.samples} has no sample of a {chosen.split} task; drop --split.")
    splits = sorted({data.split_by_id[task.id] for task in tasks})
    with sandbox:
        tasks = (vetted := data.vet(tasks, sandbox)).kept(tasks)
        usable_ks(chosen.k or None, {task.id: samples.counts[task.id] for task in tasks})
        notes = {"of_tasks": data.size_of(splits), **vetted.notes(), **samples.left_out(vetted)}
        scored = benchmark.Benchmark(
            environment, data.name, " and ".join(splits), tasks, notes.copy
        )
        return score_samples(call, settings, scored, samples, output_dir("mbpp", call.given))
