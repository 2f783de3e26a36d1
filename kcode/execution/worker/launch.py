"""Invents a kernel's arguments from its signature, launches it, and times it.

A buffer has one element for each work item. An integer is the number of work items, so that
`if (id < n)` lets all of them through, and the integers in a buffer are valid indices.
"""

from __future__ import annotations

import re
import time
from typing import Any

import numpy as np

_SCALARS = {
    **{"char": "i1", "short": "i2", "int": "i4", "long": "i8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8"},
    **{"half": "f2", "float": "f4", "double": "f8"},
}
_TYPE = re.compile(rf"({'|'.join(_SCALARS)})(2|3|4|8|16)?\*?")

_MARGIN = 1 << 16  # Bytes on each side of a buffer, and a multiple of any device's alignment.
_MARGIN_WORD = 1  # Small, since a kernel that reads beyond a buffer may use it as an index.


class Rejected(Exception):
    """Its arguments are the reason, in a word or three, and a line of detail."""


def check(parameters: list[dict[str, Any]]) -> None:
    """Rejects a signature for which there are no arguments, or through which nothing can leave."""
    for parameter in parameters:
        _element(parameter["type"])
    if not any(map(_is_output, parameters)):
        raise Rejected("writes nothing", "no parameter is a global pointer that can be written")


def invent(parameter: dict[str, Any], size: int, random: np.random.Generator) -> np.ndarray:
    """A value as `[lanes]`, or the contents of a buffer as `[size, lanes]`."""
    dtype, lanes = _element(parameter["type"])
    shape = (lanes,) if parameter["space"] == "private" else (size, lanes)
    if dtype.kind == "f":
        return random.uniform(0.5, 1.5, shape).astype(dtype)
    most = min(size, np.iinfo(dtype).max)
    if parameter["space"] == "private":
        return np.full(shape, most, dtype)
    return random.integers(0, most, shape, dtype)


def measure(cl: Any, context: Any, kernel: Any, request: dict[str, Any]) -> dict[str, Any]:
    """Mean nanoseconds over the runs after the first, each of which starts from the same inputs.

    Every buffer is sent to the device, and those that can be written are fetched again.
    """
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    local_size, global_size = request["local_size"], request["global_size"]
    random = np.random.default_rng(request["seed"])
    buffers: list[_Buffer] = []
    for index, parameter in enumerate(request["parameters"]):
        is_local = parameter["space"] == "local"
        value = invent(parameter, local_size if is_local else global_size, random)
        if is_local:
            kernel.set_arg(index, cl.LocalMemory(value.nbytes))
        elif parameter["space"] == "private":
            kernel.set_arg(index, value.tobytes())
        else:
            buffers.append(_Buffer(cl, queue, value, index, _is_output(parameter)))
            kernel.set_arg(index, buffers[-1].inner)
    outputs = [buffer for buffer in buffers if buffer.is_output]

    def run() -> tuple[list[bytes], int, int]:
        fetched = [np.empty_like(buffer.value) for buffer in outputs]
        copies = [cl.enqueue_copy(queue, buffer.inner, buffer.value) for buffer in buffers]
        launch = cl.enqueue_nd_range_kernel(queue, kernel, (global_size,), (local_size,))
        for target, buffer in zip(fetched, outputs):  # noqa: B905
            copies.append(cl.enqueue_copy(queue, target, buffer.inner))
        queue.finish()
        return [each.tobytes() for each in fetched], sum(map(_taken, copies)), _taken(launch)

    began = time.monotonic()
    first, _, _ = run()
    for buffer in buffers:
        if not buffer.margins_are_intact():
            raise Rejected("out of bounds", f"it wrote outside argument {buffer.index + 1}")
    if first == [buffer.value.tobytes() for buffer in outputs]:
        raise Rejected("writes nothing", "its buffers are as they were")
    times: list[list[int]] = []
    while len(times) < request["runs"]:
        again, *taken = run()
        if again != first:
            raise Rejected(
                "not deterministic", "two runs on the same inputs gave different outputs"
            )
        times.append(taken)
        if max(time.process_time(), time.monotonic() - began) > request["seconds"]:
            break
    transfer_ns, kernel_ns = np.mean(times, axis=0).tolist()
    moved = sum(buffer.value.nbytes for buffer in buffers + outputs)
    return {"bytes": moved, "transfer_ns": transfer_ns, "kernel_ns": kernel_ns, "runs": len(times)}


class _Buffer:
    """The kernel gets `inner`, which lies between two margins that show a stray write."""

    def __init__(self, cl: Any, queue: Any, value: np.ndarray, index: int, is_output: bool) -> None:
        self._cl, self._queue = cl, queue
        self.value, self.index, self.is_output = value, index, is_output
        self._margin = np.full(_MARGIN // 4, _MARGIN_WORD, np.uint32)
        self._offsets = (0, _MARGIN + value.nbytes)
        self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, value.nbytes + 2 * _MARGIN)
        for offset in self._offsets:
            cl.enqueue_copy(queue, self._whole, self._margin, dst_offset=offset)
        self.inner = self._whole.get_sub_region(_MARGIN, value.nbytes)

    def margins_are_intact(self) -> bool:
        found = np.empty((2, *self._margin.shape), np.uint32)
        for side, offset in enumerate(self._offsets):
            self._cl.enqueue_copy(self._queue, found[side], self._whole, src_offset=offset)
        return bool((found == _MARGIN_WORD).all())


def _element(name: str) -> tuple[np.dtype, int]:
    """The type of a lane, and how many are stored: a vector of 3 takes the room of 4."""
    if not (match := _TYPE.fullmatch(name.replace("unsigned ", "u").replace(" ", ""))):
        raise Rejected("unsupported", f"no argument is invented for the type {name}")
    lanes = int(match[2] or 1)
    return np.dtype(_SCALARS[match[1]]), 4 if lanes == 3 else lanes


def _is_output(parameter: dict[str, Any]) -> bool:
    return parameter["space"] == "global" and not parameter["const"]


def _taken(event: Any) -> int:
    return int(event.profile.end - event.profile.start)
