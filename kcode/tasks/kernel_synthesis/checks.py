"""What each verb refuses before its code is imported. Imports no JAX."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.config.settings import flag, refuse_idle
from kcode.errors import InputError
from kcode.execution.settings import TimingSettings
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, DataSettings, TargetSettings
from kcode.tasks.kernel_synthesis.targets import Target, typed_targets
from kcode.training.checks import check_flags


def train(given: Mapping[str, Any]) -> None:
    check_flags(given)
    refuse_misfits(given, given)


def corpus(given: Mapping[str, Any]) -> None:
    check_flags(given)
    for name in (f.name for _, f in DataSettings.leaves() if f.name in given and f.name != "data"):
        raise InputError(f"`corpus` prepares --data alone, and splits nothing; drop {flag(name)}.")


def search(given: Mapping[str, Any]) -> None:
    _searching(given)
    if targets := typed_targets(TargetSettings.from_flat(given)):
        refuse_idle_header(given.get("header"), targets)


def explore(given: Mapping[str, Any]) -> None:
    _searching(given)
    if "labeller" in given:
        refuse_idle_flags(given["labeller"], given)


def refuse_misfits(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """`known` holds the settings that are settled so far. A rule waits until its own are."""
    if {"hidden_size", "heads"} <= known.keys() and known["hidden_size"] % (2 * known["heads"]):
        raise InputError(f"--hidden-size must be an even multiple of --heads={known['heads']}.")
    if len({bool(known[name]) for name in known.keys() & {"pretrain_data", "pretrain_steps"}}) > 1:
        raise InputError("Give --pretrain-data and --pretrain-steps together.")
    filler = known.get("filler")
    if filler == "causal" and known.get("max_predictions", 1) > 1:
        raise InputError(
            "--max-predictions is for --filler=bert; the causal one learns every token."
        )
    if filler == "causal" and "mask_prob" in given:
        raise InputError("--mask-prob is for --filler=bert; drop it.")
    if filler == "bert" and known.get("directed") and known.get("pack"):
        raise InputError("A directed BERT reads one kernel to a row; add --no-pack.")
    if known.get("rollouts") == 0:
        refuse_idle(given, ["rollout_temperature"], "without --rollouts")
    if known.get("rollouts") and known.get("compile_reward_from") is not None:
        raise InputError("Give --rollouts or --compile-reward-from, and not both.")
    if known.get("optimizer") == "muon":
        refuse_idle(given, ["adam_epsilon"], "with --optimizer=muon", "use --optimizer=adamw")


def refuse_idle_prompt(start: str | None, prompt: str) -> None:
    if start not in (None, "prompt") and prompt != EMPTY_PROMPT:
        raise InputError(f"--start={start} does not use --prompt; drop one.")


def refuse_idle_header(header: str | None, targets: Sequence[Target]) -> None:
    if header and not any(target.source for target in targets):
        raise InputError("--header is for a --target that is a file of kernels; drop it.")


def refuse_idle_flags(kind: str, given: Mapping[str, Any]) -> None:
    idle = list(TimingSettings().flat()) * (kind != "timings")
    idle += ["label_timeout"] * (kind != "command") + ["max_global_size"] * (kind == "table")
    refuse_idle(given, idle, f"with the {kind} labeller")


def _searching(given: Mapping[str, Any]) -> None:
    check_flags(given)
    if not os.path.isfile(os.path.expanduser(prompt := given.get("prompt", EMPTY_PROMPT))):
        refuse_idle_prompt(given.get("start"), prompt)
