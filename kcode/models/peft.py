"""A model's adapters alone, in the layout that PEFT's `PeftModel.from_pretrained` opens."""

import json
import logging
import os
from pathlib import Path

from kcode.models import lora
from kcode.models.generator import Generator
from kcode.models.sources import Source
from kcode.models.weight_export import write_weights

logger = logging.getLogger(__name__)


def save_adapter(model: Generator, base: Source, folder: Path) -> None:
    """`base` must hold the model's other weights. With several processes, all call it together."""
    settings, pairs = lora.settings_of(model), lora.adapted(model)
    config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if model.is_encoder_decoder else "CAUSAL_LM",
        "base_model_name_or_path": base.name if base.commit else _shareable(str(base.folder)),
        "revision": base.commit,
        "r": settings.lora_rank,
        "lora_alpha": settings.lora_alpha,
        "lora_dropout": settings.lora_dropout,
        "target_modules": settings.lora_targets,
        "fan_in_fan_out": any(linear.transposed for linear, _ in pairs),
        "bias": "none",
        "inference_mode": True,
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")
    weights = {f"base_model.model.{v.name}": v.value for _, one in pairs for v in one.variables}
    write_weights(folder / "adapter_model.safetensors", weights)


def _shareable(name: str) -> str:
    """A folder's path from the working directory, or its name if that path may spell out a home."""
    folder = Path(name).resolve()
    if Path(os.path.commonpath([folder, Path.cwd()])) not in Path.home().resolve().parents:
        return os.path.relpath(folder)
    logger.info("The adapter names its base only as %s; give PEFT the base yourself.", folder.name)
    return folder.name
