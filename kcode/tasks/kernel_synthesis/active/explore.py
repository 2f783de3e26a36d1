"""`explore`: a committee picks the targets of the search, and what it finds trains a heuristic."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from kcode.config.command import Call, Result
from kcode.config.settings import MASK, flag
from kcode.errors import InputError
from kcode.execution.opencl.toolchain import require
from kcode.metrics.features import Features
from kcode.tasks.kernel_synthesis.active.cost_model import CostModel
from kcode.tasks.kernel_synthesis.active.labeller import Labeller
from kcode.tasks.kernel_synthesis.active.ledger import FILE, TABLES, Ledger
from kcode.tasks.kernel_synthesis.active.measured import open_measured
from kcode.tasks.kernel_synthesis.active.settings import ExploreSettings, LabelSettings
from kcode.tasks.kernel_synthesis.active.supplied import Command, Table
from kcode.tasks.kernel_synthesis.active.task import Kernel
from kcode.tasks.kernel_synthesis.checks import refuse_idle_flags
from kcode.tasks.kernel_synthesis.search import open_search, search_values
from kcode.tasks.kernel_synthesis.stores import Store, local_folder
from kcode.tasks.kernel_synthesis.targets import Target

logger = logging.getLogger(__name__)


def explore(call: Call) -> Result:
    given = call.given
    require("sklearn", "The committee")
    from kcode.tasks.kernel_synthesis.active.committee import MEMBERS
    from kcode.tasks.kernel_synthesis.active.report import report
    from kcode.tasks.kernel_synthesis.active.rounds import Rounds

    values = search_values(given)
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(_own_store(local_folder(values["output_dir"]) / FILE))
        settings = ExploreSettings.from_flat(values | _inherited(store, given))
        refuse_idle_flags(settings.labels.kind, given)
        labeller = stack.enter_context(_open_labeller(settings))
        logger.info("Labels: %s.", labeller.description)
        beam = stack.enter_context(open_search(settings.searching))
        _note_run(store, settings, labeller, beam.trained.model.fingerprint, MEMBERS)

        def search(name: str, features: Features, number: int) -> list[Kernel]:
            outcome = beam.toward(Target(name, dict(features)), number)
            return [Kernel(found.text, found.features) for found in outcome.survivors]

        # Those that the model never saw come first, to be the ones held out.
        corpus = [beam.trained.kernels("test", "validation"), beam.trained.kernels("train")]
        if not any(corpus) and settings.labels.kind != "table":
            raise InputError("`explore` starts from a corpus; give a run folder as --model.")
        ledger, seed = Ledger(store, labeller), settings.searching.using.common.seed
        rounds = Rounds(ledger, search, settings.learning, seed)
        rounds.start([[Kernel(k.text, k.grewe) for k in group if k.grewe] for group in corpus])
        return report(ledger, rounds.run(), seed)


@contextlib.contextmanager
def _own_store(path: Path) -> Iterator[Store]:
    with Store(path, TABLES) as store, contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock"), timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another `explore` has {path}; use another --output-dir.") from None
        yield store


def _open_labeller(settings: ExploreSettings) -> contextlib.AbstractContextManager[Labeller]:
    labels, seed = settings.labels, settings.searching.using.common.seed
    if labels.label_table is not None:
        return contextlib.nullcontext(Table(Path(labels.label_table).expanduser()))
    if labels.label_command is not None:
        return contextlib.nullcontext(Command(labels.label_command, labels.label_timeout))
    if labels.kind == "cost-model":
        return contextlib.nullcontext(CostModel())
    return open_measured(labels.cpu_device, labels.gpu_device, settings.timing, seed)


def _inherited(store: Store, given: Mapping[str, Any]) -> dict[str, Any]:
    """A resumed run keeps what is not given, and its labeller's flags only if none is."""
    if not _has_begun(store):
        return {}
    kept = {field.name for _, field in ExploreSettings.leaves() if field.metadata["sticky"]}
    of_labeller = kept & {field.name for _, field in LabelSettings.leaves()}
    kept -= {"model", *given, *(of_labeller if of_labeller & given.keys() else ())}
    earlier = store.rows("SELECT settings FROM run")[0][0]
    return {name: value for name, value in earlier.items() if name in kept}


def _note_run(
    store: Store, settings: ExploreSettings, labeller: Labeller, model: str, members: object
) -> None:
    """Refuses a change that would mix two experiments."""
    flat = settings.flat() | {"model": model}
    if table := flat["label_table"]:
        flat["label_table"] = os.path.abspath(os.path.expanduser(table))
    changes = []
    for run in store.rows("SELECT * FROM run"):
        fixed = [f.name for _, f in ExploreSettings.leaves() if not f.metadata["free"]]
        stored = run["settings"]  # It lacks the flags that later releases have added.
        pairs = {flag(name): (stored[name], flat[name]) for name in fixed if name in stored}
        changes = [
            f"{name} was {old} and is {new}" for name, (old, new) in pairs.items() if old != new
        ]
        was = run["labeller"]  # And this may lack a command's script.
        now = {k: v for k, v in labeller.identity.items() if k != "script" or k in was}
        if was != now:
            was, now = (one | {"command": MASK} if "command" in one else one for one in (was, now))
            changes.append(f"the labeller was {was} and is another, {now}")
    if changes and _has_begun(store):
        raise InputError(
            f"{store.path} is of another experiment: {'; '.join(changes)}. Go back to that, or "
            "use another --output-dir."
        )
    with store.transaction():
        if changes:
            store.rows("DELETE FROM timings")
        store.rows("DELETE FROM run")
        store.add("run", settings=flat, labeller=labeller.identity, members=members)


def _has_begun(store: Store) -> bool:
    return bool(store.rows("SELECT id FROM task LIMIT 1"))
