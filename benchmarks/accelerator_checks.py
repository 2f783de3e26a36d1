"""Each path that `accelerator.py` times, against the plain one: full float32, nothing fused."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

from kcode.data.batch import Batch  # Before Keras, whose backend kcode picks.

# isort: split
import jax
import numpy as np

from kcode.data.packing import pack
from kcode.models import blockwise, hugging_face, lora
from kcode.models.fused import fused_kernel
from kcode.models.generator import Generator
from kcode.models.masks import AttentionMask
from kcode.models.settings import LoraSettings
from kcode.training.objectives.sft import Supervised

# Relative errors. TF32, in which a recent GPU multiplies float32, keeps 10 bits, and bfloat16 7.
_BOUNDS = {"float32": 5e-3, "bfloat16": 4e-2}
_PAIRS = 6


def report(config: Mapping[str, Any], length: int) -> bool:
    """Prints each error, and returns whether all are within their bounds."""
    model, holds = hugging_face.build(config, "", seed=0), True
    print("| Path | Relative error | Bound | |\n|---|---|---|---|")
    for name, precision, got, wanted in _comparisons(model, _batch(model, length)):
        error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
        holds &= (is_right := bool(error < _BOUNDS[precision]))
        cells = f"{name}, {precision}", f"{error:.1e}", _BOUNDS[precision]
        print("|", *(f"{cell} |" for cell in cells), "ok |" if is_right else "WRONG |", flush=True)
    print()
    return holds


def _comparisons(model: Generator, batch: Batch) -> Iterator[tuple[str, str, Any, Any]]:
    with jax.default_matmul_precision("highest"):
        gradients, logits = _gradients(model, batch), _logits(model, batch)
    for precision in _BOUNDS:
        model.set_precision(precision)
        with _unfused():
            yield "Gradients", precision, _gradients(model, batch), gradients
        yield "Logits through the KV cache", precision, _decoded(model, batch), logits
    tokens = jax.tree.map(lambda *parts: np.concatenate(parts, 1), batch.context, batch.target)
    shape = len(tokens.ids), 1, tokens.ids.shape[1], model.blocks[0].attention.head_dim
    kernel = fused_kernel("bfloat16", shape, AttentionMask.packed(tokens, tokens, True), None)
    if kernel:
        yield f"Gradients with {kernel} attention", "bfloat16", _gradients(model, batch), gradients
    with mock.patch.multiple(blockwise, MOST_SCORES=1, LEAST_BLOCK=shape[2] // 8 * 2):
        if kernel == "cudnn":
            yield "The same in blocks", "bfloat16", _gradients(model, batch), gradients
        with _unfused():
            yield "Gradients by blocks of queries", "bfloat16", _gradients(model, batch), gradients
    model.remat = True
    yield "Gradients with --remat", "bfloat16", _gradients(model, batch), gradients
    for storage in "bfloat16", "int8", "nf4":
        small = hugging_face.build(model.config, "", 0, storage)
        plain = hugging_face.build(model.config, "", None)
        restored = {name: np.array(make()) for name, make in lora.merged_weights(small).items()}
        hugging_face.load_weights(plain, restored, "")
        for one in small, plain:
            lora.add_adapters(one, LoraSettings(lora_rank=16), seed=0)
        with jax.default_matmul_precision("highest"):
            gradients = _gradients(plain, batch)
        small.set_precision("bfloat16")
        yield f"Adapters' gradients on {storage}", "bfloat16", _gradients(small, batch), gradients


def _unfused() -> contextlib.AbstractContextManager[Any]:
    return mock.patch.dict(os.environ, KCODE_FUSED_ATTENTION="0")


def _batch(model: Generator, length: int) -> Batch:
    """Two rows of three examples and some padding, and a row of padding alone."""
    random = np.random.RandomState(0)
    sizes = random.randint(2, length // 3, (_PAIRS, 2))
    pairs = [[random.randint(1, model.vocab_size, n).tolist() for n in pair] for pair in sizes]
    return pack(
        [model.example(*pair) for pair in pairs], np.arange(_PAIRS) % 2, (3, length, length)
    )


def _gradients(model: Generator, batch: Batch) -> np.ndarray:
    groups = model.trainable_variables, model.non_trainable_variables
    weights = [[variable.value for variable in group] for group in groups]
    _, gradients = jax.jit(Supervised(model).loss_and_gradients)(*weights, batch)
    return np.concatenate([np.ravel(gradient) for gradient in gradients])


def _first_two(batch: Batch, values: np.ndarray) -> np.ndarray:
    """`[2, examples, ...]`: what `values` has at the first two places of each target."""
    return np.stack([values[batch.target.segments == i + 1][:2] for i in range(_PAIRS)], axis=1)


def _logits(model: Generator, batch: Batch) -> np.ndarray:
    def whole(weights: list[jax.Array], batch: Batch) -> jax.Array:
        with model.using(weights):
            return model.call(batch)

    return _first_two(batch, np.array(jax.jit(whole)([v.value for v in model.variables], batch)))


def _decoded(model: Generator, batch: Batch) -> np.ndarray:
    def stepped(weights: list[jax.Array], batch: Batch, ids: jax.Array) -> jax.Array:
        with model.using(weights):
            state = model.empty_state(_PAIRS, *batch.labels.shape[1:] * 2)
            state = model.prefill(state, batch.context)
            _, hidden = jax.lax.scan(lambda state, ids: model.step(state, ids)[::-1], state, ids)
            return model.logits(hidden)

    ids = _first_two(batch, batch.target.ids)
    return np.array(jax.jit(stepped)([v.value for v in model.variables], batch, ids))
