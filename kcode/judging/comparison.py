"""Pairs two models' rows of `samples.jsonl` by their task, and says what changed."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from kcode.judging.protocols import listed
from kcode.metrics.paired import paired

Row = Mapping[str, Any]

_LABELS = {"mrr": "MRR", "pass_rate": "pass rate", "compile_rate": "compile rate"}


def by_task(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """A query has no id, and goes by its number."""
    tasks = collections.defaultdict(list)
    for number, row in enumerate(rows, 1):
        tasks[str(row.get("task_id", row.get("id", number)))].append(row)
    return dict(tasks)


def score(row: Row, metric: str, match: str = "strict") -> float | None:
    """What one row adds to a metric, or None if it has no part in it."""
    if metric == "mrr":
        return 1 / row["rank"] if row.get("rank") else None
    if metric == "pass@1":
        return row["verdict"] == "passed" if {"task_id", "verdict"} <= row.keys() else None
    return row.get(f"passes_{match}" if metric == "pass_rate" else "compiles")


def compare(
    before: Mapping[str, list[Row]], after: Mapping[str, list[Row]], match: str = "strict"
) -> dict[str, Any] | None:
    """The `comparison` of two results of `by_task`, or None if no task has a score in both.

    Translations that have no tests are compared by whether they compile.
    """
    shared = [key for key in after if key in before]
    for metric in "pass@1", "mrr", "pass_rate", "compile_rate":
        old, new = (
            {key: s for key in shared if (s := _scores(side[key], metric, match))}
            for side in (before, after)
        )
        if ids := [key for key in new if key in old]:
            found = paired([old[key] for key in ids], [new[key] for key in ids])
            return {
                "metric": metric,
                "tasks": len(ids),
                "difference": found.difference,
                "interval": list(found.interval),
                "p_value": found.p_value,
                "fixed": [key for key, d in zip(ids, found.differences, strict=True) if d > 0],
                "broken": [key for key, d in zip(ids, found.differences, strict=True) if d < 0],
            }
    return None


def against_bm25(rows: Iterable[Row]) -> dict[str, Any]:
    """The `comparison` of a search's ranks with those that BM25 gave the same answers."""
    own = by_task(rows)
    plain = by_task({"rank": row["bm25_rank"]} for (row,) in own.values())
    return {"against": "BM25", **(compare(plain, own) or {})}


def headline(comparison: Mapping[str, Any]) -> str:
    """
    >>> headline(compare(*(by_task([{"task_id": 1, "verdict": v}]) for v in ("error", "passed"))))
    'Difference in pass@1 on the same 1 tasks: +1.000 (95% interval -0.734 to +1.000), p = 1.'
    """
    metric = comparison["metric"]
    against = f" from {comparison['against']}'s" if "against" in comparison else ""
    on = f"{comparison['tasks']:,} {'queries' if metric == 'mrr' else 'tasks'}"
    label = _LABELS.get(metric, metric)
    return f"Difference{against} in {label} on the same {on}: {measured(comparison)}."


def measured(comparison: Mapping[str, Any]) -> str:
    """A `difference`, with its `interval` and `p_value`."""
    ends, p_value = "{:+.3f} to {:+.3f}".format(*comparison["interval"]), comparison["p_value"]
    chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3g}"
    return f"{comparison['difference']:+.3f} (95% interval {ends}), {chance}"


def comparison_lines(comparison: Mapping[str, Any] | None) -> list[str]:
    """What stands under a table of the two."""
    if not comparison:
        return []
    changes = {"Fixed": comparison["fixed"], "Broken": comparison["broken"]}
    if comparison["metric"] == "mrr":
        counts = map(len, changes.values())
        return [headline(comparison), "Ranked higher: {:,}. Ranked lower: {:,}.".format(*counts)]
    return [headline(comparison)] + [
        f"{word}: {len(ids):,}" + f" ({listed(ids)})" * bool(ids) + "."
        for word, ids in changes.items()
    ]


def _scores(rows: Iterable[Row], metric: str, match: str) -> list[float]:
    return [value for row in rows if (value := score(row, metric, match)) is not None]
