"""The presets, and the values that suit a model where no flag or preset gives one."""

from collections.abc import Mapping
from typing import Any

from kcode.environments.translation.problem import DEFAULT_REWARD

# The original program's names for some flags.
OLD_FLAGS = {
    "writeDir": "output_dir",
    "test_batch_size": "decode_batch_size",
    "num_epochs": "round_epochs",
    "train_batch_size": "round_batch_size",
    "model_name": "model",
}

_WIDTHS = ("d_model", "hidden_size", "n_embd")
_METHOD = {"rl": "ppo", "reward": list(DEFAULT_REWARD), "lora_rank": 16}
_SMALL = _METHOD | {
    "model": "scratch-llama",
    "vocab_size": 512,
    "max_grad_norm": 1.0,
    "max_new_tokens": 160,
    "round_batch_size": 16,
}
_ORIGINAL = _METHOD | {
    "model": "Salesforce/codet5-base",
    "seed": 7,
    "max_new_tokens": 750,
    "decode_batch_size": 128,
    # The baseline.
    "epochs": 100,
    "batch_size": 64,
    "learning_rate": 1e-4,
    "schedule": "constant",
    "warmup_fraction": 0.0,
    "weight_decay": 0.0,
    "adam_beta2": 0.98,
    "adam_epsilon": 1e-9,
    # The rounds.
    "reward": ["compiler"],
    "rounds": 10,
    "rollouts": 2,
    "minibatch_size": 1,
    "rl_learning_rate": 1.41e-5,
    "rl_max_grad_norm": 0.0,
    "round_learning_rate": 5e-5,
    "lora_dropout": 0.05,
    "project_duration": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _SMALL
    | {
        "src_lang": "java",
        "starter_pairs": 400,
        "baseline_steps": 100,
        "eval_steps": 100,
        "rl_steps": 4,
        "rollouts": 16,
        "rl_passes": 1,
        "round_steps": 10,
        "validation_limit": 16,
        "limit": 16,
    },
    "quick": _SMALL
    | {
        "baseline_steps": 1500,
        "eval_steps": 750,
        "rl_steps": 10,
        "rollouts": 64,
        "rollout_temperature": 0.4,
        "kl_weight": 0.02,
        "rl_passes": 1,
        "round_steps": 100,
        "validation_limit": 100,
        "limit": 200,
    },
    "original": _ORIGINAL,
    "accelerator": _ORIGINAL
    | {
        "reward": list(DEFAULT_REWARD),
        "precision": "bfloat16",
        "remat": True,
        "accumulation": 4,
        "decode_batch_size": None,
        "epochs": 10,
        "rollouts": 128,
        "minibatch_size": 16,
        "rl_learning_rate": 5e-5,
        "rl_max_grad_norm": 1.0,
        "round_batch_size": 64,
        "round_learning_rate": 1e-4,
    },
}

# With --rl=rft or --rl=dpo, which take the place of the whole method.
_INSTRUCTED = {
    "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "max_grad_norm": 1.0,
    "max_new_tokens": 160,
    "group_size": 2,
    "rollout_temperature": 0.5,
}
ROUND_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        **{name: PRESETS["tiny"][name] for name in ("model", "vocab_size", "max_new_tokens")},
        **{name: PRESETS["tiny"][name] for name in ("starter_pairs", "validation_limit", "limit")},
        "src_lang": "java",
        "max_steps": 100,
        "eval_steps": 50,
        "rollouts": 16,
    },
    "quick": _INSTRUCTED
    | {
        "batch_size": 4,
        "max_steps": 48,
        "eval_steps": 24,
        "rollouts": 256,
        "validation_limit": 32,
        "limit": 50,
    },
    "accelerator": _INSTRUCTED | {"precision": "bfloat16", "epochs": 3},
}


def is_wide(config: Mapping[str, Any]) -> bool:
    return next((config[key] for key in _WIDTHS if key in config), 0) > 256


def suited_values(config: Mapping[str, Any], is_encoder_decoder: bool) -> dict[str, Any]:
    """Rates by the model's width, and the adapters' places by its family."""
    if not is_wide(config):
        return {"learning_rate": 3e-3, "round_learning_rate": 3e-4, "rl_learning_rate": 3e-4}
    rate, targets = (5e-4, ["q", "v"]) if is_encoder_decoder else (5e-5, ["all-linear"])
    return {"learning_rate": rate, "round_learning_rate": rate / 5, "lora_targets": targets}
