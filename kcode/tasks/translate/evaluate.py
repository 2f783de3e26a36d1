"""`evaluate`: translate a split with a model as it is, and score the result."""

from kcode.config.command import Call, Result
from kcode.execution.toolchains import Toolchains
from kcode.rollouts import benchmark
from kcode.runs.provenance import Provenance
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.inference import find_model, translator
from kcode.tasks.translate.memory import examples_of
from kcode.tasks.translate.settings import EvaluateSettings
from kcode.training.hosting import hosting


def evaluate(call: Call) -> Result:
    """Scores a model on a whole split, or on its first `--limit` programs."""
    values, source = find_model(call.given)
    settings = EvaluateSettings.from_flat(values)
    direction, scoring = settings.data.direction, settings.scoring
    with hosting(settings) as host, Toolchains(settings.sandbox, [direction.target]) as toolchains:
        data = load_pairs(settings.data)
        provenance = Provenance.of_model(host.local_model, examples_of(data))
        held = provenance.held_out(scoring.split, data.split(scoring.split), scoring.limit)
        policy, kind = translator(host, source, direction)
        environment = kind(toolchains, direction, scoring.match)
        notes = host.notes() | direction.named() | provenance.notes(held)
        scored = benchmark.Benchmark(
            environment, data.name, scoring.split, held.examples, notes.copy
        )
        return benchmark.evaluate(host.settings, scored, policy, host.folder)
