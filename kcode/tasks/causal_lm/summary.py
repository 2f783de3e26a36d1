"""Perplexities as a person reads them."""

from collections.abc import Mapping
from typing import Any

from kcode.judging.protocols import training_caveats
from kcode.judging.summary import row

_LABELS = {"perplexity": "perplexity", "bits_per_byte": "bits per byte", "validation_loss": "loss"}


def perplexity_table(
    columns: Mapping[str, Mapping[str, float]], results: Mapping[str, Any], split: str
) -> str:
    """One column for each set of scores, which must be of the `tokens` in `results`."""
    size = f"{results['tokens']:,} tokens in blocks of {results['block_size']}"
    lines = [f"{results['data']}, {split}: {size}", *training_caveats(results, "documents")]
    lines += [row("", list(columns))] if len(columns) > 1 else []
    for key, label in _LABELS.items():
        lines.append(row(label, [f"{scores[key]:.4f}" for scores in columns.values()]))
    return "\n".join(lines)
