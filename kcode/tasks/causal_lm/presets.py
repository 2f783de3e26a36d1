"""The presets, and the values that suit a model where no flag or preset gives one."""

from typing import Any

# The original program's names for some flags. Those with no equal are in `OriginalSettings`.
OLD_FLAGS = {
    "model_name_or_path": "model",
    "train_file": "data",
    "num_train_epochs": "epochs",
    "lr_scheduler_type": "schedule",
    "warmup_ratio": "warmup_fraction",
    "save_total_limit": "keep_checkpoints",
    "recompute": "remat",
    "dataloader_drop_last": "drop_last",
}
BATCH_FLAGS = ("per_device_train_batch_size", "gradient_accumulation_steps")
NEVER = 10**9  # A count that no run reaches.

_ADAMW = {"max_grad_norm": 1.0, "weight_decay": 0.0, "adam_epsilon": 1e-8}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _ADAMW
    | {
        "model": "scratch-llama",
        "block_size": 128,
        "batch_size": 8,
        "max_steps": 100,
        "eval_steps": 50,
    },
    "quick": _ADAMW
    | {
        "model": "HuggingFaceTB/SmolLM2-135M",
        "block_size": 256,
        "batch_size": 4,
        "max_steps": 48,
        "eval_steps": 48,
        "max_validation_tokens": 16_000,
    },
    "original": _ADAMW
    | {
        "model": "Salesforce/codegen-350M-mono",
        "seed": 42,
        "epochs": 3,
        "learning_rate": 5e-5,
        "warmup_fraction": 0.0,
        "lora_rank": 0,
        "remat": True,
        "evaluation_strategy": "no",
        "load_best_model_at_end": False,
        "save_steps": 500,
        "save_minutes": NEVER,  # Every checkpoint is kept, so timed ones would fill a disk.
        "keep_checkpoints": NEVER,
    },
    "accelerator": _ADAMW
    | {
        "model": "Qwen/Qwen2.5-Coder-1.5B",
        "precision": "bfloat16",
        "remat": True,
        "block_size": 2048,
        "batch_size": 8,
        "epochs": 2,
    },
}
FIM_RATE, SPM_RATE = 0.9, 0.7
TASK_TOKENS = 384  # The most in the answer to a task.
USUAL_LINES = 100
LINES = {"tiny": 30, "quick": 50, "accelerator": 500}  # Scored by a run that trains on holes.
ORIGINAL_BATCH = 8  # On each device.
# The defaults of CodeGen's own sampler, which `generate --preset=original` takes.
ORIGINAL_SAMPLING = {"temperature": 0.2, "top_p": 0.95}


def suited_values(from_scratch: bool, rank: int | None, preset: str) -> dict[str, Any]:
    """The adapter rank and the learning rate that suit a kind of model, where none is given."""
    rank = (0 if from_scratch else 16) if rank is None else rank
    adapted = 2e-4 if preset == "accelerator" else 1e-3
    return {"lora_rank": rank, "learning_rate": 3e-3 if from_scratch else adapted if rank else 5e-5}
