"""One device, eight in any layout, and two processes must all compute alike."""

import socket

import jax
import keras
import numpy as np
import pytest

from kcode.data.packing import Packer
from kcode.data.tokenizer import Tokenizer
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError, KcodeError
from kcode.models.arithmetic import device_count, replicate, shard_rows
from kcode.models.hugging_face import build
from kcode.models.language_model import LanguageModel
from kcode.training.devices.mesh import describe, using_devices
from kcode.training.settings import DeviceSettings, OptimizerSettings, TrainingSettings
from kcode.training.sft import loss_validation, supervised_phase
from tests import toys
from tests.processes import calling, simulated


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def measure(mode, coordinator=None, process=None):
    """Eleven examples divide over no number of devices."""
    hosts = (
        {"coordinator": coordinator, "num_processes": 2, "process_id": int(process)}
        if process
        else {}
    )
    with using_devices(DeviceSettings(shard_weights=mode == "sharded", **hosts)):
        return {name: measure_model(toys.toy_model(name)) for name in ("small-flan", "small")}


def measure_model(model):
    generator, pairs = model.generator, toys.random_pairs(11)
    examples = [generator.example(*pair) for pair in pairs]
    loss = loss_validation(generator, examples, TrainingSettings())
    phase = supervised_phase(generator, examples, loss, TrainingSettings(), OptimizerSettings(), 0)
    objective = phase.compiled()

    @jax.jit
    def compute(weights, batch):
        result = objective.loss_and_gradients(weights, [], jax.tree.map(shard_rows, batch))
        return jax.tree.map(replicate, result)

    batch = Packer(examples, 16, device_count(), seed=0).batch(0)
    loss, gradients = compute([variable.value for variable in generator.variables], batch)
    state = [v.value for v in [*generator.variables, *objective.optimizer.variables]]
    decoding = DecodingSettings(
        max_new_tokens=6, temperature=0.8, num_samples=2, decode_batch_size=8
    )
    outputs = Engine(model, decoding).generate([Request(prompt) for prompt, _ in pairs])
    return {
        "losses": [float(loss), phase.validate()["validation_loss"]],
        "gradients": [gradient.tolist() for gradient in gradients],
        "outputs": [list(output.ids) for samples in outputs for output in samples],
        "share": sum(x.addressable_data(0).nbytes for x in state) / sum(x.nbytes for x in state),
        "devices": len(state[0].devices()),
    }


@pytest.fixture(scope="module")
def on_one():
    return measure("replicated")


def measure_both():
    return {mode: measure(mode) for mode in ("replicated", "sharded")}


def check(measured, on_one, devices, share, within=0.02):
    for name, expected in on_one.items():
        actual = measured[name]
        assert actual["losses"] == pytest.approx(expected["losses"], rel=1e-5)
        for ours, theirs in zip(actual["gradients"], expected["gradients"], strict=True):
            toys.assert_close(np.array(ours), np.array(theirs), 1e-5)
        assert actual["outputs"] == expected["outputs"]
        assert (actual["devices"], actual["share"]) == (devices, pytest.approx(share, rel=within))


@pytest.mark.slow
def test_eight_devices(on_one):
    measured = calling(measure_both, env=simulated(8)).result()
    check(measured["replicated"], on_one, 8, 1)
    check(measured["sharded"], on_one, 8, 1 / 8)


@pytest.mark.slow
def test_two_processes(on_one):
    address = free_address()
    for process in [calling(measure, "sharded", address, index) for index in "01"]:
        check(process.result(), on_one, 2, 1 / 2)


def divisible_models():
    """Four heads, and every kind of weight that is split."""
    changes = {"small": {"num_attention_heads": 4, "num_key_value_heads": 4, "mlp_bias": True}}
    changes["small-flan"] = {"num_heads": 4}
    tokenizer = Tokenizer.train(["def add(a, b): return a + b"], toys.VOCAB)
    for name, change in changes.items():
        yield name, LanguageModel(build(toys.SMALL[name] | change, name, 0), tokenizer, (2,))


def measure_divisible(**flags):
    with using_devices(DeviceSettings(**flags)):
        return {name: measure_model(model) for name, model in divisible_models()}


def measure_meshes():
    found = {"two axes": measure_divisible(shard_weights=True, tensor_parallel=4)}
    mesh = keras.distribution.DeviceMesh((2, 2), ("data", "heads"), jax.devices()[:4])
    layouts = keras.distribution.LayoutMap(mesh)
    layouts[r".*q_proj\.weight"] = ("heads", None)
    with keras.distribution.ModelParallel(layout_map=layouts).scope():
        with using_devices(DeviceSettings()):
            model = dict(divisible_models())["small"]
            split = [v.name for v in model.generator.variables if not v.value.is_fully_replicated]
            found["own"] = measure_model(model) | {"split": split, "words": describe()}
        with pytest.raises(InputError, match="--shard-weights does nothing beside the Keras"):
            measure_divisible(shard_weights=True)
    with pytest.raises(InputError, match="over 8 devices does not divide the model's 4 key"):
        measure_divisible(tensor_parallel=8)
    return found


@pytest.mark.slow
def test_a_mesh_of_two_axes_and_one_that_the_caller_has_set():
    process, expected = calling(measure_meshes, env=simulated(8)), measure_divisible()
    measured = process.result()
    check(measured["two axes"], expected, 8, 1 / 8, within=0.1)  # Norms are split two ways only.
    own = measured["own"]
    assert (own["split"], own["words"]) == (["model.layers.0.self_attn.q_proj.weight"], "4 × cpu")
    # That matrix and its moments are halved. It has 32 × 32 of the 17,376 weights.
    check({"small": own}, {"small": expected["small"]}, 4, 1 - 512 / 17_376, within=0.001)


def test_a_mesh_that_the_devices_do_not_fill_is_refused():
    with pytest.raises(InputError, match="--tensor-parallel=3 does not divide the number of"):
        measure_divisible(tensor_parallel=3)


def test_running_out_of_memory_names_the_flags_that_help():
    flags = "--accumulation N, --remat.*--precision bfloat16.*--decode-batch-size"
    with pytest.raises(KcodeError, match=flags), using_devices(DeviceSettings()):
        jax.numpy.zeros((2**23, 2**23)).block_until_ready()  # More than an address space holds.


def test_a_device_that_is_not_there_is_refused():
    if jax.default_backend() == "tpu":
        pytest.skip("this machine has a TPU")
    with pytest.raises(InputError, match="requirements-tpu"), using_devices(DeviceSettings("tpu")):
        pass
