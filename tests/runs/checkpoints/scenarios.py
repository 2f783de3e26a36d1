"""Sample checkpoints, and what the tests do with them in an interpreter of their own."""

import itertools
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np

from kcode.config.settings import Settings, setting
from kcode.errors import KcodeError
from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.consensus import Consensus
from kcode.runs.folder import RunFolder
from tests.training.kill_points import killed_at_each_change


class Toy(Settings):
    rate: float = setting(0.1, "Changes what is learned.")


def sample(step, rows=64):
    """The arrays of one step, in NumPy."""
    random = np.random.default_rng(step)
    return {
        "model/kernel": random.normal(size=(rows, 64)).astype(np.float32),
        "model/half": random.normal(size=(8, 16)).astype(jax.numpy.bfloat16),
        "optimizer/count": np.array(step, np.int32),
        "seed": random.integers(2**32, size=2, dtype=np.uint32),
    }


def like(arrays, sharding=lambda array: None):
    return {
        name: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding(array))
        for name, array in arrays.items()
    }


def bits(arrays):
    return {name: (a.dtype, a.shape, np.asarray(a).tobytes()) for name, a in arrays.items()}


def save(checkpoints, step, rows=64, **options):
    checkpoints.save(step, jax.device_put(sample(step, rows)), {"step": step}, **options)


def whole_steps(path, rows=64):
    """The committed steps, each of which is checked against `sample`."""
    with Checkpoints(path, keep_last=1) as checkpoints:
        for step in (steps := checkpoints.steps()):
            expected = sample(step, rows)
            assert bits(checkpoints.restore(step, like(expected))) == bits(expected)
    return steps


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def refusal(action):
    try:
        action()
    except KcodeError as error:
        return f"{type(error).__name__}: {error}"


def kill_saves(path):
    def save_third(copy):
        with Checkpoints(copy, keep_last=2) as checkpoints:
            save(checkpoints, 3)

    return killed_at_each_change(path, save_third)


def save_for_ever(path, rows):
    with Checkpoints(path, keep_last=2) as checkpoints:
        for step in itertools.count(max(checkpoints.steps(), default=0) + 1):
            save(checkpoints, step, int(rows))
            print(step, flush=True)


def fill_a_disk(mount):
    """Needs a mount namespace of its own."""

    def save_second(rows):
        with Checkpoints(path, keep_last=1) as checkpoints:
            save(checkpoints, 2, rows)

    def enter():
        with RunFolder(mount):
            pass

    def remount(mode):
        subprocess.run(["mount", "-o", f"remount,bind,{mode}", mount], check=True)

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", mount], check=True)
    train(mount, until=1)
    path = f"{mount}/checkpoints"
    seen = {"full": refusal(lambda: save_second(rows=8192)), "left": os.listdir(path)}
    remount("ro")
    seen |= {"read_only": refusal(lambda: save_second(rows=64)), "entering": refusal(enter)}
    seen["whole"] = whole_steps(path)
    remount("rw")
    return seen | {"resumed_from": train(mount, until=2)}


def train(path, until):
    """Uses a run folder as a training loop does. Gives the step that it resumed from."""
    with RunFolder(path) as run, Checkpoints(run.checkpoints_path, keep_last=2) as checkpoints:
        run.start("toy", Toy(), {"data": "abc"})
        latest = checkpoints.latest(lambda progress: like(sample(0)))
        resumed = latest.step if latest else 0
        assert latest is None or bits(latest.arrays) == bits(sample(resumed))
        metrics = run.metrics(resumed)
        for step in range(resumed + 1, int(until) + 1):
            metrics.write({"step": step, "phase": "train", "loss": 1 / step})
            metrics.flush()
            save(checkpoints, step)
        with run.replacing("model") as model:
            (model / "config.json").write_text(str(until))
            (model / f"weights-{until}").write_text("weights")
        run.write_json("results.json", {"steps": until})
    return resumed


def train_damage_and_resume(path):
    first = train(path, until=3)
    (RunFolder(path).checkpoints_path / "3" / "manifest.ocdbt").write_bytes(b"torn")
    second = train(path, until=4)
    with RunFolder(path):
        rival = refusal(RunFolder(path).__enter__)
    return {"resumed_from": [first, second], "rival": rival}


def _over_all_devices(array):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("shard",))
    spec = jax.P("shard") if array.ndim == 2 else jax.P()
    return jax.NamedSharding(mesh, spec)


def _sharded(arrays):
    return {
        name: jax.make_array_from_callback(a.shape, _over_all_devices(a), a.__getitem__)
        for name, a in arrays.items()
    }


def _resume_sharded(checkpoints):
    latest = checkpoints.latest(lambda progress: like(sample(0), _over_all_devices))
    for name, expected in sample(latest.step).items():
        for shard in latest.arrays[name].addressable_shards:
            assert np.asarray(shard.data).tobytes() == expected[shard.index].tobytes()
    shards = latest.arrays["model/kernel"].addressable_shards
    return {"step": latest.step, "rows": [shard.data.shape[0] for shard in shards]}


def resume_and_save_sharded(path):
    with Checkpoints(path, keep_last=2) as checkpoints:
        seen = _resume_sharded(checkpoints)
        checkpoints.save(2, _sharded(sample(2)), {})
    return seen


def _join(port, process, **options):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
        **options,
    )


def one_of_two(path, port, process):
    """Everything that needs two processes, in one start of the pair."""
    process = int(process)
    _join(port, process)
    consensus, seen = Consensus(), {}
    seen["each"] = consensus.each(lambda: process * 10)
    seen["first"] = consensus.first(lambda: f"from {process}")
    seen["shared"] = consensus.shared(lambda own: [f"{x}{process}" for x in own], "abcdef", 2)
    seen["too_few"] = consensus.shared(lambda own: [own[0] * process], [7])
    rate = [1, np.inf][process]
    seen["bad_input"] = refusal(lambda: consensus.each(lambda: Toy(rate).flat()))
    with suppress(TypeError):
        seen["not_json"] = refusal(lambda: consensus.first(object))
    with Checkpoints(path, keep_last=3) as checkpoints:

        def save_and_wait(step, arrays):
            checkpoints.save(step, _sharded(arrays), {})
            checkpoints.wait()

        seen["resumed"] = _resume_sharded(checkpoints)
        save_and_wait(2, sample(2))
        diverged = sample(3)
        diverged["model/kernel"][-1, -1] = np.nan  # In the second process's share.
        seen["non_finite"] = refusal(lambda: save_and_wait(3, diverged))
        with file_size_limit([2**30, 2**16][process]):
            seen["full"] = refusal(lambda: save_and_wait(3, sample(3, rows=4096)))
        save_and_wait(3, sample(3))
        consensus.first(lambda: flip_a_weight(Path(path, "3", "ocdbt.process_1"), 3))
        seen["after_damage"] = _resume_sharded(checkpoints)
    return seen


def outlive_the_other(port, process):
    _join(port, int(process), heartbeat_timeout_seconds=5)
    consensus = Consensus()
    consensus.each(lambda: None)
    if int(process) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    message = refusal(lambda: consensus.each(lambda: None))
    sys.exit(message or 0)


def flip_a_weight(folder, step):
    """Flips one bit of the kernel's last row, in whichever file holds it."""
    row = sample(step)["model/kernel"][-1].tobytes()
    (file,) = (path for path in folder.rglob("*") if path.is_file() and row in path.read_bytes())
    file.write_bytes(file.read_bytes().replace(row, bytes([row[0] ^ 1]) + row[1:]))
