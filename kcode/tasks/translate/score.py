"""`score`: judges translations that were written elsewhere. Imports no JAX."""

from pathlib import Path

from kcode.config.command import Call, Result
from kcode.environments.episode import Episode
from kcode.environments.translation.environment import Translation
from kcode.errors import InputError
from kcode.execution.toolchains import Toolchains
from kcode.judging.extraction import Completion
from kcode.rollouts import benchmark
from kcode.rollouts.samples import passed_records
from kcode.tasks.translate.compat import escaped_bleu
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.predictions import read_predictions
from kcode.tasks.translate.score_settings import ScoreSettings
from kcode.training.defaults import output_dir


def score(call: Call) -> Result:
    """Scores `--predictions`, a translation of each program of the split or of its `--limit`."""
    settings, folder = ScoreSettings.from_flat(call.given), output_dir("translate", call.given)
    scoring, pairs, records = settings.scoring, load_pairs(settings.data), passed_records(call)
    whole, direction = pairs.split(scoring.split), pairs.direction
    path = Path(str(settings.predictions.predictions)).expanduser()
    problems = whole[: scoring.limit]
    try:
        lines = read_predictions(path, whole, direction.target, records)
    except InputError as error:
        if scoring.limit is None:
            raise
        try:  # As `evaluate --limit` writes it.
            lines = read_predictions(path, problems, direction.target, records)
        except InputError as limited:
            raise InputError(f"{error} Nor is it for --limit={scoring.limit}: {limited}") from None
    episodes = [Episode(problem, Completion(lines[i])) for i, problem in enumerate(problems)]
    notes = direction.named() | {"escaped_bleu": escaped_bleu(episodes)}
    with Toolchains(settings.sandbox, {direction.target}) as toolchains:
        environment = Translation(toolchains, direction, scoring.match)
        scored = benchmark.Benchmark(environment, pairs.name, scoring.split, problems, notes.copy)
        judgement = scored.summarized(environment.judge(episodes))
        return benchmark.scored(call, settings, scored, judgement, folder)
