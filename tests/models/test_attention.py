"""Every other path of attention against the plain one, which is held to transformers'."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from kcode.data.packing import pack, pack_sharing
from kcode.models import attention, blockwise, fused
from kcode.models.arithmetic import shard_rows
from kcode.models.hugging_face import build
from kcode.models.masks import AttentionMask, Places
from kcode.training.devices.mesh import using_devices
from kcode.training.objectives.sft import Supervised
from kcode.training.settings import DeviceSettings
from tests import toys
from tests.processes import calling, simulated
from tests.toys import assert_close

PAIRS = toys.random_pairs(4, longest=24)


def packed(model, keys=None, rows=3):
    return pack([model.example(*pair) for pair in PAIRS], [0, 1, 0, 1], (rows, 40, 46), keys)


def stepped(model):
    step = Supervised(model).loss_and_gradients
    return jax.jit(lambda weights, batch: step(weights, [], jax.tree.map(shard_rows, batch)))


def gradient(model, batch):
    _, parts = stepped(model)([variable.value for variable in model.variables], batch)
    return np.concatenate([np.ravel(part) for part in parts])


def in_small_blocks(monkeypatch):
    monkeypatch.setattr(blockwise, "MOST_SCORES", 1)
    monkeypatch.setattr(blockwise, "LEAST_BLOCK", 16)


@pytest.mark.parametrize("name", ["small-flan", "gemma2", "small"])
def test_blocks_of_queries_compute_the_same(name, monkeypatch):
    """Across to an encoder, with dropout, a window and a cap, and after a shared context."""
    model = toys.toy_generator(name)
    batch = packed(model, [(key,) for key in range(len(PAIRS))])
    if name == "small":
        examples = [model.example(PAIRS[1][0], target) for _, target in PAIRS]
        batch = pack_sharing(examples, [0] * 4, (1, 24, 72))
    whole = gradient(model, batch)
    in_small_blocks(monkeypatch)
    assert_close(gradient(model, batch), whole)


def test_twice_the_length_takes_at_most_twice_the_memory():
    model = toys.toy_generator("small")
    weights, scratch = [variable.value for variable in model.variables], []
    for length in 2**13, 2**14:
        batch = pack([model.example([5], [6])], [0], (1, 0, length))
        compiled = stepped(model).lower(weights, batch).compile()
        scratch.append(compiled.memory_analysis().temp_size_in_bytes)
    assert scratch[1] < min(2 * scratch[0], 2 * 4 * 2**28)  # The two heads' scores, once.


@pytest.mark.parametrize(
    ("name", "kernel", "blocks"),
    [("small-flan", "xla", False), ("starcoder2", "xla", True), ("gemma2", "interpreted", False)],
)
def test_a_fused_kernels_stand_in_computes_the_same(name, kernel, blocks, monkeypatch):
    """T5 takes one only across to the encoder."""
    model, calls = toys.toy_generator(name), []
    whole = gradient(model, packed(model))

    def chosen(dtype, shape, mask, cap):
        calls.append(mask.bias is None)
        return kernel if mask.bias is None else None

    monkeypatch.setattr(attention, "fused_kernel", chosen)
    if blocks:
        in_small_blocks(monkeypatch)
    assert_close(gradient(model, packed(model)), whole)
    assert any(calls)


def fused_on_every_device():
    with using_devices(DeviceSettings(shard_weights=True, tensor_parallel=2)):
        model = build(toys.CONFIGS["llama"] | {"num_hidden_layers": 1}, "llama", 0)
        found = [gradient(model, batch := packed(model, rows=4)).tolist()]
        for kernel in "xla", "interpreted":
            attention.fused_kernel = lambda *_, kernel=kernel: kernel
            found.append(gradient(model, batch).tolist())
        return found


@pytest.mark.slow
def test_each_device_runs_a_fused_kernel_on_its_own_rows_and_heads():
    plain, *others = calling(fused_on_every_device, env=simulated(4)).result()
    assert_close(others, [plain, plain])


@pytest.mark.slow
def test_splash_attention_lowers_for_a_tpu(monkeypatch):
    model = build(toys.CONFIGS["gemma2"] | {"head_dim": 64, "sliding_window": 300}, "", None)
    model.set_precision("bfloat16")
    batch = pack([model.example([5, 6], [7])], [0], (2, 200, 400))
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    weights = [variable.value for variable in model.variables]
    text = jax.export.export(stepped(model), platforms=["tpu"])(weights, batch).mlir_module()
    assert text.count("tpu_custom_call") == 6  # For each window: forwards, and two gradients.


@pytest.mark.parametrize(
    ("change", "kernel"),
    [
        ({}, "cudnn"),
        ({"devices": 2}, "cudnn"),
        ({"devices": 4}, None),
        ({"dtype": "float32"}, None),
        ({"capability": "7.5"}, None),
        ({"platform": "rocm 6"}, None),
        ({"queries": 1}, None),
        ({"head_dim": 256}, None),
        ({"cap": 50.0}, None),
        ({"switch": "0"}, None),
        ({"backend": "tpu", "cap": 50.0}, "splash"),
        ({"backend": "tpu", "queries": 256}, None),
        ({"backend": "tpu", "causal": False}, None),
        ({"backend": "tpu", "parents": 0}, None),
        ({"backend": "cpu"}, None),
    ],
)
def test_a_kernel_is_asked_only_for_what_it_takes(change, kernel, monkeypatch):
    usual = {"dtype": "bfloat16", "capability": "9.0", "platform": "cuda 12", "switch": ""}
    usual |= {"queries": 512, "head_dim": 64, "devices": 1, "backend": "gpu"}
    case = SimpleNamespace(**usual | {"cap": None, "causal": True, "parents": None} | change)
    client = SimpleNamespace(platform_version=case.platform)
    device = SimpleNamespace(compute_capability=case.capability, client=client)
    monkeypatch.setattr(jax, "default_backend", lambda: case.backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(fused, "device_count", lambda: case.devices)
    monkeypatch.setenv("KCODE_FUSED_ATTENTION", case.switch)
    places = Places(np.zeros((2, 512)), parents=case.parents)
    mask, shape = AttentionMask(places, places, case.causal), (2, 4, case.queries, case.head_dim)
    assert fused.fused_kernel(case.dtype, shape, mask, case.cap) == kernel
