"""Validation by execution: what the current weights write for held-out tasks."""

import dataclasses
import statistics
from collections.abc import Sequence

from kcode.config.flags import REPEATED_RUN
from kcode.decoding.settings import DecodingSettings
from kcode.environments.environment import Environment
from kcode.environments.episode import T
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.rollout import rollout
from kcode.runs.consensus import Consensus
from kcode.training.job import Job
from kcode.training.phases import Validate
from kcode.training.plan import LOWEST_LOSS, Metric

_MOST_TASKS = 256
_LIMIT = "validation tokens"  # Among a run's `inputs`.

HIGHEST_PASS_RATE = Metric(
    lambda scores: (scores["validation_pass_rate"], -scores.get("validation_loss", 0)),
    "Training did not raise the validation pass rate. Try more steps, or another --learning-rate.",
    later_wins=True,  # A few tasks often tie, and a later step has learned from more.
)


def by_execution(
    job: Job, policy: EnginePolicy, environment: Environment[T], tasks: Sequence[T], rest: Validate
) -> tuple[Validate, Metric]:
    """Adds the greedy `validation_pass_rate` to the `rest`, and picks the best step by it.

    Outputs have the limit that the run began with, so that its steps can be compared. A run that
    began by picking the lowest loss goes on so, and is repeated so.
    """
    earlier = job.earlier or job.call.given.get(REPEATED_RUN)
    if earlier and _LIMIT not in earlier["inputs"]:
        return rest, LOWEST_LOSS
    own, hosts = policy.decoding, Consensus()
    job.inputs[_LIMIT] = earlier["inputs"][_LIMIT] if earlier else str(own.max_new_tokens)
    decoding = DecodingSettings(
        int(job.inputs[_LIMIT]),
        banned_ids=own.banned_ids,
        stop=own.stop,
        decode_batch_size=own.decode_batch_size,
    )
    greedy = policy if decoding == own else dataclasses.replace(policy, decoding=decoding)

    def validate() -> dict[str, float]:
        episodes = rollout(greedy, environment, tasks[:_MOST_TASKS], judge=False)
        passes = hosts.shared(environment.verified, episodes)
        return rest() | {"validation_pass_rate": statistics.fmean(passes)}

    return validate, HIGHEST_PASS_RATE
