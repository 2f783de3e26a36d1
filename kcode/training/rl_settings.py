"""The flags of PPO and GRPO."""

from collections.abc import Mapping
from typing import Any

from kcode.config.settings import Settings, flag, setting
from kcode.errors import InputError

# Where GRPO's usual values are not PPO's. The weight is that of arXiv 2402.03300.
_GRPO = {"group_size": 8, "rl_passes": 1, "kl_weight": 0.04}
_PPO_ONLY = (
    *("value_weight", "value_speed", "value_clip"),
    *("gamma", "gae_lambda", "kl_target", "kl_horizon"),
)


class RlSettings(Settings):
    """Reinforcement learning. One step samples rollouts, and makes several updates from them."""

    rl: str | None = setting(None, "The algorithm.", choices=("ppo", "grpo"))
    reward: tuple[str, ...] = setting(
        (), "Rewards to add up, each as NAME or NAME=WEIGHT. Your own is module:function."
    )
    rollouts: int = setting(32, "Outputs sampled in a step, over all devices.", at_least=1)
    group_size: int = setting(1, "Rollouts of each prompt. With GRPO: 8.", at_least=1)
    rollout_tokens: int | None = setting(
        None, "The most tokens in a rollout. Default: --max-new-tokens.", at_least=1, at_most=2**15
    )
    rollout_temperature: float = setting(1.0, "Rollouts are sampled and scored at this.", above=0)
    minibatch_size: int | None = setting(
        None, "The most rollouts in one update. Default: all.", at_least=1
    )
    rl_passes: int = setting(4, "Passes over a step's rollouts. With GRPO: 1.", at_least=1)
    rl_learning_rate: float = setting(1e-4, "Adam's constant rate.", above=0)
    rl_max_grad_norm: float = setting(1.0, "Clips the gradient's norm; 0 for never.", at_least=0)
    policy_clip: float = setting(0.2, "How far a probability ratio may leave 1.", above=0)
    kl_weight: float = setting(
        0.2, "The price of leaving the reference; PPO adapts it. With GRPO: 0.04.", at_least=0
    )
    kl_target: float = setting(6.0, "PPO steers a rollout's KL to this; 0 for never.", at_least=0)
    kl_horizon: int = setting(10_000, "Rollouts over which PPO's KL weight adapts.", at_least=1)
    value_weight: float = setting(0.1, "The weight of PPO's value loss.", at_least=0)
    value_speed: float = setting(1.0, "The value head's rate, over the adapters'.", above=0)
    value_clip: float = setting(0.2, "How far a value may leave its recorded one.", above=0)
    gamma: float = setting(1.0, "PPO's discount.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "The decay of PPO's advantages.", at_least=0, at_most=1)
    part_tokens: int | None = setting(
        None,
        "About how many tokens a microbatch has on each device. Default: 512 on a CPU, "
        "and 4096 on an accelerator.",
        at_least=1,
        free=True,
    )

    def check(self, lora_rank: int) -> None:
        """Call this once presets and `algorithm_values` have had their say."""
        if self.rl and not lora_rank:
            raise InputError(
                f"--rl={self.rl} trains adapters, and switches them off to get its reference; use "
                "a --lora-rank above 0, such as 16."
            )
        plain = RlSettings().flat()
        unused = plain if self.rl is None else _PPO_ONLY if self.rl == "grpo" else ()
        for name in (name for name in unused if self.flat()[name] != plain[name]):
            remedy = "add --rl=ppo or --rl=grpo" if self.rl is None else "drop it, or use --rl=ppo"
            raise InputError(f"{flag(name)} does nothing here; {remedy}.")
        if self.rl == "grpo" and self.group_size < 2:
            raise InputError("GRPO compares the rollouts of a prompt; use --group-size=2 or more.")
        if self.rollouts % self.group_size:
            raise InputError(
                f"--rollouts={self.rollouts} does not divide into groups of --group-size="
                f"{self.group_size}; use {self.rollouts + -self.rollouts % self.group_size}."
            )
        if self.rl == "ppo" and self.kl_target and self.rollouts >= 5 * self.kl_horizon:
            raise InputError(
                f"With --rollouts={self.rollouts}, --kl-horizon={self.kl_horizon} could turn the "
                f"KL weight negative; make it more than {self.rollouts // 5}."
            )

    def steps_per_epoch(self, prompts: int) -> int:
        """The remainder is dropped, and is another one in each epoch."""
        return max(1, prompts // (self.rollouts // self.group_size))


def algorithm_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, with the defaults that follow from the algorithm and from decoding."""
    if values.get("rl") is None:
        return dict(values)
    longest = {"rollout_tokens": values.get("rollout_tokens") or values.get("max_new_tokens", 256)}
    return (_GRPO if values["rl"] == "grpo" else {}) | dict(values) | longest


def check_rl_flags(given: Mapping[str, Any]) -> None:
    """`RlSettings.check`, with harmless values for what a preset or a used folder may supply."""
    if given.get("rl"):
        size = given.get("group_size") or given.get("rollouts") or 2
        harmless = {"group_size": size, "rollouts": size}
        harmless |= {"kl_target": 0.0} if given["rl"] == "ppo" else {}
        RlSettings.from_flat(algorithm_values({**harmless, **given})).check(
            given.get("lora_rank", 1)
        )
