"""Train models of source code on Keras 3 and JAX, and judge them by running what they write.

The names here are the whole public interface. Each is imported on first use, so that the command
line starts at once.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Keras reads its backend once, on import, and would otherwise look for TensorFlow.
os.environ.setdefault("KERAS_BACKEND", "jax")

if TYPE_CHECKING:
    from kcode.api import Results, load_model, run, score, search, train
    from kcode.api.judge import Judge
    from kcode.decoding.text_model import TextModel
    from kcode.errors import InputError, KcodeError
    from kcode.training.objectives.contrastive import Contrastive
    from kcode.training.objectives.dpo import DPO
    from kcode.training.objectives.grpo import GRPO
    from kcode.training.objectives.ppo import PPO
    from kcode.training.objectives.sft import Supervised

__all__ = [
    "DPO",
    "GRPO",
    "PPO",
    "Contrastive",
    "InputError",
    "Judge",
    "KcodeError",
    "Results",
    "Supervised",
    "TextModel",
    "load_model",
    "run",
    "score",
    "search",
    "train",
]
_HOMES = {
    "Contrastive": "training.objectives.contrastive",
    "DPO": "training.objectives.dpo",
    "GRPO": "training.objectives.grpo",
    "PPO": "training.objectives.ppo",
    "Supervised": "training.objectives.sft",
    "InputError": "errors",
    "Judge": "api.judge",
    "KcodeError": "errors",
    "TextModel": "decoding.text_model",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kcode' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kcode.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
