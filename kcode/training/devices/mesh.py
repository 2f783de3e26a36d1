"""Takes the devices of one host or several, and distributes models over them."""

import contextlib
import copy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import jax
import keras
import numpy as np

from kcode.config.settings import refuse_idle
from kcode.console import console
from kcode.errors import InputError, KcodeError
from kcode.machine.allocator import keep_freed_memory
from kcode.models.arithmetic import device_count, devices_per_replica
from kcode.runs.consensus import Consensus
from kcode.runs.folder import read_config
from kcode.training.devices.compile_cache import keep_compiled
from kcode.training.devices.layouts import Sharded
from kcode.training.settings import DeviceSettings

Tree = TypeVar("Tree")

HEARTBEAT_SECONDS = 60  # A silent host is given up after this long.
_SHARING_SECONDS = 10  # How long a network file system may take to show another host's write.
_INSTALL = {"gpu": "`pip install '.[cuda]'`", "tpu": "`pip install -r requirements-tpu.txt`"}
_MEMORY_SIGNS = ("resource_exhausted", "out of memory")
_PEER_SIGNS = ("gloo", "nccl", "coordination", "connection", "heartbeat", "socket closed")


@contextlib.contextmanager
def using_devices(settings: DeviceSettings, cache_dir: Path | None = None) -> Iterator[None]:
    """Joins the other hosts, and distributes the models built in the block over every device."""
    require_jax()
    _start(settings)
    distribution = _distribution(settings)
    console.quiet = jax.process_index() > 0  # One host speaks for all.
    keep_compiled(cache_dir)
    try:
        with distribution.scope() if distribution else contextlib.nullcontext():
            yield
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        text = str(error).lower()
        if isinstance(error, KcodeError):
            raise
        if isinstance(error, MemoryError) or any(sign in text for sign in _MEMORY_SIGNS):
            raise KcodeError(
                "Out of memory. In training, these help and leave the result as it is: "
                "--accumulation N, --remat, and --shard-weights on several devices. So do "
                "--precision bfloat16, --lora-rank 16 and a lower --max-target-tokens, in a new "
                "--output-dir. In decoding, lower --decode-batch-size or --max-new-tokens."
            ) from error
        if jax.process_count() > 1 and any(sign in text for sign in _PEER_SIGNS):
            raise KcodeError(
                "Lost contact with another process of this run. Run the same command again on "
                f"every host to resume. ({str(error).splitlines()[0][-160:]})"
            ) from error
        raise


def _distribution(settings: DeviceSettings) -> keras.distribution.DataParallel | Sharded | None:
    """The one that the caller has set, or else the one that the flags describe."""
    if (own := keras.distribution.distribution()) is not None:
        asked = ["shard_weights"] * settings.shard_weights
        asked += ["tensor_parallel"] * (settings.tensor_parallel > 1)
        refuse_idle(asked, asked, "beside the Keras distribution that is set", "unset that")
        own = copy.copy(own)
        own.auto_shard_dataset = False  # `local_rows` gives each process its share.
        return own
    local, parts = jax.local_device_count(), settings.tensor_parallel
    if jax.process_count() > 1 and local % parts and parts % local:
        raise InputError(
            f"--tensor-parallel={parts} would split hosts of {local} devices unevenly. Give a "
            "divisor or a multiple of that."
        )
    sharded = Sharded(jax.devices(), settings.tensor_parallel, settings.shard_weights)
    # On one device Keras leaves assigned values off the mesh, and so compiles every step again
    # once they have been on it.
    return sharded if jax.device_count() > 1 else None


def require_jax() -> None:
    if keras.backend.backend() != "jax":
        raise InputError(
            f"Keras runs on {keras.backend.backend()} here, and kcode needs JAX. Set "
            "KERAS_BACKEND=jax, or import kcode before Keras."
        )


def has_bfloat16() -> bool:
    """False for an NVIDIA GPU from before Ampere, such as a T4, which would only emulate it."""
    device = jax.local_devices()[0]
    return "cuda" not in device.client.platform_version or float(device.compute_capability) >= 8


def on_first_host(folder: str | None) -> str | None:
    """Only the first host writes results, so the others get no folder."""
    return folder if jax.process_index() == 0 else None


def describe() -> str:
    """The hardware in words, such as "8 × TPU v4 on 2 hosts"."""
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{device_count() * devices_per_replica()} × {jax.devices()[0].device_kind}{hosts}"


def require_shared(folder: str) -> None:
    """Refuses a started run folder that is not one and the same on every host."""
    hosts = Consensus()
    written = hosts.first(lambda: read_config(folder))

    def is_seen() -> bool:
        deadline = time.monotonic() + _SHARING_SECONDS
        while read_config(folder) != written and time.monotonic() < deadline:
            time.sleep(0.5)
        return read_config(folder) == written

    if not all(seen := hosts.each(is_seen)):
        raise InputError(
            f"Process {seen.index(False)} does not see what process 0 wrote in {folder}. Give "
            "every host the same --output-dir, on shared storage or gs://."
        )


def local_rows(batch: Tree) -> Tree:
    """This process's share of the rows of a batch, which is what Keras expects from it."""
    count = min(jax.process_count(), device_count())  # A replica may span several processes.
    index = jax.process_index() * count // jax.process_count()
    return jax.tree.map(lambda x: np.split(x, count)[index], batch)


def _start(settings: DeviceSettings) -> None:
    wanted = "gpu" if settings.device == "cuda" else settings.device
    if wanted == "cpu":
        jax.config.update("jax_platforms", "cpu")
    # A step then runs on the calling thread, whose arena `keep_freed_memory` always helps.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if (settings.coordinator or settings.multi_host) and not jax.distributed.is_initialized():
        # That service would take SIGTERM for itself.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                settings.coordinator,
                settings.num_processes,
                settings.process_id,
                # Detection asks the cloud's metadata service, which is right only on request.
                cluster_detection_method="deactivate" if settings.coordinator else None,
                coordinator_bind_address=_bind_address(settings.coordinator),
                heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"Could not join the other hosts ({error}). Start the command on each, with "
                "--coordinator, --num-processes and --process-id."
            ) from error
    if wanted and jax.default_backend() != wanted:
        remedy = _INSTALL.get(wanted, "a new Python process")
        raise InputError(
            f"--device={settings.device}, but JAX runs on {jax.default_backend()} here. "
            f"Use {remedy}, or drop --device."
        )
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError(f"This is one of {jax.process_count()} hosts; add --multi-host on each.")
    if jax.default_backend() == "cpu":
        keep_freed_memory()


def _bind_address(coordinator: str | None) -> str | None:
    """Left alone, JAX listens on every interface, even for a coordinator on loopback."""
    local = coordinator and coordinator.startswith(("127.", "localhost:"))
    return coordinator if local else None
