"""One device, eight, eight with sharded weights, and two processes must all compute alike."""

import socket

import jax
import numpy as np
import pytest

from kcode.data.packing import Packer
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError, KcodeError
from kcode.models.arithmetic import device_count, replicate, shard_rows
from kcode.training.devices.mesh import using_devices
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


def check(measured, on_one, devices, share):
    for name, expected in on_one.items():
        actual = measured[name]
        assert actual["losses"] == pytest.approx(expected["losses"], rel=1e-5)
        for ours, theirs in zip(actual["gradients"], expected["gradients"], strict=True):
            toys.assert_close(np.array(ours), np.array(theirs), 1e-5)
        assert actual["outputs"] == expected["outputs"]
        assert (actual["devices"], actual["share"]) == (devices, pytest.approx(share, rel=0.02))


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


def test_running_out_of_memory_names_the_flags_that_help():
    flags = "--accumulation N, --remat.*--precision bfloat16.*--decode-batch-size"
    with pytest.raises(KcodeError, match=flags), using_devices(DeviceSettings()):
        jax.numpy.zeros((2**23, 2**23)).block_until_ready()  # More than an address space holds.


def test_a_device_that_is_not_there_is_refused():
    if jax.default_backend() == "tpu":
        pytest.skip("this machine has a TPU")
    with pytest.raises(InputError, match="requirements-tpu"), using_devices(DeviceSettings("tpu")):
        pass
