"""What each verb refuses before its code is imported. Imports no JAX."""

from collections.abc import Mapping
from typing import Any

from kcode.config.settings import flag, refuse_idle
from kcode.data.corpus_settings import CorpusSettings
from kcode.errors import InputError
from kcode.tasks.causal_lm.humaneval import is_benchmark
from kcode.tasks.causal_lm.presets import BATCH_FLAGS, PRESETS
from kcode.tasks.causal_lm.settings import EvaluateSettings
from kcode.training import defaults
from kcode.training.checks import check_flags, check_lora_flags


def train(given: Mapping[str, Any]) -> None:
    check_flags({**given, "fp16": given.get("fp16") or given.get("bf16")})
    check_lora_flags(given)
    old = [name for name in BATCH_FLAGS if name in given]
    if old and "batch_size" in given:
        raise InputError(f"--batch-size and {flag(old[0])} both set the batch; drop one.")


def generate(given: Mapping[str, Any]) -> None:
    check_flags(given)
    if "suffix" in given:
        refuse_idle(given, ["chat"], "with --suffix")
        if "base_url" in given:
            raise InputError("--suffix needs a model on this machine; drop it or --base-url.")


def evaluate(given: Mapping[str, Any]) -> None:
    """Without `--data`, it takes a look at the model's run to know what is scored."""
    check_flags(given)
    silent = {**given, "fp16": False}  # The verb itself says what --fp16 selects.
    values = defaults.inference_values("causal_lm", silent, PRESETS, (), CorpusSettings)
    settings = EvaluateSettings.from_flat(values)
    instead = "give other --data"
    if not is_benchmark(settings.corpus.data):
        idle = ["base_url", "protocol", "repair_turns"]
        idle += [] if settings.corpus.tasks else ["k", *settings.decoding.flat()]
        refuse_idle(given, idle, "on a corpus", instead)
    else:
        idle = ["block_size", "validation_file", "text_field", "notebooks", "lines", "tasks"]
        refuse_idle(given, idle, "on HumanEval", instead)
        if settings.scoring.split in ("train", "validation"):
            raise InputError("HumanEval has only a test split; drop --split.")
    if (k := max(settings.choice.k, default=1)) > settings.decoding.num_samples:
        raise InputError(f"--k={k} needs {k} samples of each task; add --num-samples={k}.")
