"""`score`: judges HumanEval samples that were written elsewhere. Imports no JAX."""

from kcode.config.command import Call, Result
from kcode.environments.programs.humaneval import HumanEval
from kcode.execution.sandbox import Sandbox
from kcode.rollouts import benchmark
from kcode.rollouts.samples import read_samples, sampled
from kcode.tasks.causal_lm.humaneval import load_benchmark
from kcode.tasks.causal_lm.settings import ScoreSettings
from kcode.training.defaults import output_dir


def score(call: Call) -> Result:
    """Scores the tasks that occur in `--samples`."""
    settings, folder = ScoreSettings.from_flat(call.given), output_dir("causal_lm", call.given)
    data = load_benchmark(settings.samples.data, settings.common.cache_path)
    environment = HumanEval(sandbox := Sandbox(settings.sandbox), settings.choice.k)
    episodes = read_samples(call, str(settings.samples.samples), environment, data.tasks, data.name)
    tasks = sampled(data.tasks.values(), episodes, settings.choice.limit)
    scored = benchmark.Benchmark(
        environment, data.name, "test", tasks, {"of_tasks": data.size}.copy
    )
    with sandbox:
        return benchmark.score(call, settings, scored, episodes, folder)
