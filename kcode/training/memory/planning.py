"""`kcode plan`: the memory that a run would take on each device, from a `config.json` alone."""

import importlib.util
import json
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from kcode.config.command import Call, Result
from kcode.config.settings import refuse_idle
from kcode.errors import InputError, KcodeError
from kcode.models.sources import locate
from kcode.models.target import tracing_for
from kcode.training.defaults import expanded, with_frozen_weights
from kcode.training.memory.fitting import gigabytes
from kcode.training.memory.settings import HARDWARE, PlanSettings
from kcode.training.memory.work import Work, distribution
from kcode.training.rl_settings import algorithm_values
from kcode.training.settings import CommonSettings

logger = logging.getLogger(__name__)

_COMPILER = "jax_cuda12_plugin", "jax_cuda13_plugin"
_PARTS = {
    "weights": "Weights",
    "optimizer": "Optimizer state",
    "step": "A step's gradients and activations",
    "decoding": "Decoding, between steps",
}


def plan(call: Call) -> Result:
    settings = resolved(call.given)
    asked, chip = settings.work, HARDWARE[str(settings.work.hardware)]
    cache = CommonSettings(cache_dir=asked.cache_dir).cache_path
    source = locate(str(settings.model.model), settings.model.revision, cache)
    if source.folder is None:
        raise InputError(f"{source.name} fits any device. Give a hub name or a folder.")
    names = [f"{chip.platform}:{index}" for index in range(asked.devices)]
    with distribution(settings, names).scope(), tracing_for(chip.platform):
        work = Work.of(source, settings)
        parts, remedy = work.estimate(), work.fitter.remedy(work.length)
    can_compile = chip.platform == "gpu" and any(map(importlib.util.find_spec, _COMPILER))
    if is_compiled := can_compile and not asked.estimate:
        parts = _compiled(settings)
    total = parts["weights"] + parts["optimizer"] + max(parts["step"], parts["decoding"])
    values: dict[str, Any] = {
        "gigabytes_per_device": total / 1e9,
        "parts": {name: size / 1e9 for name, size in parts.items()},
        "usable_gigabytes": chip.usable_bytes / 1e9,
        "fits": total <= chip.usable_bytes,
        "method": "compiler" if is_compiled else "estimate",
        "microbatch_tokens": work.rows * work.length,
        "remat": work.remat,
        "decoding_rows": work.decoding_rows,
    }
    method = "By XLA's GPU compiler" if is_compiled else "By an estimate"
    lines = [f"{method}, on each of {asked.devices} × {asked.hardware}:"]
    lines += [f"  {_PARTS[name]:36}{gigabytes(size):>10}" for name, size in parts.items() if size]
    lines.append(f"  {'At the peak':36}{gigabytes(total):>10}")
    taken = f"{values['microbatch_tokens']:,} tokens at a time" + ", with --remat" * work.remat
    usable = f"the {gigabytes(chip.usable_bytes)} that JAX may use"
    lines.append(
        f"It fits {usable}, at {taken}." if values["fits"] else f"It is over {usable}. {remedy}"
    )
    if chip.platform == "gpu" and not can_compile:
        lines.append("With `pip install '.[plan]'`, the GPU's compiler gives the figures.")
    return Result(values, "\n".join(lines))


def resolved(given: Mapping[str, Any]) -> PlanSettings:
    """The flags follow from each other as they do in training."""
    refuse_idle(given, ["tokenizer", "vocab_size"], "in a plan")
    values, rl = expanded(given), given.get("rl")
    if rl in ("grpo", "ppo"):
        refuse_idle(given, ["batch_size", "accumulation"], f"with --rl={rl}", "use --part-tokens")
    if rl:
        usual = {"lora_rank": 16, "rollout_tokens": min(values["length"] // 2, 2**15)}
        values = algorithm_values(usual | values)
    else:
        refuse_idle(given, ["decode_batch_size"], "without --rl")
    if values.get("lora_rank"):
        values = with_frozen_weights(values)
    elif values.get("frozen_weights", "float32") != "float32":
        raise InputError("--frozen-weights is for weights that are not trained; add --lora-rank.")
    settings = PlanSettings.from_flat(values)
    settings.lora.refuse_if_unused()
    settings.rl.check(settings.lora.lora_rank)
    return settings


def _compiled(settings: PlanSettings) -> dict[str, float]:
    logger.info("Compiling for %s, which may take some minutes.", settings.work.hardware)
    process = subprocess.run(
        [sys.executable, "-P", "-m", "kcode.training.memory.compiled"],
        input=json.dumps(settings.flat()),
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2][-300:] or "it was killed"
        raise KcodeError(f"The GPU's compiler failed ({cause}). --estimate does without it.")
    return json.loads(process.stdout.splitlines()[-1])
