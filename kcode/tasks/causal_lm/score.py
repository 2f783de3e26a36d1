"""`score`: judges HumanEval samples that were written elsewhere. Imports no JAX."""

from kcode.config.command import Call, Result
from kcode.environments.programs.humaneval import HumanEval
from kcode.execution.sandbox import Sandbox
from kcode.judging.scoring import usable_ks
from kcode.rollouts import benchmark
from kcode.rollouts.samples import read_samples, sampled
from kcode.rollouts.scoring import score_samples
from kcode.tasks.causal_lm.humaneval import load_benchmark
from kcode.tasks.causal_lm.settings import ScoreSettings
from kcode.training.defaults import output_dir


def score(call: Call) -> Result:
    """Scores the tasks that occur in `--samples`."""
    settings, folder = ScoreSettings.from_flat(call.given), output_dir("causal_lm", call.given)
    data = load_benchmark(settings.samples.data, settings.common.cache_path)
    environment = HumanEval(sandbox := Sandbox(settings.sandbox), settings.choice.k)
    file, limit = str(settings.samples.samples), settings.choice.limit
    samples = read_samples(
        call,
        file,
        environment,
        data.tasks,
        data.name,
        orders=[data.ids],
        limit=limit,
        left_out=data.left_out,
    )
    tasks = sampled(data.tasks.values(), samples, limit)
    with sandbox:
        tasks = (vetted := data.vet(tasks, sandbox)).kept(tasks)
        usable_ks(settings.choice.k or None, {task.id: samples.counts[task.id] for task in tasks})
        notes = {"of_tasks": data.size, **vetted.notes(), **samples.left_out(vetted)}
        scored = benchmark.Benchmark(environment, data.name, "test", tasks, notes.copy)
        return score_samples(call, settings, scored, samples, folder)
