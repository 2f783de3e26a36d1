"""`features`: count the features of kernels, or rank them by distance from a target."""

from typing import Any

from kcode.config.command import Call, Result
from kcode.errors import InputError
from kcode.metrics.features import distance, proximity
from kcode.tasks.kernel_synthesis.prepare import open_toolchain
from kcode.tasks.kernel_synthesis.settings import FeaturesSettings
from kcode.tasks.kernel_synthesis.targets import measured, read_targets, shown


def features(call: Call) -> Result:
    settings = FeaturesSettings.from_flat(call.given)
    wanted = settings.targets
    with open_toolchain(settings.tools) as toolchain:
        targets = [] if wanted.target is None else read_targets(toolchain, wanted)
        if targets[1:]:
            raise InputError(f"--target={wanted.target} holds {len(targets)} targets; rank by one.")
        found, failures = measured(toolchain, str(settings.files.file), wanted)
        values: dict[str, Any] = {"space": wanted.space, "version": toolchain.version(wanted.space)}
    kernels: list[dict[str, Any]] = [
        {"name": k.name, "file": k.source, "features": k.features} for k in found
    ]
    lines = [f"{values['space']}, by {values['version']}"]
    for target in targets:
        for kernel in kernels:
            gap = distance(kernel["features"], target.features)
            kernel |= {"distance": gap, "proximity": proximity(gap, target.features)}
        kernels.sort(key=lambda kernel: kernel["distance"])
        values["target"] = target.features
        lines.append(f"Nearest first, to {shown(target.features)}")
    for kernel in (kernels := kernels[: wanted.limit]):
        near = ""
        if targets:
            near = f"distance {kernel['distance']:.2f}, proximity {kernel['proximity']:.1%}: "
        lines.append(f"{kernel['file']}:{kernel['name']}  {near}{shown(kernel['features'])}")
    return Result(values | {"kernels": kernels, "rejected": failures}, "\n".join(lines))
