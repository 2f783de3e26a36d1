"""`search`: cut and refill kernels until they have a target's features."""

import contextlib
import logging
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kcode.config.command import Call, Result
from kcode.console import progress_bar
from kcode.errors import InputError
from kcode.metrics.features import SPACES, Features, proximity
from kcode.tasks.kernel_synthesis import memory, plots, search_rows
from kcode.tasks.kernel_synthesis.beam import Beam
from kcode.tasks.kernel_synthesis.checks import refuse_idle_header
from kcode.tasks.kernel_synthesis.presets import PLAIN_SEARCH
from kcode.tasks.kernel_synthesis.search_rows import Outcome
from kcode.tasks.kernel_synthesis.settings import SearchingSettings, SearchSettings
from kcode.tasks.kernel_synthesis.stores import Store, local_folder
from kcode.tasks.kernel_synthesis.targets import Target, numbered, read_targets, shown
from kcode.tasks.kernel_synthesis.trained import open_trained, using_values

logger = logging.getLogger(__name__)


def search_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """`using_values`. A folder whose searches record no guard goes on as those did."""
    values = using_values(given)
    if (path := local_folder(values["output_dir"]) / search_rows.FILE).exists():
        with Store(path, {}) as store:
            first = store.rows("SELECT settings FROM searches ORDER BY id LIMIT 1")
        is_asked = any(given.get(name) for name in PLAIN_SEARCH)
        if first and "guard" not in first[0][0] and not is_asked:
            logger.info("The searches in %s have no guard or recombination, so nor has this.", path)
            return values | PLAIN_SEARCH
    return values


@contextlib.contextmanager
def open_search(settings: SearchingSettings, space: str = "grewe") -> Iterator[Beam]:
    """`settings` are made from `search_values`."""
    with (
        open_trained(settings.using) as trained,
        Store(trained.folder / search_rows.FILE, search_rows.TABLES) as store,
    ):
        yield Beam(trained, settings, space, store)


def search(call: Call) -> Result:
    settings = SearchSettings.from_flat(search_values(call.given))
    with open_search(settings.searching, settings.targets.space) as beam:
        targets, outcomes, rows = _targets(beam, settings), [], list[dict[str, Any]]()
        for number, target in enumerate(targets):
            label = f"target {number + 1} of {len(targets)}"
            with progress_bar(label, beam.settings.depth + 1) as advance:
                outcomes.append(outcome := beam.toward(target, number, advance))
            rows.append(row := outcome.summary() | {"file": write_survivors(beam, outcome)})
            for gap, _ in beam.nearest(target)[:1]:
                row |= {"corpus_distance": gap, "corpus_proximity": proximity(gap, target.features)}
            if targets[1:]:
                logger.info("%s", _line(row))
        _plot(beam, outcomes)
    values: dict[str, Any] = {"space": beam.space, "version": beam.version, "targets": rows}
    values["exact"] = sum(row["distance"] == 0 for row in rows)
    for key in "proximity", "corpus_proximity":
        if key in rows[0]:
            values[f"mean_{key}"] = statistics.fmean(row[key] or 0 for row in rows)
    if targets[1:]:
        met = f"{len(rows)} targets in {beam.space}, {values['exact']} met exactly."
        lines = [f"{met} Mean proximity: {values['mean_proximity']:.1%}."]
        if (of_corpus := values.get("mean_corpus_proximity")) is not None:
            lines.append(f"The nearest training kernels have {of_corpus:.1%}.")
    else:
        lines = [f"// {shown(one.features)}\n{one.text}\n" for one in outcomes[0].survivors[:1]]
        lines.append(_line(rows[0]))
    folder = beam.trained.folder / "search"
    lines.append(f"The nearest kernels are in {folder}, and all in {search_rows.FILE}.")
    return Result(values, "\n".join(lines))


def write_survivors(beam: Beam, outcome: Outcome) -> str | None:
    """A file for each of the nearest, in order. Returns the first's path."""
    name = re.sub(r"[^\w-]+", "-", outcome.target.name, flags=re.ASCII).strip("-")[-80:]
    folder, target = f"search/{name}-{outcome.key[:6]}", outcome.target.features
    nearest = outcome.survivors[: beam.settings.beam_width]
    for rank, (text, features, gap, generation) in enumerate(nearest, 1):
        beam.trained.write_kernel(
            f"{folder}/{rank}.cl",
            text,
            f"Target ({beam.space}, by {beam.version}): {shown(target)}",
            f"This kernel: {shown(features)}",
            f"Distance {gap:.3g}, proximity {proximity(gap, target):.1%}, generation {generation}.",
        )
    return str(beam.trained.folder / folder / "1.cl") if outcome.survivors else None


def _targets(beam: Beam, settings: SearchSettings) -> list[Target]:
    trained, wanted = beam.trained, settings.targets
    if (split := (wanted.target or "").lower()) in ("test", "validation"):
        if not trained.corpus or not (kernels := trained.kernels(split)):
            raise InputError(f"--target={split} needs a run folder that held out a {split} split.")
        model = str(settings.searching.using.trained.model)
        seen = {kernel.text for kernel in memory.trained_on(model, [k.text for k in kernels])}
        kernels = [kernel for kernel in kernels if kernel.text not in seen]
        found = zip(kernels, trained.corpus.features(kernels, beam.space), strict=True)
        targets = numbered([Target(k.name, dict(f)) for k, f in found if f])
    else:
        targets = read_targets(trained.toolchain, wanted)
    refuse_idle_header(wanted.header, targets)
    if settings.known.skip_known:
        if not trained.corpus:
            raise InputError("--skip-known needs a run folder as --model.")
        count = len(targets)
        targets = [t for t in targets if all(gap for gap, _ in beam.nearest(t)[:1])]
        known = count - len(targets)
        logger.info("%d of %d targets are in the corpus already, and are dropped.", known, count)
    if not targets:
        raise InputError(f"No target is left of --target={wanted.target}.")
    return targets[: wanted.limit]


def _line(row: Mapping[str, Any]) -> str:
    if row["distance"] is None:
        return (
            f"{row['name']}: none of {row['candidates']:,} candidates compiled and wrote to memory."
        )
    beside = f"; the corpus has {row['corpus_proximity']:.1%}" if "corpus_proximity" in row else ""
    near = f"distance {row['distance']:.2f}, proximity {row['proximity']:.1%}"
    return f"{row['name']}: {near}, after {row['candidates']:,} candidates{beside}."


def _plot(beam: Beam, outcomes: Sequence[Outcome]) -> None:
    plots.of_distances(beam.trained.outputs, [outcome.distances for outcome in outcomes])
    targets = [outcome.target.features for outcome in outcomes]
    points: dict[str, Sequence[Features]] = {
        "corpus": [features for features, _ in beam.known],
        "samples": [survivor.features for outcome in outcomes for survivor in outcome.survivors],
        "targets": [target for target in targets if len(target) == len(SPACES[beam.space])],
    }
    plots.feature_map(beam.trained.outputs, "search", points)
