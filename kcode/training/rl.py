"""Reinforcement learning as a phase: each step samples, rewards, and learns from the result."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optax

from kcode.decoding.engine import Engine, Output, Request
from kcode.decoding.settings import DecodingSettings
from kcode.judging.rewards import Completion, Rewards
from kcode.models import lora
from kcode.models.language_model import LanguageModel
from kcode.runs.consensus import Consensus
from kcode.training.objectives.formulas import group_advantages
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.layout import Layout, Rollouts
from kcode.training.objectives.policy_gradient import PolicyGradient
from kcode.training.objectives.ppo import PPO
from kcode.training.optimizer import OptaxOptimizer, callers_optimizer
from kcode.training.phases import Phase
from kcode.training.rl_settings import RlSettings

_SHOWN_STEPS = 20  # About so many steps of a phase log the text of their best and worst rollouts.


def _as_written(output: Output) -> Completion:
    return Completion(output.text, output.ended_by != "length")


class Prompt(NamedTuple):
    """A request, and the example that rewards get with its outputs. An example has an `id`."""

    request: Request
    example: Any
    program: Callable[[Output], Completion] = _as_written  # What rewards get of an output.


class Reinforcement:
    """Makes phases that train a model's adapters on a reward. They share one compiled sampler.

    Args:
        model: the policy. It must have adapters when a phase starts.
        prompts: what to sample from. None may force the start of its output.
        rewards: judges outputs, outside `jit`.
        settings: the algorithm and its constants.
        decoding: gives the banned ids and the rows decoded at once, and nothing else.
        seed: seeds the order of prompts, and the samples.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompts: Sequence[Prompt],
        rewards: Rewards,
        settings: RlSettings,
        decoding: DecodingSettings,
        seed: int,
    ) -> None:
        self._generator, self._prompts, self._rewards = model.generator, prompts, rewards
        self._settings, self._seed, self._hosts = settings, seed, Consensus()
        self.steps_per_epoch = settings.steps_per_epoch(len(prompts))
        sampling = DecodingSettings(
            max_new_tokens=settings.rollout_tokens or decoding.max_new_tokens,
            temperature=settings.rollout_temperature,
            num_samples=settings.group_size,
            banned_ids=decoding.banned_ids,
            decode_batch_size=decoding.decode_batch_size,
        )
        lengths = [len(prompt.request.prompt) for prompt in prompts]
        self._engine = Engine(model, sampling, seed, lengths)
        self._layout = Layout.planned(settings, max(lengths), sampling.max_new_tokens)

    def phase(
        self,
        number: int,
        steps: int,
        epoch_steps: int,
        validate: Callable[[], dict[str, float]],
        remat: bool = False,
    ) -> Phase:
        """A phase whose random draws are its `number`'s own."""
        settings = self._settings
        current: dict[str, Any] = {}

        def objective() -> PolicyGradient:
            self._generator.remat = remat
            lora.train_only(self._generator, adapters=True)
            model = self._objective()
            current["objective"] = weakref.ref(model)  # Its optimizer must go when the phase ends.
            return model

        def collect(step: int) -> dict[str, Any]:
            current["rollouts"], notes = self.collect(number, step)
            if not step and isinstance(ppo := current["objective"](), PPO):
                ppo.expect(notes["reward"])
            if step % max(1, steps // _SHOWN_STEPS):
                del notes["rollouts"]
            return notes

        return Phase(
            name=str(settings.rl),
            steps=steps,
            epoch_steps=epoch_steps,
            objective=objective,
            batch=lambda step: current["rollouts"],
            rate=lambda step: settings.rl_learning_rate,
            validate=validate,
            collect=collect,
            prompts=lambda step: [prompt.request.prompt for prompt in self._choose(number, step)],
        )

    def collect(self, number: int, step: int) -> tuple[Rollouts, dict[str, Any]]:
        """A step's rollouts from the current weights, and what to log of them."""
        size, groups = self._settings.group_size, self._choose(number, step)
        written = self._engine.generate([prompt.request for prompt in groups])
        pairs = [
            (p, output) for p, outputs in zip(groups, written, strict=True) for output in outputs
        ]
        texts = [prompt.program(output) for prompt, output in pairs]

        def judge() -> dict[str, list[float]]:
            total, components = self._rewards(texts, [prompt.example for prompt, _ in pairs])
            named = {"reward": total} | {f"reward/{name}": x for name, x in components.items()}
            return {name: values.tolist() for name, values in named.items()}

        # A verdict may depend on timing, and every host must learn from the same one.
        judged = self._hosts.first(judge)
        scores, kept = np.array(judged["reward"]), np.arange(len(pairs))
        notes: dict[str, Any] = {name: np.mean(values) for name, values in judged.items()}
        notes |= {
            "length": np.mean([len(output.ids) for _, output in pairs]),
            "ended": np.mean([text.ended for text in texts]),
            "distinct": len(set(texts)) / len(texts),
            "rollouts": [
                {"id": pairs[i][0].example.id, "output": texts[i], "reward": scores[i]}
                for i in (scores.argmax(), scores.argmin())
            ],
        }
        if self._settings.rl == "grpo":
            advantages = group_advantages(scores.reshape(-1, size))
            teaches = advantages.any(axis=1)
            scores, kept = advantages.ravel(), kept[teaches.repeat(size)]
            notes["equal_groups"] = int((~teaches).sum())
        examples = [self._generator.example(p.request.prompt, out.ids) for p, out in pairs]
        return self._layout.arrange([examples[i] for i in kept], scores[kept].tolist()), notes

    def _choose(self, number: int, step: int) -> list[Prompt]:
        """The prompts of a step, each with a sampling key for that step alone."""
        count = self._settings.rollouts // self._settings.group_size
        epoch, index = divmod(step, self.steps_per_epoch)
        order = _order(len(self._prompts), self._seed, 4, number, epoch)
        chosen = order.take(range(index * count, (index + 1) * count), mode="wrap")
        keys = np.random.RandomState([self._seed, 5, number, step]).randint(2**32, size=count)
        return [
            prompt._replace(request=dataclasses.replace(prompt.request, key=int(key)))
            for prompt, key in zip((self._prompts[i] for i in chosen), keys, strict=True)
        ]

    def _objective(self) -> PolicyGradient:
        settings, clip = self._settings, self._settings.rl_max_grad_norm
        kind = PPO if settings.rl == "ppo" else GRPO
        model = kind(self._generator, settings, self._engine.allowed)
        faster = "value", optax.masked(optax.scale(settings.value_speed), _of_value_head)
        update = optax.named_chain(
            ("clip", optax.clip_by_global_norm(clip) if clip else optax.identity()),
            ("adam", optax.scale_by_adam()),
            faster,
            ("rate", optax.scale_by_learning_rate(settings.rl_learning_rate)),
        )
        if own := callers_optimizer(optax.constant_schedule(settings.rl_learning_rate)):
            update = optax.named_chain(("own", own), faster)
        model.compile(optimizer=OptaxOptimizer(update), jit_compile=True)
        return model


@functools.lru_cache(maxsize=1)
def _order(count: int, *seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(count)


def _of_value_head(weights: Mapping[str, Any]) -> dict[str, bool]:
    return {name: name.startswith("value_head.") for name in weights}
