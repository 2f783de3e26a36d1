"""Runs a command, for the command line and for the functions of `import kcode` alike."""

from kcode.config.command import Call, Result, Verb, is_transformation
from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import flag
from kcode.console import showing_messages
from kcode.data.hub import downloading_to
from kcode.errors import InputError

# Flags that a user's optimizer takes over: these always, and the rates if it has its own.
_UPDATE_FLAGS = ("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm")
_RATE_FLAGS = ("learning_rate", "warmup_fraction", "warmup_steps", "schedule")


def execute(program: str, verb: Verb, call: Call) -> Result:
    if (stored := call.given.get(REPEATED_RUN)) and program != f"kcode {stored['recipe']} train":
        raise InputError(
            f"--config={stored['file']} is a run's own, which only `kcode {stored['recipe']} "
            "train` repeats. To use its model, give its folder as --model."
        )
    if call.optimizer is not None:
        _check_optimizer(call)
    with showing_messages(), downloading_to(call.given.get("cache_dir")):
        return verb.run(call)


def _check_optimizer(call: Call) -> None:
    is_keras = hasattr(call.optimizer, "apply_gradients")
    has_own_rate = is_transformation(call.optimizer)
    if is_keras or not (has_own_rate or callable(call.optimizer)):
        raise InputError(
            f"optimizer is {call.optimizer!r}. Give one of Optax's, as "
            "optax.lion(1e-4), or as optax.lion for kcode's schedule."
        )
    idle = (*_UPDATE_FLAGS, "optimizer", *_RATE_FLAGS * has_own_rate)
    for name in call.given:
        if name.removeprefix("rl_").removeprefix("round_") in idle:
            raise InputError(f"{flag(name)} does nothing beside your optimizer; set it there.")
