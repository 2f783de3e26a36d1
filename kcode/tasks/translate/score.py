"""`score`: judges translations that were written elsewhere. Imports no JAX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.environments.translation.judge import Judge
from kcode.environments.translation.problem import Problem
from kcode.errors import InputError
from kcode.execution.toolchains import Toolchains
from kcode.judging.rewards import Completion
from kcode.metrics.bleu import bleu
from kcode.runs.evaluations import save_evaluation
from kcode.tasks.translate.data import load_pairs, read_predictions
from kcode.tasks.translate.score_settings import ScoreSettings
from kcode.tasks.translate.summary import score_table
from kcode.training.defaults import output_dir


def score(given: Mapping[str, Any]) -> Result:
    """Scores `--predictions`, a translation of each program of the split or of its `--limit`."""
    settings, folder = ScoreSettings.from_flat(given), output_dir("translate", given)
    scoring, pairs = settings.scoring, load_pairs(settings.data)
    problems, direction = pairs.split(scoring.split), pairs.direction
    path = Path(str(settings.predictions.predictions)).expanduser()
    try:
        lines = read_predictions(path, problems, direction.target)
    except InputError as error:
        if scoring.limit is None:
            raise
        try:  # As `evaluate --limit` writes it.
            lines = read_predictions(path, problems[: scoring.limit], direction.target)
        except InputError as limited:
            raise InputError(f"{error} Nor is it for --limit={scoring.limit}: {limited}") from None
    outputs = [Completion(line) for line in lines[: scoring.limit]]

    with Toolchains(settings.sandbox, {direction.target}) as toolchains:
        judge = Judge(toolchains, direction, scoring.match)
        scores, rows = judge.score(outputs, problems[: scoring.limit])
    scores["escaped_bleu"] = _escaped_bleu(outputs, problems[: scoring.limit])
    about = {"data": pairs.name, "split": scoring.split}
    results = about | {"src_lang": direction.source, "dest_lang": direction.target, **scores}
    save_evaluation(folder, settings, results, rows)
    return Result(results, score_table({"": scores}, pairs.name, scoring.split, direction))


def _escaped_bleu(outputs: Sequence[str], problems: Sequence[Problem]) -> float | None:
    """BLEU with CoTran's fault, which is here only to compare with its figures.

    Its scorer reads outputs still in `unicode_escape`, so no `▁` or backslash in them matches.
    """
    pairs = [(o, p.reference) for o, p in zip(outputs, problems, strict=True) if p.reference]
    escaped = [output.encode("unicode_escape").decode() for output, _ in pairs]
    return bleu(escaped, [reference for _, reference in pairs]) if pairs else None
