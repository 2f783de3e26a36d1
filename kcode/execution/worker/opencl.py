"""Lists OpenCL devices, and builds and runs kernels, each in a jailed fork.

PoCL links a kernel by starting `ld`, which the jail forbids. So there are two kinds of worker. One
that builds may start the linker, and never launches a kernel. One that runs gets the finished
binary, and may start nothing. No worker opens a device itself, as a driver's threads and handles
do not survive a fork.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import glob
import importlib
import json
import os
import re
import sysconfig
from pathlib import Path
from typing import Any

from .child import REPORT
from .jail import Allowance

_VENDORS = "/etc/OpenCL/vendors"
_HEADERS = ("/usr/share/pocl", "/usr/local/share/pocl")
# A driver counts the cores and the memory.
_HARDWARE = ("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system")
_LINKER = ("/bin/ld", "/usr/bin/ld", "/lib*/ld-linux*")  # The last starts any dynamic program.
_GPU_DEVICES = ("/dev/nvidia*", "/dev/nvidia-caps/*", "/dev/dri/renderD*", "/dev/kfd", "/dev/dxg")
_GPU_PATHS = ("/sys", "/proc/driver", "/proc/devices", "/proc/modules", "/opt/rocm*", "/opt/intel")

_OWN_MB, _MB_PER_CORE = 1024, 64
_KINDS = {2: "CPU", 4: "GPU"}  # Bits of CL_DEVICE_TYPE.
_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}


class Driver:
    """pyopencl and the vendors' libraries, loaded and not started."""

    def __init__(
        self, environment: dict[str, str], builds: bool, gpu: bool, unconfined: bool
    ) -> None:
        # HOME is the scratch folder, so PoCL's cache lasts for one request.
        os.environ.update(environment, PYOPENCL_NO_CACHE="1")
        self._builds, self._gpu, self._unconfined = builds, gpu, unconfined
        self._cl = importlib.import_module("pyopencl")
        self._launch = importlib.import_module(".launch", __package__)
        self._vendors = environment.get("OCL_ICD_VENDORS", _VENDORS)
        for entry in Path(self._vendors).glob("*.icd"):
            # Saves each fork the loading of LLVM. The loader skips a broken entry too.
            with contextlib.suppress(OSError, ValueError):
                ctypes.CDLL(_under_usr(entry.read_text().strip()))

    def needs(self) -> dict[str, Any]:
        """The arguments of its `Jail`."""
        cores = os.cpu_count() or 1
        allowance = Allowance(
            programs=_files(_LINKER) if self._builds else (),
            devices=_files(_GPU_DEVICES) if self._gpu else (),
            threads=2 * cores,
            unconfined=self._unconfined,
        )
        paths = [self._vendors, *_HEADERS, *_HARDWARE]
        if self._gpu:
            paths += [path for pattern in _GPU_PATHS for path in glob.glob(pattern)]
        own_mb = _OWN_MB + _MB_PER_CORE * cores
        return {"runtime_paths": paths, "runtime_mb": own_mb, "allowance": allowance}

    def answer(self, request: dict[str, Any]) -> None:
        """Reports one JSON object. Call it in the jail."""
        reply: dict[str, Any]
        try:
            if "device" not in request:
                reply = {"devices": [described for described, _ in self._devices()]}
            elif self._builds:
                reply = self._build(request)
            else:
                reply = self._run(request)
        except self._launch.Rejected as error:
            reply = {"rejected": error.args[0], "detail": error.args[1]}
        except Exception as error:
            reply = {"rejected": "failed", "detail": f"{type(error).__name__}: {error}"[:300]}
        with open(REPORT, "w", closefd=False) as report:
            json.dump(reply, report)

    def _devices(self) -> list[tuple[dict[str, Any], Any]]:
        found: list[tuple[dict[str, Any], Any]] = []
        for platform in self._unless_none(self._cl.get_platforms):
            for device in self._unless_none(platform.get_devices):
                kind = next((name for bit, name in _KINDS.items() if device.type & bit), "other")
                name = f"{device.name.strip()} ({platform.name.strip()})"
                twin = sum(other["name"] == name for other, _ in found)
                found.append(({"name": name, "kind": kind, "twin": twin}, device))
        return found

    def _unless_none(self, listing: Any) -> list[Any]:
        """OpenCL reports an empty list as an error."""
        try:
            return list(listing())
        except self._cl.Error as error:
            if "NOT_FOUND" not in str(error):
                raise
            return []

    def _context(self, wanted: dict[str, Any]) -> Any:
        for described, device in self._devices():
            if described == wanted:
                return self._cl.Context([device])
        raise LookupError("the driver does not show the device")

    def _build(self, request: dict[str, Any]) -> dict[str, Any]:
        # PoCL would otherwise compile and link for the work-group size at the first launch.
        grid = "-smallgrid" if request["small_grid"] else ""
        os.environ["POCL_BINARY_SPECIALIZE_WG"] = f"{request['local_size']}-1-1-goffs0{grid}"
        cl, context = self._cl, self._context(request["device"])
        program = cl.Program(context, request["source"])
        try:
            program.build(["-cl-kernel-arg-info", "-w"], cache_dir=False)
        except cl.Error as error:
            found = re.search(r"(?i).*(?:error|cannot find).*", str(error))
            line = found[0] if found else "the driver gave no reason"
            detail = re.sub(r"\S*\.cl:(\d+):\d+", r"line \1", line)  # The file's name is random.
            raise self._launch.Rejected("does not build", detail[:200]) from None
        if not (kernels := program.all_kernels()):
            raise self._launch.Rejected("does not build", "it defines no kernel")
        kernel, info = kernels[-1], cl.kernel_arg_info
        parameters = [
            {
                "type": kernel.get_arg_info(index, info.TYPE_NAME),
                "space": _SPACES[kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)],
                "const": bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & 1),
            }
            for index in range(kernel.num_args)
        ]
        self._launch.check(parameters)
        binary = base64.b64encode(program.binaries[0]).decode()
        return {"binary": binary, "name": kernel.function_name, "parameters": parameters}

    def _run(self, request: dict[str, Any]) -> dict[str, Any]:
        context, binary = self._context(request["device"]), base64.b64decode(request["binary"])
        program = self._cl.Program(context, context.devices, [binary]).build()
        kernel = self._cl.Kernel(program, request["name"])
        return dict(self._launch.measure(self._cl, context, kernel, request))


def _under_usr(library: str) -> str:
    """PoCL finds its headers by `..` from its own path, which fails from `/lib` in the jail."""
    folders = (f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}", "/usr/lib64", "/usr/lib")
    return next(filter(os.path.isfile, (os.path.join(f, library) for f in folders)), library)


def _files(patterns: tuple[str, ...]) -> list[str]:
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    return [path for path in found if os.path.exists(path) and not os.path.isdir(path)]
