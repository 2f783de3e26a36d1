"""Reinforcement learning as a phase: each step samples, rewards, and learns from the result."""

import dataclasses
import functools
import logging
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Generic

import numpy as np
import optax

from kcode.environments.environment import Environment
from kcode.environments.episode import Episode, T
from kcode.environments.rewards import Rewards, without
from kcode.errors import KcodeError
from kcode.models import lora
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.rollout import Policy, rollout
from kcode.runs.consensus import Consensus
from kcode.training.memory.fitting import Fitter
from kcode.training.objectives.formulas import group_advantages
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.layout import Layout, Rollouts, usual_part_tokens
from kcode.training.objectives.policy_gradient import PolicyGradient
from kcode.training.objectives.ppo import PPO
from kcode.training.phases import Phase, Validate
from kcode.training.rl_settings import RlSettings

logger = logging.getLogger(__name__)

_SHOWN_STEPS = 20  # About so many steps of a phase log the text of their best and worst rollouts.
_MOST_EQUAL_GROUPS = 64  # A run of GRPO stops if its first so many have nothing to teach.


def rewarded(
    policy: Policy,
    environment: Environment[T],
    tasks: Sequence[T],
    rewards: Rewards,
    hosts: Consensus,
    keys: Sequence[int] | None = None,
) -> list[Episode[T]]:
    """Rollouts with their rewards. Each host judges those of some of the tasks, for all."""
    episodes = rollout(policy, environment, tasks, keys=keys, judge=False)
    found = hosts.shared(
        lambda own: [(one.reward, one.rewards) for one in rewards(own)],
        episodes,
        group=len(episodes) // len(tasks),
    )
    return [
        dataclasses.replace(episode, reward=total, rewards=each)
        for episode, (total, each) in zip(episodes, found, strict=True)
    ]


def reward_validation(
    policy: Policy,
    environment: Environment[T],
    tasks: Sequence[T],
    rewards: Rewards,
    rest: Validate,
) -> Validate:
    """Measures the `validation_reward` of the current weights, beside the `rest`."""
    hosts = Consensus()

    def validate() -> dict[str, float]:
        episodes = rewarded(policy, environment, tasks, rewards, hosts)
        return rest() | {"validation_reward": float(np.mean([one.reward for one in episodes]))}

    return validate


class Prompts(Generic[T]):
    """The tasks that fit a policy's budget and can earn these rewards, and how to sample them."""

    def __init__(
        self,
        policy: EnginePolicy,
        environment: Environment[T],
        tasks: Sequence[T],
        rewards: Collection[str],
        settings: RlSettings,
    ) -> None:
        self.ids = {task.id: policy.encode(task, environment.prompt(task)) for task in tasks}
        long = [task for task in tasks if not policy.fits(self.ids[task.id])]
        reason = f"{environment.noun} have a prompt over {policy.budget}"
        fitting = without(tasks, long, reason, "Raise that limit")
        self.tasks, self.too_long = environment.rewardable(fitting, rewards), len(long)
        lengths = [len(self.ids[task.id]) for task in self.tasks]
        sampling = settings.sampling(policy.decoding)
        self.sampler = dataclasses.replace(policy, decoding=sampling, prompt_lengths=lengths)


class Reinforcement(Generic[T]):
    """Makes phases that train a model's adapters on a reward. They share one compiled sampler.

    Args:
        policy: gives the model, which must have adapters when a phase starts, and the seed and the
            budget. Of its decoding, only the banned ids, stops and rows at once are kept.
        tasks: those that are too long, or can earn nothing, are left out.
        rewards: they run outside `jit`.
        settings: the algorithm and its constants.
        fitter: makes the microbatches fit the device.
    """

    def __init__(
        self,
        policy: EnginePolicy,
        environment: Environment[T],
        tasks: Sequence[T],
        rewards: Rewards,
        settings: RlSettings,
        fitter: Fitter | None = None,
    ) -> None:
        self._generator, self._environment = policy.model.generator, environment
        self._rewards, self._settings, self._seed = rewards, settings, policy.seed
        self._hosts = Consensus()  # One for all steps, as each keeps its last message.
        self._equal_groups = 0
        prompts = Prompts(policy, environment, tasks, rewards.parts, settings)
        self.tasks, self.too_long = prompts.tasks, prompts.too_long
        self._prompts, self._policy = prompts.ids, prompts.sampler
        self.steps_per_epoch = settings.steps_per_epoch(len(self.tasks))
        longest = max(self._policy.prompt_lengths), self._policy.decoding.max_new_tokens
        tokens, self._remat = settings.part_tokens or usual_part_tokens(), False
        if fitter:
            tokens, self._remat = fitter.microbatch(tokens, sum(longest))
        self._layout = Layout.planned(dataclasses.replace(settings, part_tokens=tokens), *longest)

    def phase(self, number: int, steps: int, epoch_steps: int, validate: Validate) -> Phase:
        """A phase whose random draws are its `number`'s own."""
        settings = self._settings
        current: dict[str, Any] = {}
        base = PPO if settings.rl == "ppo" else GRPO

        def objective(kind: type[PolicyGradient] = base) -> PolicyGradient:
            self._generator.remat = self._remat
            lora.train_only(self._generator, adapters=True)
            model = kind(self._generator, settings, self._policy.engine.allowed)
            current["objective"] = weakref.ref(model)  # Its optimizer must go when the phase ends.
            return model

        def collect(step: int) -> dict[str, Any]:
            current["rollouts"], notes = self.collect(number, step)
            if not step and isinstance(ppo := current["objective"](), PPO):
                ppo.expect(notes["reward"])
            if not number and "equal_groups" in notes:
                self._stop_if_idle(step, notes, is_last=step == steps - 1)
            if step % max(1, steps // _SHOWN_STEPS):
                del notes["rollouts"]
            return notes

        clip, rate = settings.rl_max_grad_norm, settings.rl_learning_rate
        faster = "value", optax.masked(optax.scale(settings.value_speed), _of_value_head)
        return Phase(
            name=str(settings.rl),
            steps=steps,
            epoch_steps=epoch_steps,
            objective=objective,
            kind=base,
            optimizer=optax.named_chain(
                ("clip", optax.clip_by_global_norm(clip) if clip else optax.identity()),
                ("adam", optax.scale_by_adam()),
                faster,
                ("rate", optax.scale_by_learning_rate(rate)),
            ),
            around=lambda own: optax.named_chain(("own", own), faster),
            batch=lambda step: current["rollouts"],
            rate=lambda step: rate,
            validate=validate,
            collect=collect,
            prompts=lambda step: [self._prompts[task.id] for task in self._choose(number, step)],
            steps_per_epoch=self.steps_per_epoch,
            step_text=f"{settings.rollouts} rollouts, by {str(settings.rl).upper()}",
            peak_rate=rate,
        )

    def collect(self, number: int, step: int) -> tuple[Rollouts, dict[str, Any]]:
        """A step's rollouts from the current weights, and what to log of them."""
        size, tasks = self._settings.group_size, self._choose(number, step)
        keys = np.random.RandomState([self._seed, 5, number, step]).randint(2**32, size=len(tasks))
        episodes = rewarded(
            self._policy, self._environment, tasks, self._rewards, self._hosts, keys.tolist()
        )
        turns, codes = [one.turns[-1] for one in episodes], [one.code for one in episodes]
        scores, kept = np.array([one.reward for one in episodes]), np.arange(len(episodes))
        notes: dict[str, Any] = {"reward": scores.mean()}
        for name in self._rewards.parts:
            notes[f"reward/{name}"] = np.mean([one.rewards[name] for one in episodes])
        notes |= {
            "length": np.mean([len(turn.output_ids) for turn in turns]),
            "ended": np.mean([code.ended for code in codes]),
            "distinct": len(set(codes)) / len(codes),
            "rollouts": [
                {"id": episodes[i].task.id, "output": codes[i], "reward": scores[i]}
                for i in (scores.argmax(), scores.argmin())
            ],
        }
        if self._settings.rl == "grpo":
            advantages = group_advantages(scores.reshape(-1, size), self._settings.scale_rewards)
            teaches = advantages.any(axis=1)
            scores, kept = advantages.ravel(), kept[teaches.repeat(size)]
            notes["equal_groups"] = int((~teaches).sum())
        examples = [self._generator.example(turns[i].prompt_ids, turns[i].output_ids) for i in kept]
        return self._layout.arrange(examples, scores[kept].tolist()), notes

    def _stop_if_idle(self, step: int, notes: Mapping[str, Any], is_last: bool) -> None:
        """For a run whose groups have all had equal rewards, since its first step."""
        size = self._settings.rollouts // self._settings.group_size
        self._equal_groups = notes["equal_groups"] + (self._equal_groups if step else 0)
        if self._equal_groups < (step + 1) * size:
            return
        message = (
            f"In each of the first {self._equal_groups} groups every rollout had the same reward, "
            f"lately {notes['reward']:.3g}, so GRPO has learned nothing. In another --output-dir, "
            "start from a --model that sometimes passes and sometimes fails, such as a run of SFT "
            "or of --rl=rft, or try another --rollout-temperature or --reward."
        )
        if self._equal_groups >= _MOST_EQUAL_GROUPS:
            raise KcodeError(message)
        if is_last:
            logger.warning("%s", message)

    def _choose(self, number: int, step: int) -> list[T]:
        count = self._settings.rollouts // self._settings.group_size
        epoch, index = divmod(step, self.steps_per_epoch)
        order = _order(len(self.tasks), self._seed, 4, number, epoch)
        chosen = order.take(range(index * count, (index + 1) * count), mode="wrap")
        return [self.tasks[place] for place in chosen]


@functools.lru_cache(maxsize=1)
def _order(count: int, *seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(count)


def _of_value_head(weights: Mapping[str, Any]) -> dict[str, bool]:
    return {name: name.startswith("value_head.") for name in weights}
