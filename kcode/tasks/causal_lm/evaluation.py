"""What is scored beside perplexity: held-out lines, blocks and functions, before and after."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kcode.config.command import Result
from kcode.models.language_model import LanguageModel
from kcode.rollouts.benchmark import Judgement
from kcode.runs.reports.pairing import comparisons
from kcode.tasks.causal_lm import filling
from kcode.tasks.causal_lm.functions import Functions
from kcode.tasks.causal_lm.holes import Hole
from kcode.tasks.causal_lm.perplexity import perplexity_table
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.training.job import Job
from kcode.training.plan import Evaluation, Trained


@dataclasses.dataclass(frozen=True)
class Completions:
    """All that a model is asked to write."""

    holes: Sequence[Hole]
    block_size: int
    functions: Functions | None

    def scores(self, model: LanguageModel) -> Judgement:
        parts = [filling.hole_scores(model, self.holes, self.block_size)]
        parts += [self.functions.scores(model)] if self.functions else []
        scores = {name: value for part in parts for name, value in part.scores.items()}
        return Judgement(scores, [row for part in parts for row in part.rows or ()] or None)

    def summaries(self) -> list[dict[str, str]]:
        tasks = self.functions.benchmark.tasks if self.functions else ()
        return [*(hole.summary() for hole in self.holes), *(task.summary() for task in tasks)]

    def report(
        self, results: dict[str, Any], above: str, before: Mapping[str, Any] | None = None
    ) -> Result:
        """`results` with their notes, and their tables under the text `above`."""
        columns = {"before": before, "after": results} if before else {"": results}
        tables = [above, filling.holes_table(columns, results)]
        if self.functions:
            notes, table = self.functions.report(results, before)
            results, tables = results | notes, [*tables, table]
        return Result(results, "\n\n".join(filter(None, tables)))


@dataclasses.dataclass
class BeforeAndAfter(Evaluation):
    """The scores of a run, beside the `facts` of its data.

    Attributes:
        start: the same weights as `model`, with the tokenizer that they were last trained with.
    """

    job: Job[TrainSettings]
    start: LanguageModel
    model: LanguageModel
    completions: Completions
    facts: Callable[[], dict[str, Any]]

    def __post_init__(self) -> None:
        self.scores_start, self.settings = bool(self.tasks()), self.job.settings.holes

    def score(self) -> Judgement:
        return self.completions.scores(self.model if self.job.trainer else self.start)

    def tasks(self) -> Sequence[Mapping[str, str]]:
        return self.completions.summaries()

    def report(self, trained: Trained) -> Result:
        progress, table = trained.progress, ""
        results = trained.results | trained.after.scores | self.facts()
        results["before"] = (trained.before or {}) | progress.initial
        if progress.initial:
            columns = {"before": progress.initial, "after": progress.best}
            table = perplexity_table(columns, results, "validation")
        if trained.after.rows:
            baseline = self.job.run.read_json("baseline.json") or {}
            results |= comparisons(baseline["samples"], trained.after.rows)
        result = self.completions.report(results, table, trained.before)
        return result._replace(text=f"{result.text}\n\n{trained.where()}".lstrip())
