"""Named arrays in one folder, written and read by Orbax.

Orbax's handler is driven directly. Its checkpointers leave the other hosts waiting at a barrier
when one fails to write, and let TensorStore lock and rename files, which a mounted Drive may not.
"""

import asyncio
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import orbax.checkpoint as ocp
import tensorstore
from etils import epath


def _context() -> tensorstore.Context:
    # Each file has one writer, and the commit comes after them all, so plain writes are safe.
    return tensorstore.Context(
        {"file_io_locking": {"mode": "non_atomic"}}, parent=ocp.type_handlers.get_ts_context()
    )


class _LockFreeArrayHandler(ocp.type_handlers.ArrayHandler):
    async def serialize(
        self, values: Sequence[jax.Array], infos: Sequence[Any], args: Sequence[Any] | None = None
    ) -> Sequence[Any]:
        context = _context()
        infos = [info.replace(ts_context=context) for info in infos]
        return await super().serialize(values, infos, args)


def _handler() -> ocp.PyTreeCheckpointHandler:
    # Sharing a replicated array's write among its replicas would compile a slice for every shape.
    arrays = _LockFreeArrayHandler(use_replica_parallel=False, enable_write_sharding_file=False)
    return ocp.PyTreeCheckpointHandler(
        use_ocdbt=True,
        use_compression=False,  # Weights barely compress, and it takes cores from training.
        type_handler_registry=ocp.type_handlers.create_type_handler_registry((jax.Array, arrays)),
    )


def begin_write(folder: epath.Path, arrays: Mapping[str, jax.Array]) -> Callable[[], None]:
    """Copies this process's share to the host and starts writing it. The result waits for that.

    Call it off the main thread, where a notebook already runs an event loop.
    """
    futures = asyncio.run(_handler().async_save(folder, args=ocp.args.PyTreeSave(dict(arrays))))

    def finish() -> None:
        for future in futures or ():
            future.result()

    return finish


def merge(folder: epath.Path) -> None:
    """Joins what the processes wrote into one store. One calls it, after all have written."""
    asyncio.run(
        ocp.type_handlers.merge_ocdbt_per_process_files(folder, _context(), use_zarr3=False)
    )


def read(folder: epath.Path, like: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
    """Some of the arrays, sharded as `like` says, or on the first device where it does not."""
    # JAX 0.12 deprecates naming `SingleDeviceSharding`.
    default = jax.device_put(0, jax.local_devices()[0]).sharding
    how = {
        name: ocp.ArrayRestoreArgs(
            restore_type=jax.Array,
            sharding=wanted.sharding or default,
            global_shape=wanted.shape,
            dtype=wanted.dtype,
        )
        for name, wanted in like.items()
    }
    args = ocp.args.PyTreeRestore(dict(like), restore_args=how, partial_restore=True)
    restored = _handler().restore(folder, args=args)
    return {name: restored[name] for name in like}


@contextmanager
def quiet() -> Iterator[None]:
    """Drops the tracebacks that Orbax prints beside each error that it also raises."""

    def is_not_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    def report(unraisable: Any) -> None:
        # When one write fails, Orbax closes its event loop under those still in flight.
        if str(unraisable.exc_value) != "Event loop is closed":
            usual_report(unraisable)

    logger, usual_report = logging.getLogger("absl"), sys.unraisablehook
    logger.addFilter(is_not_orbax)
    sys.unraisablehook = report
    try:
        yield
    finally:
        sys.unraisablehook = usual_report
        logger.removeFilter(is_not_orbax)
