"""How long a run will take, from trial steps of each kind of phase."""

import collections
import logging
import statistics
import time
from collections.abc import Sequence
from typing import Any

import jax

from kcode.models.arithmetic import shard_rows
from kcode.training.phases import Phase

logger = logging.getLogger(__name__)


def log_projected_duration(phases: Sequence[Phase], optimizer: Any = None) -> None:
    """Changes no weight. Phases that share a name count as alike."""
    steps: dict[str, int] = collections.Counter()
    for phase in phases:
        steps[phase.name] += phase.steps
    kinds = {phase.name: phase for phase in reversed(phases) if phase.steps}
    seconds = {name: _seconds_per_step(kinds[name], optimizer) for name in steps if steps[name]}
    total = sum(steps[name] * each for name, each in seconds.items())
    logger.info(
        "Projected duration, without validation: %s (%s).",
        f"{total / 3600:.1f} hours" if total > 5400 else f"{total / 60:.1f} minutes",
        "; ".join(
            f"{name}, {steps[name]:,} steps of {each:.2f} s" for name, each in seconds.items()
        ),
    )


def _seconds_per_step(phase: Phase, optimizer: Any) -> float:
    objective = phase.compiled(optimizer)
    groups = [objective.trainable_variables, objective.non_trainable_variables]
    groups += [objective.optimizer.variables, objective.metrics_variables]
    state = tuple([variable.value for variable in group] for group in groups)

    @jax.jit
    def new_weights(state: Any, batch: Any) -> list[jax.Array]:
        return objective.train_step(state, (jax.tree.map(shard_rows, batch),))[1][0]

    seconds = []
    for step in range(4):
        start = time.perf_counter()
        if phase.collect:
            phase.collect(step)
        jax.block_until_ready(new_weights(state, phase.batch(step)))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])  # The first compiles.
