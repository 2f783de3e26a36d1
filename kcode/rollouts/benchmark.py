"""Scores episodes on some tasks: what `evaluate`, `score` and the ends of a run share. No JAX."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

from kcode.config.command import Call, Result
from kcode.config.settings import Settings
from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, T
from kcode.judging.summary import Columns
from kcode.rollouts.repair import scored_repair
from kcode.rollouts.rollout import Policy, rollout
from kcode.rollouts.selection import SelectionScore
from kcode.runs.evaluations import save_evaluation
from kcode.runs.folder import SCORED_TASKS

if TYPE_CHECKING:
    from kcode.rollouts.selection import Sampler


class Judgement(NamedTuple):
    """Scores, a row of `samples.jsonl` for each output if there are any, and their episodes."""

    scores: dict[str, Any]
    rows: Sequence[dict[str, Any]] | None = None
    episodes: Sequence[Episode[Any]] = ()


@dataclasses.dataclass(frozen=True)
class Benchmark(Generic[T]):
    """The tasks that a score is of.

    Attributes:
        data, split: their names.
        notes: gives what stands beside the score, such as which tasks were seen in training.
        repair_turns: what so many further turns come to is scored too.
    """

    environment: Environment[T]
    data: str
    split: str
    tasks: Sequence[T]
    notes: Callable[[], Mapping[str, Any]] = dict
    repair_turns: int = 0

    def attempted(self, policy: Policy) -> Judgement:
        scores, rows, episodes = self.summarized(rollout(policy, self.environment, self.tasks))
        if self.repair_turns and rows:
            sampler = cast("Sampler", policy)
            more, changed = scored_repair(sampler, self.environment, episodes, self.repair_turns)
            scores |= more
            for place, episode in changed.items():
                rows[place]["repair"] = self.environment.row(episode)
        return Judgement(scores, rows, episodes)

    def summarized(self, episodes: Sequence[Episode[T]]) -> Judgement:
        rows = [self.environment.row(episode) for episode in episodes]
        selection = SelectionScore(self.environment)
        selection.add(episodes if len(episodes) > len(self.tasks) else ())
        return Judgement(self.environment.summarize(episodes) | selection.scores(), rows, episodes)

    def results(self, judgement: Judgement) -> dict[str, Any]:
        return {"data": self.data, "split": self.split, **judgement.scores, **self.notes()}

    def files(self) -> dict[str, Sequence[Any]]:
        """What is saved beside the samples, so that a report can pair them with another's."""
        return {SCORED_TASKS: [task.summary() for task in self.tasks]}

    def text(self, columns: Columns, examples: Sequence[Episode[T]] = ()) -> str:
        table = self.environment.table(columns, self.data, self.split)
        return f"{self.environment.examples(examples)}\n\n{table}" if examples else table


def evaluate(
    settings: Settings,
    benchmark: Benchmark[T],
    policy: Policy,
    folder: str | None,
    *,
    shows_examples: bool = True,
    more: Callable[[Sequence[Any]], Mapping[str, Sequence[Any]]] = lambda rows: {},
) -> Result:
    """The `evaluate` verb. It saves the result in `folder`, if any, with `more` files of rows."""
    judgement = benchmark.attempted(policy)
    results, rows = benchmark.results(judgement), judgement.rows or ()
    save_evaluation(folder, settings, results, rows, {**benchmark.files(), **more(rows)})
    text = benchmark.text({"": results}, judgement.episodes if shows_examples else ())
    return Result(results, text, rows=rows)


def scored(
    call: Call, settings: Settings, benchmark: Benchmark[T], judgement: Judgement, folder: str
) -> Result:
    """The end of the `score` verb. A caller's own programs are kept only in an `output_dir`."""
    results, rows = benchmark.results(judgement), judgement.rows or ()
    is_saved = call.samples is None or call.given.get("output_dir")
    save_evaluation(folder if is_saved else None, settings, results, rows, benchmark.files())
    return Result(results, benchmark.text({"": results}), rows=rows)
