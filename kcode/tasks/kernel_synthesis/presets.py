"""The presets."""

from typing import Any

_ADAMW = {"weight_decay": 0.01, "max_grad_norm": 1.0}
_CAUSAL = _ADAMW | {
    "filler": "causal",
    "pack": True,
    "long_kernels": "slice",
    "slices": 0.6,
    "open_holes": 0.4,
    "statement_holes": 0.75,
    "dropout": 0.0,
    "heads": 4,
    "adam_beta2": 0.98,
    "warmup_fraction": 0.05,
    "optimizer": "muon",
    "weight_decay": 0.1,
    "learning_rate": 5e-3,
}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": _CAUSAL
    | {"layers": 2, "hidden_size": 64, "intermediate_size": 128, "sequence_length": 96}
    | {
        "names": "ordered",
        "batch_size": 8,
        "max_steps": 600,
        "eval_steps": 300,
        "learning_rate": 1e-2,
    },
    "quick": _CAUSAL
    | {"layers": 3, "hidden_size": 96, "intermediate_size": 192, "sequence_length": 256}
    | {"names": "ordered", "batch_size": 8, "max_steps": 1000, "eval_steps": 500},
    "original": _ADAMW
    | {"filler": "bert", "batch_size": 32, "max_steps": 10_000_000, "eval_steps": 200_000}
    | {"learning_rate": 4.5e-5, "warmup_steps": 20_000, "guard": False},
}

_EDITS = {"hole_fraction": 0.25, "statement_holes": 0.5, "insertions": 0.35}
_EDITS |= {"temperature": 1.1, "max_new_tokens": 64}
# BenchPress's own. A stored search that does not record these had them.
PLAIN_SEARCH: dict[str, Any] = {"guard": False, "recombinations": 0.0, "must_write": False}

# What `search` and `explore` take from the preset of their model's run.
SEARCH_DEFAULTS: dict[str, dict[str, Any]] = {
    "tiny": _EDITS | {"beam_width": 4, "workload": 8, "depth": 3},
    "quick": _EDITS | {"beam_width": 4, "workload": 8, "depth": 23},
    "original": {"hole_fraction": 0.5, "beam_width": 32, "workload": 2048, "depth": 50}
    | {"start": "prompt"}
    | PLAIN_SEARCH,
}
