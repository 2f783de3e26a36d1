"""Finding GPUs and TPUs without JAX or a network, and the JAX that drives them."""

import subprocess
from pathlib import Path

from kcode.machine.requirements import installed_version

PCI_DEVICES = Path("/sys/bus/pci/devices")
# Google's network cards and disks have the same vendor, so each generation of TPU is listed.
TPU_VENDOR = "0x1ae0"
TPU_DEVICES = frozenset(
    ["0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"]
)


def has_gpu() -> bool:
    """Whether NVIDIA's driver lists a GPU. Its tools may be installed where there is none."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return any(line.startswith(b"GPU ") for line in listing.splitlines())


def has_tpu() -> bool:
    """Whether a TPU is on the PCI bus. `TPU_*` variables show nothing: JAX sets one on a CPU."""
    return any(
        vendor.read_text().strip() == TPU_VENDOR
        and vendor.with_name("device").read_text().strip() in TPU_DEVICES
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def cuda_plugin() -> tuple[str, str] | None:
    """The JAX extra, such as `cuda12`, whose plugin is installed, and that plugin's version."""
    for extra in "cuda13", "cuda12":
        if version := installed_version(f"jax-{extra}-plugin"):
            return extra, version
    return None


def jax_requirement() -> str:
    """What to ask pip for, so that JAX drives this machine's hardware.

    A plugin works only at jaxlib's own version, so one that is installed is named even where its
    hardware is absent. `-local` then leaves out NVIDIA's libraries, which are several GB.
    """
    plugin = cuda_plugin()
    if has_gpu():
        return f"jax[{plugin[0] if plugin else 'cuda12'}]"
    if has_tpu() or installed_version("libtpu"):
        return "jax[tpu]"
    return f"jax[{plugin[0]}-local]" if plugin else "jax"
