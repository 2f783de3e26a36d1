"""KerasHub, on the same JAX as kcode. It cannot import a T5, so the weights are random."""

import itertools
import json
from pathlib import Path

import keras
import keras_hub
import numpy as np
from serving import Job, Round, serve


def train_t5_padded(job: Job) -> Round:
    config = json.loads(Path(job.folder, "config.json").read_text())
    backbone = keras_hub.models.T5Backbone(
        *(config[key] for key in ("vocab_size", "num_layers", "num_heads", "d_model", "d_ff")),
        use_gated_activation=False,
    )
    hidden = backbone(backbone.input)["decoder_sequence_output"] * config["d_model"] ** -0.5
    model = keras.Model(backbone.input, backbone.token_embedding(hidden, reverse=True))
    model.compile(
        keras.optimizers.AdamW(5e-4, weight_decay=1e-3, epsilon=1e-6),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=True,
    )
    batches = itertools.cycle(job.batches)

    def take(_: int) -> tuple[float, None]:
        batch = next(batches)  # All cost the same, so one is a round.
        ids, labels = (
            np.array([row + [0] * (limit - len(row)) for row in rows], np.int32)
            for rows, limit in zip(zip(*batch, strict=True), job.limits, strict=True)
        )
        inputs = {"encoder_token_ids": ids, "encoder_padding_mask": ids > 0}
        inputs |= {"decoder_token_ids": np.roll(labels, 1, 1), "decoder_padding_mask": labels > 0}
        model.train_on_batch(inputs, labels, sample_weight=1.0 * (labels > 0))
        return len(batch), None

    return take


if __name__ == "__main__":
    serve(globals())
