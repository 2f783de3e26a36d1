"""Made-up hardware and packages."""

import os


def add_gpu(folder, monkeypatch, listing="GPU 0: Tesla T4 (UUID: GPU-0)"):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def add_pci_device(folder, monkeypatch, vendor, device):
    (slot := folder / "pci/0000:00:04.0").mkdir(parents=True, exist_ok=True)
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "device").write_text(f"{device}\n")
    monkeypatch.setattr("kcode.machine.accelerators.PCI_DEVICES", slot.parent)


def add_package(folder, name, version, *requirements, extras=()):
    """Lays out a package with one empty module, `made_up/NAME.py`, as installed or in a wheel."""
    stem = name.replace("-", "_")
    info = f"{stem}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files = {
        f"made_up/{stem}.py": "",
        f"{info}/METADATA": "\n".join(lines) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    for file, text in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text)
