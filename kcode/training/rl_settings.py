"""The flags of learning from verdicts: PPO, GRPO, rejection sampling (RFT) and DPO."""

from collections.abc import Mapping
from typing import Any

from kcode.config.settings import Settings, flag, refuse_idle, setting
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError

IN_ROUNDS = ("rft", "dpo")  # These sample once for many steps.

# Where the usual values are not PPO's. The weights are those of arXiv 2503.14476 and 2305.18290.
_RFT = {"group_size": 4, "rollouts": 4096, "rollout_temperature": 0.8}
_USUAL: dict[str, Mapping[str, Any]] = {
    "ppo": {},
    "grpo": {"group_size": 8, "rl_passes": 1, "kl_weight": 0.0, "scale_rewards": False},
    "rft": _RFT,
    "dpo": _RFT | {"kl_weight": 0.1},
}

# The flags that each algorithm reads.
_SAMPLING = ("rl", "rollouts", "group_size", "rollout_tokens", "rollout_temperature")
_GRADIENT = (
    *(*_SAMPLING, "reward", "minibatch_size", "rl_passes", "rl_learning_rate"),
    *("rl_max_grad_norm", "policy_clip", "kl_weight", "part_tokens"),
)
_READ = {
    "ppo": (
        *(*_GRADIENT, "value_weight", "value_speed", "value_clip"),
        *("gamma", "gae_lambda", "kl_target", "kl_horizon"),
    ),
    "grpo": (*_GRADIENT, "scale_rewards"),
    "rft": (*_SAMPLING, "keep_per_task"),
    "dpo": (*_SAMPLING, "keep_per_task", "kl_weight"),
}


class RlSettings(Settings):
    """Learning from verdicts. PPO and GRPO sample for each step, and RFT and DPO for each round."""

    rl: str | None = setting(
        None, "The algorithm. rft is rejection-sampling fine-tuning.", choices=tuple(_READ)
    )
    reward: tuple[str, ...] = setting(
        (), "Rewards to add up, each as NAME or NAME=WEIGHT. Your own is module:function."
    )
    rollouts: int = setting(
        32,
        "Outputs sampled in a step, over all devices. With RFT and DPO, the most in a round: 4096.",
        at_least=1,
    )
    group_size: int = setting(
        1, "Rollouts of each prompt. With GRPO: 8. With RFT and DPO: 4.", at_least=1
    )
    keep_per_task: int = setting(
        4, "The most passing programs, and failing ones, that RFT and DPO keep.", at_least=1
    )
    rollout_tokens: int | None = setting(
        None, "The most tokens in a rollout. Default: --max-new-tokens.", at_least=1, at_most=2**15
    )
    rollout_temperature: float = setting(
        1.0, "Rollouts are sampled and scored at this. With RFT and DPO: 0.8.", above=0
    )
    minibatch_size: int | None = setting(
        None, "The most rollouts in one update. Default: all.", at_least=1
    )
    rl_passes: int = setting(4, "Passes over a step's rollouts. With GRPO: 1.", at_least=1)
    rl_learning_rate: float = setting(1e-4, "Adam's constant rate.", above=0)
    rl_max_grad_norm: float = setting(1.0, "Clips the gradient's norm; 0 for never.", at_least=0)
    scale_rewards: bool = setting(
        True, "Divides a group's advantages by their spread. With GRPO: off."
    )
    policy_clip: float = setting(0.2, "How far a probability ratio may leave 1.", above=0)
    kl_weight: float = setting(
        0.2,
        "The price of leaving the reference; PPO adapts it. With GRPO: 0. DPO's β: 0.1.",
        at_least=0,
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
        if self.rl not in (None, "rft") and not lora_rank:
            raise InputError(
                f"--rl={self.rl} trains adapters, and switches them off to get its reference; use "
                "a --lora-rank above 0, such as 16."
            )
        plain, read = RlSettings().flat(), _READ.get(self.rl or "", ())
        for name in (n for n, value in self.flat().items() if n not in read and value != plain[n]):
            users = " or ".join(f"--rl={rl}" for rl, names in _READ.items() if name in names)
            remedy = "add" if self.rl is None else "drop it, or use"
            raise InputError(f"{flag(name)} does nothing here; {remedy} {users}.")
        if self.rl == "dpo" and not self.kl_weight:
            raise InputError("DPO learns nothing at --kl-weight=0, which is its β; try 0.1.")
        if self.rl == "grpo" and self.group_size < 2:
            raise InputError("GRPO compares the rollouts of a prompt; use --group-size=2 or more.")
        if self.rl in IN_ROUNDS and self.rollouts < self.group_size:
            raise InputError(f"--rollouts={self.rollouts} is under --group-size; raise it.")
        if self.rl not in IN_ROUNDS and self.rollouts % self.group_size:
            raise InputError(
                f"--rollouts={self.rollouts} does not divide into groups of --group-size="
                f"{self.group_size}; use {self.rollouts + -self.rollouts % self.group_size}."
            )
        if self.rl == "ppo" and self.kl_target and self.rollouts >= 5 * self.kl_horizon:
            raise InputError(
                f"With --rollouts={self.rollouts}, --kl-horizon={self.kl_horizon} could turn the "
                f"KL weight negative; make it more than {self.rollouts // 5}."
            )

    def sampling(self, decoding: DecodingSettings) -> DecodingSettings:
        """How rollouts are drawn. Of `decoding`, only the banned ids, stops and rows are kept."""
        return DecodingSettings(
            max_new_tokens=self.rollout_tokens or decoding.max_new_tokens,
            temperature=self.rollout_temperature,
            num_samples=self.group_size,
            banned_ids=decoding.banned_ids,
            stop=decoding.stop,
            decode_batch_size=decoding.decode_batch_size,
        )

    def steps_per_epoch(self, prompts: int) -> int:
        """The remainder is dropped, and is another one in each epoch."""
        return max(1, prompts // (self.rollouts // self.group_size))


class TeacherSettings(Settings):
    """A teacher."""

    teacher: str | None = setting(
        None,
        "With --rl=rft, a model that writes the samples in this one's place: a hub name or a "
        "folder, or with --base-url a name that is served there.",
    )


def check_teacher_flags(given: Mapping[str, Any], rl: str | None, teacher: str | None) -> None:
    """`rl` and `teacher` may also be a used folder's."""
    if teacher is not None and not teacher.strip():
        raise InputError("--teacher is empty; give a model.")
    if rl != "rft":
        refuse_idle(given, ["teacher"], "here", "use --rl=rft")
    if teacher is None:
        refuse_idle(given, ["base_url"], "in training", "name a served model with --teacher")


def algorithm_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, with the defaults that follow from the algorithm and from decoding."""
    if values.get("rl") is None:
        return dict(values)
    longest = {"rollout_tokens": values.get("rollout_tokens") or values.get("max_new_tokens", 256)}
    return {**_USUAL[values["rl"]], **values, **longest}


def check_rl_flags(given: Mapping[str, Any]) -> None:
    """`RlSettings.check`, with harmless values for what a preset or a used folder may supply."""
    if given.get("rl"):
        size = given.get("group_size") or given.get("rollouts") or 2
        harmless = {"group_size": size, "rollouts": size}
        harmless |= {"kl_target": 0.0} if given["rl"] == "ppo" else {}
        RlSettings.from_flat(algorithm_values({**harmless, **given})).check(
            given.get("lora_rank", 1)
        )
