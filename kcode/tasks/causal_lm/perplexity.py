"""Measures a model's perplexity on held-out documents, and reports it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.data.blocks import Blocks, Stream
from kcode.judging.protocols import training_caveats
from kcode.judging.summary import Columns, table
from kcode.models.arithmetic import device_count
from kcode.models.language_model import LanguageModel
from kcode.runs.provenance import Provenance
from kcode.tasks.causal_lm import memory, streams
from kcode.tasks.causal_lm.settings import BlockSettings
from kcode.training.objectives.sft import MeanLoss
from kcode.training.phases import Validate

_LABELS = {"perplexity": "perplexity", "bits_per_byte": "bits per byte", "validation_loss": "loss"}


def perplexity(
    model: LanguageModel, stream: Stream, size: int, rows: int, prefix: Sequence[int]
) -> Validate:
    """Measures the current weights on every token, with `rows` blocks at once on each device."""
    blocks = Blocks(stream, size, rows * device_count(), device_count(), prefix=prefix)
    mean_loss = MeanLoss(model.generator, blocks)

    def measure() -> dict[str, float]:
        loss = mean_loss()
        return {
            "validation_loss": loss,
            "perplexity": math.exp(min(loss, 700)),
            "bits_per_byte": loss * stream.predicted(prefix) / stream.bytes / math.log(2),
        }

    return measure


def held_out_scores(
    model: LanguageModel,
    provenance: Provenance[bytes],
    stream: Stream,
    settings: BlockSettings,
    split: str = "validation",
    limit: int | None = None,
    rows: int | None = None,
) -> tuple[Stream, dict[str, Any]]:
    """What is left of a stream without what the model has learned from, and its scores."""
    stream, scored = memory.held_out(provenance, split, stream, limit)
    size, prefix = streams.block_size(settings, model), model.tokenizer.prefix_ids
    scores = perplexity(model, stream, size, rows or streams.rows_at_once(settings, size), prefix)()
    sizes = {"block_size": size, "tokens": stream.predicted(prefix)}
    return stream, scores | sizes | provenance.notes(scored)


def perplexity_table(columns: Columns, results: Mapping[str, Any], split: str) -> str:
    """One column for each set of scores, which must be of the `tokens` in `results`."""
    size = f"{results['tokens']:,} tokens in blocks of {results['block_size']}"
    heading = [f"{results['data']}, {split}: {size}", *training_caveats(results, "documents")]
    return table(heading, columns, _LABELS)
