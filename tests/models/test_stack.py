import jax
import numpy as np
import pytest

from kcode.data.packing import pack
from kcode.models import decoder, lora
from kcode.models.settings import LoraSettings
from tests import toys


@pytest.fixture
def model():
    """Three blocks with dropout throughout, of which the middle one has an adapter."""
    model = toys.build(toys.CONFIGS["gpt2"] | {"n_layer": 3}, "", 0)
    settings = LoraSettings(lora_rank=2, lora_dropout=0.5, lora_targets=("h.1.mlp.c_fc",))
    lora.add_adapters(model, settings, 0)
    ((_, adapter),) = lora.adapted(model)
    adapter.up.assign(np.ones(adapter.up.shape))
    return model


def logits(model):
    return toys.compiled(model, model.call)(
        pack([model.example([5, 6, 7], [8, 9])], [0], (1, 2, 2), [(0,)])
    )


def test_each_block_keeps_its_own_weights_adapters_and_dropout_masks(model, monkeypatch):
    shared = logits(model)
    monkeypatch.setattr(decoder, "block_calls", lambda blocks, remat: blocks)
    toys.assert_close(shared, logits(model), 1e-6)


@pytest.mark.parametrize("remat", [False, True])
def test_one_block_of_each_kind_is_traced(model, remat, monkeypatch):
    traced, call, model.remat = [], decoder.Block.call, remat
    monkeypatch.setattr(decoder.Block, "call", lambda b, *a: traced.append(b.name) or call(b, *a))
    jax.eval_shape(model.call, toys.alone(model.example([5, 6], [7])))
    assert traced == ["transformer.h.0", "transformer.h.1"]
