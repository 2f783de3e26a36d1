"""Times generated OpenCL kernels on a device, in the sandbox.

`docs/sandbox.md` lists what is promised. `worker/opencl.py` is the other side.
"""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import Self

from kcode.errors import InputError
from kcode.execution.confinement import Confinement
from kcode.execution.opencl import toolchain
from kcode.execution.pool import Job, Message, Pool, WorkerLost
from kcode.execution.settings import SandboxSettings, TimingSettings
from kcode.execution.workers import require, start_pool

logger = logging.getLogger(__name__)

_BUILD_SECONDS = 60
_LARGE_GRID = 65_535  # From this many work items on, PoCL needs another binary.
_TRIAL = "kernel void A(global int* a) { a[get_global_id(0)] = -1; }"
# The variables that say which drivers and devices there are. No other reaches a kernel's process.
_VARIABLES = (
    *("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "POCL_DEVICES", "POCL_MAX_PTHREAD_COUNT"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "RUSTICL_ENABLE"),
)


@dataclasses.dataclass(frozen=True)
class Device:
    """`kind` is CPU, GPU or other. `twin` counts the devices of the same name before this one."""

    name: str
    kind: str
    twin: int = 0

    def __str__(self) -> str:
        return f"{self.name}{f' #{self.twin + 1}' if self.twin else ''} [{self.kind}]"


@dataclasses.dataclass(frozen=True)
class Timing:
    """The means of `runs` runs. `bytes` counts both directions."""

    bytes: int
    transfer_ns: float
    kernel_ns: float
    runs: int


@dataclasses.dataclass(frozen=True)
class Rejection:
    """Why a kernel has no timing. `docs/sandbox.md` lists the reasons."""

    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def list_devices() -> list[Device]:
    """Every OpenCL device. The process that asks runs no kernel, and is not confined."""
    pool, _ = _start(SandboxSettings(timeout=_BUILD_SECONDS, workers=1), gpu=True, unconfined=True)
    with contextlib.closing(pool):
        reply = _ask(pool, {})
    if isinstance(reply, Rejection):
        raise InputError(f"An OpenCL driver did not start ({reply}); check it with `clinfo`.")
    return [Device(**device) for device in reply["devices"]]


class Timer:
    """A context manager. Entering it runs a trial kernel, so do that before any long work."""

    confinement: Confinement
    """What holds for a running kernel. Set on entering."""

    def __init__(self, device: Device, settings: TimingSettings) -> None:
        self.device, self.settings = device, settings
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if not (failure := self._open(unconfined=False)):
            return self
        if failure.reason == "timeout":
            raise InputError(
                f"A trial kernel did not end on {self.device} ({failure.detail}); "
                "raise --kernel-timeout."
            )
        if not self.settings.allow_unconfined:
            raise InputError(
                f"{self.device} runs no kernel in the sandbox ({failure}). If its driver works "
                "outside, and kernels can harm nothing you value, pass --allow-unconfined."
            )
        logger.warning("%s runs no kernel in the sandbox (%s).", self.device, failure)
        if failure := self._open(unconfined=True):
            raise InputError(f"{self.device} runs no kernel ({failure}); check it with `clinfo`.")
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def time(
        self, source: str, local_size: int, global_sizes: Sequence[int], seed: int = 0
    ) -> list[Timing | Rejection]:
        """The source's last kernel at each size, up to and with the first that is rejected."""
        if any(size < 1 or size % local_size for size in global_sizes):
            raise ValueError(f"The sizes {global_sizes} must be multiples of {local_size}.")
        launch = {"device": dataclasses.asdict(self.device), "local_size": local_size}

        @functools.cache
        def build(small_grid: bool) -> Message | Rejection:
            return _ask(self._builder, launch | {"source": source, "small_grid": small_grid})

        # Repeats stop once a third of the time is gone, which leaves room for the last.
        budget = {"runs": self.settings.timing_runs, "seconds": self.settings.kernel_timeout / 3}
        results: list[Timing | Rejection] = []
        for size in global_sizes:
            if not isinstance(reply := build(size < _LARGE_GRID), Rejection):
                inputs = {"global_size": size, "seed": seed}
                reply = _ask(self._runner, launch | reply | budget | inputs)
            if isinstance(reply, Rejection):
                return [*results, reply]
            results.append(Timing(**reply))
        return results

    def _open(self, unconfined: bool) -> Rejection | None:
        """Starts both workers, unless the trial fails."""
        own, gpu = self.settings, self.device.kind != "CPU"
        running = SandboxSettings(
            None, own.kernel_timeout, own.kernel_memory_mb, 1, own.allow_unconfined
        )
        building = dataclasses.replace(running, timeout=_BUILD_SECONDS, memory_mb=2048)
        with contextlib.ExitStack() as cleanup:
            self._runner, self.confinement = _start(running, gpu, unconfined)
            cleanup.callback(self._runner.close)
            require(self.confinement, self._runner, running)
            self._builder, confinement = _start(building, gpu, unconfined, builds=True)
            cleanup.callback(self._builder.close)
            if not self.confinement.missing:  # Or else the warning has been given.
                require(confinement.without("processes"), self._builder, building)
            (trial,) = self.time(_TRIAL, 1, [2])
            if isinstance(trial, Rejection):
                return trial
            self._cleanup = cleanup.pop_all()
        return None


def _start(
    settings: SandboxSettings, gpu: bool, unconfined: bool, builds: bool = False
) -> tuple[Pool, Confinement]:
    toolchain.require("pyopencl", "Timing kernels")
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    role = {"environment": environment, "builds": builds, "gpu": gpu, "unconfined": unconfined}
    return start_pool(settings, opencl=role)


def _ask(pool: Pool, request: Message) -> Message | Rejection:
    def job() -> Job[Message | Rejection]:
        try:
            reply = yield request
        except WorkerLost as error:
            return Rejection("crashed", f"two workers were lost in running it ({error})")
        return Rejection(reply["rejected"], reply["detail"]) if "rejected" in reply else reply

    return pool.run([job()])[0]
