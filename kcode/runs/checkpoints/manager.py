"""A run's checkpoints: saved in the background, verified when read, and pruned."""

import dataclasses
import json
import logging
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import jax
import numpy as np
from etils import epath

from kcode.errors import InputError, KcodeError
from kcode.runs import storage
from kcode.runs.checkpoints import array_store, checkpoint_folder, checksums
from kcode.runs.checkpoints.checkpoint_folder import Damaged
from kcode.runs.consensus import Consensus

logger = logging.getLogger(__name__)

Like = Mapping[str, jax.ShapeDtypeStruct]

_SWEEPS, _SWEEP_SECONDS = 5, 0.5


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What one call of `Checkpoints.save` was given."""

    step: int
    progress: dict[str, Any]
    arrays: Mapping[str, jax.Array]


class Checkpoints:
    """The checkpoints in one folder, for the length of a `with` block.

    With several processes, all make every call together and all get the same outcome. Each writes
    its own shards; process 0 alone commits, deletes and sets aside.
    """

    def __init__(self, path: epath.Path, keep_last: int) -> None:
        if keep_last < 1:
            raise InputError(f"Cannot keep {keep_last} checkpoints; keep at least 1.")
        self.path = epath.Path(path)
        if not storage.is_remote(self.path):  # `resolve` would make a local path of a gs:// one.
            self.path = self.path.resolve()  # TensorStore takes absolute paths only.
        self._keep_last = keep_last
        self._processes = Consensus()
        self._background = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._pending: Future[None] | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(array_store.quiet())
        self._stack.enter_context(self._background)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack:
            try:
                self.wait()
            except KcodeError as failure:
                if error is None:
                    raise
                logger.warning("%s", failure)

    def save(
        self,
        step: int,
        arrays: Mapping[str, jax.Array],
        progress: dict[str, Any],
        *,
        keep: Collection[int] = (),
    ) -> None:
        """Starts a save, and returns as soon as the arrays may be donated.

        Once it is committed, the last `keep_last` checkpoints stay, with every step that one of
        them was told to `keep`. The others are deleted.
        """
        self.wait()
        record = {"step": int(step), "keep": sorted(map(int, keep))}
        record["progress"] = json.loads(json.dumps(progress))  # The caller may go on to change it.
        shares = checksums.pieces(arrays)
        self._processes.each(lambda: _refuse_non_finite(step, shares))
        with self._reporting(f"save step {step}"):
            self._processes.first(lambda: self._prepare(step))
            started = self._background.submit(array_store.begin_write, self._folder(step), arrays)
            layout = {name: _layout(array) for name, array in arrays.items()}
            self._pending = self._background.submit(self._complete, started, record, layout, shares)
        if started.exception():
            self.wait()

    def wait(self) -> None:
        """Waits for the save in progress, and raises if it failed."""
        if self._pending is not None:
            failure = self._pending.exception()
            self._pending = None
            if failure:
                raise failure

    def steps(self) -> list[int]:
        """The committed steps, oldest first, once the save in progress has ended."""
        self.wait()
        with self._reporting("list the checkpoints"):
            return self._processes.first(self._committed)

    def progress(self) -> dict[str, Any]:
        """That of the newest checkpoint whose files are all there, or nothing."""
        for step in reversed(self.steps()):
            with suppress(Damaged):
                return self._record(step)["progress"]
        return {}

    def latest(self, like: Callable[[dict[str, Any]], Like]) -> Checkpoint | None:
        """The newest whole checkpoint, laid out as `like(progress)` says.

        Any newer one that is damaged is set aside with a warning.
        """
        steps = self.steps()
        with self._reporting("clear an unfinished checkpoint"):
            self._processes.first(self._clear_leftovers)
        for step in reversed(steps):
            try:
                record = self._record(step)
                arrays = self._arrays(record, like(record["progress"]))
                for name in (n for n in record["arrays"] if n.startswith("optimizer/")):
                    if name not in arrays:
                        raise InputError(
                            f"The checkpoint {self._folder(step)} does not fit this run: it has "
                            f"{name}. Use its own optimizer, or pass another --output-dir."
                        )
                return Checkpoint(step, record["progress"], arrays)
            except Damaged as damage:
                self._set_aside(step, damage, [earlier for earlier in steps if earlier < step])
        return None

    def restore(self, step: int, like: Like) -> Mapping[str, jax.Array]:
        """Some of the arrays of one checkpoint, verified."""
        if step not in self.steps():
            raise KcodeError(
                f"{self.path} has no checkpoint of step {step}. Put it back from a copy, or pass "
                "another --output-dir to train anew."
            )
        try:
            return self._arrays(self._record(step), like)
        except Damaged as damage:
            raise KcodeError(
                f"The checkpoint {self._folder(step)} is damaged: {damage}. Put it back from a "
                "copy, or pass another --output-dir to train anew."
            ) from None

    def _prepare(self, step: int) -> None:
        if checkpoint_folder.is_committed(self._folder(step)):
            raise KcodeError(
                f"{self._folder(step)} already holds a checkpoint, which is never overwritten. "
                "Resume from it, or pass another --output-dir."
            )
        self._clear_leftovers()
        if not checkpoint_folder.is_free(self._folder(step)):
            raise InputError(
                f"{self._folder(step)} is not kcode's, and the checkpoint of step {step} belongs "
                "there. Move it, and run the same command again."
            )
        self._folder(step).mkdir(parents=True, exist_ok=True)

    def _complete(
        self,
        started: Future[Callable[[], None]],
        record: dict[str, Any],
        layout: dict[str, dict[str, Any]],
        shares: dict[str, list[checksums.Piece]],
    ) -> None:
        step = record["step"]

        def write_share() -> dict[str, int]:
            with self._reporting(f"save step {step}"):
                sums = checksums.partial_sums(shares)
                started.result()()
                return sums

        def commit() -> None:
            with self._reporting(f"save step {step}"):
                array_store.merge(self._folder(step))
                arrays = {name: layout[name] | {"checksum": sums[name]} for name in layout}
                checkpoint_folder.commit(self._folder(step), record | {"arrays": arrays})

        try:
            sums = checksums.total(self._processes.each(write_share))
            self._processes.first(commit)
        except KcodeError:
            if jax.process_index() == 0:
                self._clear_failed_save(step)
            raise
        with self._reporting("delete an old checkpoint"):
            self._processes.first(lambda: self._prune(step))

    def _clear_failed_save(self, step: int) -> None:
        """Frees a full disk if it can; else the next run does.

        TensorStore reports its first failure while other writes are under way, and has no way to
        wait for those. Each would make the folder again, so it is cleared until it stays away.
        """
        for _ in range(_SWEEPS):
            with suppress(OSError):
                self._clear_leftovers()
                time.sleep(_SWEEP_SECONDS)
                if not self._folder(step).exists():
                    return

    def _prune(self, newest: int) -> None:
        older = [step for step in self._committed() if step <= newest]
        kept = set(older[-self._keep_last :])
        for step in older[-self._keep_last :]:
            # A damaged one can never be resumed from, so it needs nothing kept.
            with suppress(Damaged):
                kept.update(checkpoint_folder.read_record(self._folder(step))["keep"])
        for step in older:
            if step not in kept:
                checkpoint_folder.discard(self._folder(step))

    def _record(self, step: int) -> dict[str, Any]:
        def inspect() -> dict[str, Any]:
            try:
                record = checkpoint_folder.read_record(self._folder(step))
                checkpoint_folder.check_files(self._folder(step), record)
            except Damaged as damage:
                return {"damage": str(damage)}
            return record

        with self._reporting(f"read step {step}"):
            record = self._processes.first(inspect)
        if "damage" in record:
            raise Damaged(record["damage"])
        return record

    def _arrays(self, record: dict[str, Any], like: Like) -> dict[str, jax.Array]:
        folder, saved = self._folder(record["step"]), record["arrays"]
        for name, wanted in like.items():
            if name not in saved or _shown(saved[name]) != _shown(_layout(wanted)):
                raise InputError(
                    f"The checkpoint {folder} does not fit this run: {name} is "
                    f"{_shown(saved[name]) if name in saved else 'absent'} there, and should be "
                    f"{_shown(_layout(wanted))}. Use the model and settings that it was made with, "
                    "or pass another --output-dir."
                )
        arrays: dict[str, jax.Array] = {}

        def read_share() -> dict[str, int]:
            with self._reporting(f"read step {record['step']}"):
                arrays.update(array_store.read(folder, like) if like else {})
            return checksums.partial_sums(checksums.pieces(arrays))

        for name, checksum in checksums.total(self._processes.each(read_share)).items():
            if checksum != saved[name]["checksum"]:
                arrays.clear()  # The traceback would hold them on the devices.
                raise Damaged(f"the array {name} does not match its checksum")
        return arrays

    def _set_aside(self, step: int, damage: Damaged, earlier: list[int]) -> None:
        with self._reporting(f"set aside the damaged step {step}"):
            name = self._processes.first(lambda: checkpoint_folder.set_aside(self._folder(step)))
        outcome = "No whole checkpoint is left."
        if earlier:
            outcome = f"Going back to step {earlier[-1]}."
        logger.warning(
            "The checkpoint %s is damaged: %s. It is kept as %s. %s",
            self._folder(step),
            damage,
            name,
            outcome,
        )

    def _clear_leftovers(self) -> None:
        for step in set(self._listed()) - set(self._committed()):
            checkpoint_folder.discard(self._folder(step))

    def _committed(self) -> list[int]:
        return [s for s in self._listed() if checkpoint_folder.is_committed(self._folder(s))]

    def _listed(self) -> list[int]:
        names = storage.names(self.path)
        return sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))

    def _folder(self, step: int) -> epath.Path:
        return self.path / str(step)

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        """Orbax raises all kinds of exceptions. Only a lack of memory is left for the caller."""
        try:
            yield
        except (KcodeError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:
            raise storage.explain(error, f"{action} in {self.path}") from error


def _refuse_non_finite(step: int, shares: Mapping[str, list[checksums.Piece]]) -> None:
    for name, share in shares.items():
        if not all(np.isfinite(block).all() for _, block in share):
            raise KcodeError(
                f"Step {step} was not saved, because {name} is no longer finite. Earlier "
                "checkpoints are untouched. Try a lower learning rate in another --output-dir."
            )


def _layout(array: jax.Array | jax.ShapeDtypeStruct) -> dict[str, Any]:
    return {"shape": list(array.shape), "dtype": str(array.dtype)}


def _shown(layout: Mapping[str, Any]) -> str:
    return f"{layout['dtype']}{layout['shape']}"
