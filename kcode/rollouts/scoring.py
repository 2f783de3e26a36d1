"""The `score` verb for programs: any number of samples, a batch at a time. Imports no JAX."""

import dataclasses
from collections.abc import Iterable, Iterator

from kcode.config.command import Call, Result
from kcode.config.settings import Settings
from kcode.console import progress_bar
from kcode.environments.episode import Episode
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import CaseResult, Outcome
from kcode.judging.extraction import Completion
from kcode.rollouts.benchmark import Benchmark, Judgement, scored
from kcode.rollouts.samples import Samples
from kcode.rollouts.selection import SelectionScore
from kcode.runs.spool import Spool

BATCH_SAMPLES = 1000
_BATCH_CHARACTERS = 8_000_000
_RESULT_CHARACTERS = 100  # About what the result of one test takes in memory.

Attempt = Episode[ProgramTask]


def score_samples(
    call: Call, settings: Settings, benchmark: Benchmark[ProgramTask], samples: Samples, folder: str
) -> Result:
    """Other tasks' samples are left out. The folder is not touched until all are judged."""
    environment, tasks = benchmark.environment, {task.id: task for task in benchmark.tasks}
    rows, tallies = Spool(), list[Attempt]()
    shared: dict[tuple[str, bool, Outcome], Attempt] = {}
    selection, count = SelectionScore(environment), sum(samples.counts[key] for key in tasks)
    with progress_bar("scoring", count) as advance:
        for batch in _batches(samples.of(tasks)):
            judged = environment.judge(batch)
            rows.extend(map(environment.row, judged))
            selection.add(judged if count > len(tasks) else ())
            for one in map(_tally, judged):
                tallies.append(shared.setdefault((one.task.id, bool(one.code), one.judged), one))
                advance()
    scores = environment.summarize(tallies) | selection.scores()
    return scored(call, settings, benchmark, Judgement(scores, rows), folder)


def _batches(episodes: Iterable[Attempt]) -> Iterator[list[Attempt]]:
    batch, size = [], 0
    for one in episodes:
        batch.append(one)
        size += len(one.code) + _RESULT_CHARACTERS * (len(one.task.tests) + len(one.task.cases))
        if len(batch) == BATCH_SAMPLES or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _tally(episode: Attempt) -> Attempt:
    """What the scores need of an episode. A task has few such, so a sample costs only a pointer."""
    verdict = episode.judged.verdict
    outcome = Outcome(verdict, tests=(CaseResult(verdict),), is_shared=episode.judged.is_shared)
    return dataclasses.replace(
        episode, code=Completion(episode.code.strip() and "."), outcome=outcome
    )
