"""What `--target` stands for, and the features of the kernels in a user's files."""

import collections
import difflib
import json
import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kcode.data.records import EXTENSIONS, Record, extension, read_records
from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.splitting import definitions
from kcode.execution.opencl.toolchain import Report, Source, Toolchain
from kcode.execution.pool import Job
from kcode.judging.values import unpacked
from kcode.metrics.features import GREWE_COUNTS, SPACES, grid_walk, with_ratios
from kcode.tasks.kernel_synthesis.preparing import expanding, programs
from kcode.tasks.kernel_synthesis.settings import TargetSettings
from kcode.tasks.kernel_synthesis.sources import FIELDS, read_sources
from kcode.tasks.kernel_synthesis.target_tables import Row, plain_rows

logger = logging.getLogger(__name__)


class Target(NamedTuple):
    """A point in a feature space. A feature that it does not name is free."""

    name: str
    features: dict[str, float]
    source: str = ""  # The file of the kernel that it was taken from.


def read_targets(toolchain: Toolchain, settings: TargetSettings) -> list[Target]:
    """Of a vector, a file of vectors, kernels or `grid`. Repeated names get -1, -2, …"""
    if (targets := typed_targets(settings)) is None:
        given = str(settings.target).strip()
        path = Path(os.path.expanduser(given))
        if extension(path) in EXTENSIONS and not path.is_dir() and not _holds_text(path):
            targets = _listed(path, settings.space)
        else:
            targets = measured(toolchain, given, settings)[0]
    return numbered(targets)


def typed_targets(settings: TargetSettings) -> list[Target] | None:
    """Of a vector or `grid`, which the flags hold in full. None for any other `--target`."""
    given, space = (settings.target or "").strip(), settings.space
    if not given:
        raise InputError("Give a --target, such as comp=30,rational=2,mem=8 or a kernel's file.")
    if given.lower() == "grid":
        if space != "grewe":
            raise InputError(
                "The grid is in Grewe's space; drop --space, or give another --target."
            )
        return [Target(f"grid-{n}", point) for n, point in enumerate(grid_walk(), 1)]
    if not os.path.exists(os.path.expanduser(given)) and ("=" in given or given.startswith("{")):
        return [Target("target", _vector(_typed(given), space, "--target"))]
    return None


def numbered(targets: Sequence[Target]) -> list[Target]:
    result: dict[str, Target] = {}
    repeats = collections.Counter[str]()
    for target in targets:
        name = target.name
        while name in result:
            repeats[target.name] += 1
            name = f"{target.name}-{repeats[target.name]}"
        result[name] = target._replace(name=name)
    return list(result.values())


def measured(
    toolchain: Toolchain, name: str, settings: TargetSettings
) -> tuple[list[Target], list[dict[str, str]]]:
    """The kernels in some sources as they stand, and the `file` and `error` of each failure."""
    skipped, space = Skipped(), settings.space
    toolchain.version(space)
    sources = [p for source in read_sources(name, skipped) for p in programs(source)]
    if settings.header is not None:
        sources = _with_header(sources, settings.header)
    kernels, failures = [], []
    jobs = [_measuring(toolchain, source, space) for source in sources]
    for source, reports in zip(sources, toolchain.run(jobs), strict=True):
        for report in reports:
            kernels += [Target(k, found[space], source.path) for k, found in report.kernels.items()]
            failures += [{"file": source.path, "error": report.error}] * bool(report.error)
    shown = "".join(f"\n  {one['file']}: {one['error']}" for one in failures[:10])
    shown += f"\n  and {len(failures) - 10:,} more" * (len(failures) > 10)
    if not kernels:
        advice = " If it needs declarations from elsewhere, give them as --header."
        said = f"No kernel in {name} compiles.{advice}" if failures else f"{name} holds no kernel."
        raise InputError(f"{said}{shown}{skipped}")
    if failures or skipped.counts:
        logger.warning("Left out of %s:%s%s", name, shown, skipped)
    return kernels, failures


def _measuring(toolchain: Toolchain, source: Source, space: str) -> Job[list[Report]]:
    """If a file fails whole, each of its kernels is tried with the declarations before it."""
    whole = yield from toolchain.measuring(source, [space])
    if not whole.error or not any(definitions(source.text)):
        return [whole]
    try:
        text, reports = (yield from expanding(toolchain, source)).get("text", ""), []
    except InputError as missing:
        return [whole._replace(error=f"{whole.error}. Its kernels were not tried apart: {missing}")]
    for name, tokens, header in definitions(text):
        report = yield from toolchain.measuring(Source(formatted(header + tokens)), [space])
        error = report.error and f"{name}: {report.error.split(': ', 1)[-1]}"
        reports.append(report._replace(error=error))
    if any(report.error for report in reports) and reports[1:]:
        return reports
    # The fault is in the only kernel or in none, and the whole file's error has its line.
    return [whole, *(report for report in reports if not report.error)]


def _with_header(sources: Sequence[Source], name: str) -> list[Source]:
    skipped = Skipped()
    if not os.path.isfile(os.path.expanduser(name)) or not (read := [*read_sources(name, skipped)]):
        raise InputError(f"--header={name} is not a file of text.{skipped}")
    files = {f".header/{path}": text for path, text in read[0].headers.items()}
    own = ".header/" + re.sub(r"[^\w.-]", "_", read[0].path)
    files[own], first = read[0].text, f'#include "{own}"\n#line 1\n'
    return [Source(first + text, path, {**headers, **files}) for text, path, headers in sources]


def _typed(text: str) -> Mapping[str, object]:
    try:
        if text.startswith("{"):
            pairs = json.loads(text, object_pairs_hook=list)
        else:
            pairs = [part.split("=") for part in text.split(",") if part.strip()]
        values = {name.strip(): value for name, value in pairs}
    except ValueError:
        raise InputError(
            f"--target={text} is not a file, nor a vector like comp=30,mem=8."
        ) from None
    if len(values) < len(pairs):
        raise InputError(f"--target={text} names a feature twice.")
    return values


def _holds_text(path: Path) -> bool:
    """Whether a record file has kernels and not vectors."""
    first = next(read_records(path), Record({}, ""))
    return any(map(first.find, FIELDS)) and not first.has("features")


def _listed(path: Path, space: str) -> list[Target]:
    """A record is a vector, has one as `features`, or lists `kernels` as `features` does."""
    rows = []
    for record in read_records(path):
        listed = unpacked(record.get("kernels"))
        for fields in listed if isinstance(listed, list) else [record.fields]:
            one = Record(fields if isinstance(fields, dict) else {}, record.where)
            rest = {k: v for k, v in one.fields.items() if k != one.find("name")}
            values = unpacked(one.get("features")) or rest
            # A table has every column, also for a free feature.
            cells = values.items() if isinstance(values, dict) else ()
            filled = {k: v for k, v in cells if v is not None and str(v).strip()}
            is_named = one.has("name") and str(one.get("name")).strip()
            name = one.key("name") if is_named else "" if one.find("name") else None
            rows.append(Row(record.where, name, filled, is_flat=values is rest))
    targets = [
        Target(name or path.stem, _vector(cells, space, where))
        for where, name, cells, _ in plain_rows(rows, space)
    ]
    if not targets:
        raise InputError(f"{path} holds no target.")
    return targets


def _vector(values: object, space: str, where: str) -> dict[str, float]:
    """With all six of Grewe's counts, the ratios follow."""
    if not values or not isinstance(values, dict):
        raise InputError(f"{where} names no feature. Those of {space}: {', '.join(SPACES[space])}.")
    known, vector = {name.lower(): name for name in SPACES[space]}, dict[str, float]()
    for key, value in values.items():
        if (name := known.get(key.strip().lower())) is None:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"Did you mean {known[close[0]]}? " if close else ""
            raise InputError(
                f"{where}: {key!r} is not a feature of --space={space}. {hint}They are: "
                f"{', '.join(SPACES[space])}."
            )
        if name in vector:
            raise InputError(f"{where} names a feature twice: {name}.")
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e15:
            raise InputError(f"{where}: {name} is {value!r}; give a number, 0 or more.")
        vector[name] = int(number) if number.is_integer() else number
    if set(GREWE_COUNTS) <= vector.keys():
        vector = with_ratios(vector) | vector
    return {name: vector[name] for name in SPACES[space] if name in vector}


def shown(features: Mapping[str, float]) -> str:
    """In the large spaces, without the zeros."""
    return ", ".join(f"{name} {v:g}" for name, v in features.items() if v or len(features) < 10)
