"""Best-of-n: the candidates of a task, among which its environment's checks then choose."""

import dataclasses
from typing import TYPE_CHECKING

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, T
from kcode.rollouts.rollout import rollout

if TYPE_CHECKING:
    from kcode.rollouts.endpoint.policy import EndpointPolicy
    from kcode.rollouts.engine_policy import EnginePolicy

_TEMPERATURE = 0.8


def candidates(
    policy: "EnginePolicy | EndpointPolicy", environment: Environment[T], task: T, count: int
) -> list[Episode[T]]:
    """The policy's own unjudged episode, and then `count - 1` that are sampled."""
    episodes = rollout(policy, environment, [task], judge=False)
    if count > 1:
        sampling = dataclasses.replace(
            policy.decoding,
            temperature=policy.decoding.temperature or _TEMPERATURE,
            num_samples=count - 1,
            num_beams=1,
            length_penalty=1.0,
        )
        sampler = dataclasses.replace(policy, decoding=sampling, seed=policy.seed + 1)
        episodes += rollout(sampler, environment, [task], judge=False)
    return episodes
