"""The presets, and the values that suit a model where no flag or preset gives one."""

import os
from typing import Any

# The original program's names for some flags. Those with no equal are in `OriginalSettings`.
OLD_FLAGS = {"valid_every": "eval_steps", "save_every": "save_steps"}

# The first ranks best untuned. The second is several times as fast, and so is the one to tune.
DEFAULT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
FAST_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
JOINT = "JointEmbeder"  # The original's spelling.
ORIGINAL_WARMUP = 5000

_ADAMW = {"adam_epsilon": 1e-8, "weight_decay": 0.01, "max_grad_norm": 5.0, "batch_size": 64}
_SMALL_JOINT = {"embedding_size": 128, "lstm_dims": 64, "n_hidden": 256}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _ADAMW | {"model": JOINT, "embedding_size": 64, "lstm_dims": 32, "n_hidden": 64},
    "quick": _ADAMW | {"model": FAST_ENCODER},
    "original": _ADAMW
    | {
        "model": JOINT,
        "seed": 1111,
        "loss": "margin",
        "epochs": 15,
        "learning_rate": 1.34e-4,
        "schedule": "cosine",
        "eval_steps": 10_000,
        "save_steps": 50_000,
        "validation_pool": 100_000,
        "validation_limit": 10_000,
        "pool": 100_000,
    },
}


def suited_values(preset: str, is_joint: bool, is_new: bool) -> dict[str, Any]:
    """A pretrained encoder needs a little training, and a new joint embedder much."""
    if not is_joint:
        return {"learning_rate": 5e-5, "query_noise": 0.5}
    if preset == "original" or not is_new:
        return {"learning_rate": 1.34e-4}
    return _SMALL_JOINT | {"learning_rate": 5e-3, "epochs": 12, "temperature": 0.1}


def untuned_encoder(preset: str | None) -> str:
    """What `index` and `evaluate` use when they have no other model."""
    return FAST_ENCODER if preset == "quick" else DEFAULT_ENCODER


def names_joint(name: str | None) -> bool:
    return _folded(name) in (JOINT.lower(), "jointembedder")


def names_fast(name: str) -> bool:
    return _folded(name) == "selfattnmodel"


def _folded(name: str | None) -> str:
    if name is None or os.path.isdir(name):
        return ""
    return name.lower().replace("_", "").replace("-", "")
