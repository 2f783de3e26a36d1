"""Tells a table's targets from what people add to one: remarks, row numbers and totals."""

import difflib
import logging
import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kcode.metrics.features import SPACES

logger = logging.getLogger(__name__)

_REMARKS = re.compile(
    r"(?i)(remark|note|comment|description|source|file|suite|date)s?|id|index|no\.?|#|unnamed.*|"
)
_TOTAL = re.compile(r"(?i)(grand |sub-?)?totals?\b.*")
# These may be kernels' names, so the row must also hold what its name says.
_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    r"sum|all|overall|Σ|": math.fsum,
    r"mean|average|avg": statistics.fmean,
    r"median": statistics.median,
    r"min(imum)?": min,
    r"max(imum)?": max,
}


class Row(NamedTuple):
    where: str
    name: str | None  # None in a table without that column.
    cells: Mapping[str, object]  # Those that are not empty.
    is_flat: bool  # Or else a program wrote it, with its `features` apart.


def plain_rows(rows: Sequence[Row], space: str) -> list[Row]:
    """Without summary rows and columns of remarks. A misspelled feature stays, to be refused."""
    kept = list[Row]()
    for row in rows:
        if row.is_flat and _is_summary(row, kept, space):
            logger.warning("%s sums up other rows, and is not a target.", row.where)
        else:
            kept.append(row)
    columns = dict.fromkeys(key for row in kept for key in row.cells)
    if not any(_is_feature(key, space) for key in columns):
        return kept
    if remarks := [key for key in columns if _is_remark(key, kept, space)]:
        logger.warning("These columns hold no feature, and are not read: %s.", remarks)
    return [r._replace(cells={k: v for k, v in r.cells.items() if k not in remarks}) for r in kept]


def _is_summary(row: Row, above: Sequence[Row], space: str) -> bool:
    """Its label is its name, or without one any text in it."""
    texts = [str(value) for value in row.cells.values() if _number(value) is None]
    labels = [text.strip(" :.") for text in ([row.name] if row.name else texts)]
    if row.name or any(_number(v) is None for k, v in row.cells.items() if _is_feature(k, space)):
        if above and any(map(_TOTAL.fullmatch, labels)):
            return True
    elif above[1:] and any(map(_TOTAL.fullmatch, labels)) and _holds(row, above, math.fsum, space):
        return True
    if row.name == "" and all(other.name for other in above):
        labels.append("")
    return len(above) > 1 and any(
        re.fullmatch(pattern, label, re.IGNORECASE) and _holds(row, above, summary, space)
        for pattern, summary in _SUMMARIES.items()
        for label in labels
    )


def _holds(
    row: Row, above: Sequence[Row], summary: Callable[[Sequence[float]], float], space: str
) -> bool:
    """Whether each of its counts is that summary of its column, up to rounding."""
    agreements = []
    for key, value in row.cells.items():
        column = [n for other in above if (n := _number(other.cells.get(key))) is not None]
        is_count = _is_feature(key, space) and key.strip().upper() not in ("F2", "F4")
        if is_count and column and (number := _number(value)) is not None:
            agreements.append(abs(summary(column) - number) <= 0.5)
    return bool(agreements) and all(agreements)


def _is_remark(key: str, rows: Sequence[Row], space: str) -> bool:
    if _is_feature(key, space) or _REMARKS.fullmatch(key.strip()):
        return not _is_feature(key, space)
    if difflib.get_close_matches(
        key.lower(), [name.lower() for name in SPACES[space]], cutoff=0.75
    ):
        return False
    return any(key in row.cells and _number(row.cells[key]) is None for row in rows)


def _is_feature(key: str, space: str) -> bool:
    return key.strip().lower() in map(str.lower, SPACES[space])


def _number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None
