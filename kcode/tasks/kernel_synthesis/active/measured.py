"""Labels from timing each kernel on two OpenCL devices."""

import contextlib
from collections.abc import Iterator, Sequence

from kcode.errors import InputError
from kcode.execution.settings import TimingSettings
from kcode.execution.timing import Device, Rejection, Timer, Timing, list_devices
from kcode.tasks.kernel_synthesis.active.labeller import Labeller, Labels
from kcode.tasks.kernel_synthesis.active.task import Example, Kernel, faster

_OTHER_WAYS = "or label with --label-table, --label-command or --labeller=cost-model"


class Measured(Labeller):
    def __init__(self, cpu: Timer, gpu: Timer, seed: int) -> None:
        self._timers, self._seed = (cpu, gpu), seed
        self.description = f"measured, with {cpu.device} as the CPU and {gpu.device} as the GPU"
        if gpu.device.kind != "GPU":
            self.description += ", which is not one"
        devices = {"cpu": str(cpu.device), "gpu": str(gpu.device)}
        self.identity = {"kind": "timings", "measured": True, "devices": devices}

    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        timings: list[list[Timing]] = []
        error = ""
        for timer in self._timers:
            results = timer.time(kernel.text, local_size, global_sizes, self._seed)
            if results and isinstance(last := results[-1], Rejection):
                error = f"{last}, with {global_sizes[len(results) - 1]} items on {timer.device}"
            timings.append([result for result in results if isinstance(result, Timing)])
            global_sizes = global_sizes[: len(timings[-1])]
        examples = []
        for size, cpu, gpu in zip(global_sizes, *timings, strict=False):
            totals = cpu.transfer_ns + cpu.kernel_ns, gpu.transfer_ns + gpu.kernel_ns
            times = (*totals, cpu.transfer_ns, gpu.transfer_ns)
            examples.append(
                Example(kernel.features, cpu.bytes, local_size, faster(*totals), size, *times)
            )
        return Labels(examples, error)


@contextlib.contextmanager
def open_measured(
    cpu_name: str | None, gpu_name: str | None, settings: TimingSettings, seed: int
) -> Iterator[Measured]:
    cpu, gpu = choose_devices(list_devices(), cpu_name, gpu_name)
    with Timer(cpu, settings) as on_cpu, Timer(gpu, settings) as on_gpu:
        yield Measured(on_cpu, on_gpu, seed)


def choose_devices(
    devices: Sequence[Device], cpu_name: str | None, gpu_name: str | None
) -> tuple[Device, Device]:
    """Each by its number or a part of its name, or else the first of its kind."""
    listed = "; ".join(f"{number}: {device}" for number, device in enumerate(devices))
    if len(devices) < 2:
        there = f"only {devices[0]}" if devices else "none"
        raise InputError(
            f"Timing needs two OpenCL devices, and there is {there}. "
            f"Install a driver for each (`apt install pocl-opencl-icd` for the CPU), {_OTHER_WAYS}."
        )

    def choose(kind: str, name: str | None) -> Device:
        flag = f"--{kind.lower()}-device"
        if name is None:
            if found := [device for device in devices if device.kind == kind]:
                return found[0]
            raise InputError(
                f"No OpenCL device is a {kind} ({listed}). Pick one with {flag}, {_OTHER_WAYS}."
            )
        found = [device for number, device in enumerate(devices) if str(number) == name]
        if not found and not name.isdigit():
            found = [device for device in devices if name.casefold() in str(device).casefold()]
        if len(found) != 1:
            raise InputError(
                f"{flag}={name} matches {len(found)} devices; give the number of one ({listed})."
            )
        return found[0]

    cpu, gpu = choose("CPU", cpu_name), choose("GPU", gpu_name)
    if cpu == gpu:
        raise InputError(f"--cpu-device and --gpu-device are both {cpu}; pick two ({listed}).")
    return cpu, gpu
