"""Which tasks two runs have in common, if any, and what changed on them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kcode.config.settings import flag
from kcode.judging.comparison import Row, against_bm25, by_task, compare, score
from kcode.judging.protocols import listed
from kcode.runs.reports.private import without_credentials
from kcode.runs.reports.run import Example, Run, example

# A row's `hole`, the name of its comparison in the results, and its metric. A match has `passed`.
_KINDS = (
    ("line", "comparison", "exact_match"),
    (None, "task_comparison", None),
    ("block", "block_comparison", "block_exact_match"),
)


class Change(NamedTuple):
    """A task that was fixed or broken. Each side has an output, and how its samples fared."""

    id: str
    text: str
    sides: Sequence[tuple[Example, str]]


class Pairing(NamedTuple):
    """The `comparison` of two runs, or None. `note` says why not, or what it leaves out."""

    before: Run
    after: Run
    comparison: dict[str, Any] | None
    note: str = ""

    def changes(self, kind: str, most: int) -> list[Change]:
        """The first that are `fixed` or `broken`: one side's best sample, and the other's worst."""
        assert self.comparison is not None
        metric, match = self.comparison["metric"], _match(self.before, self.after)
        texts = {t.get("id"): t.get("text") for t in (*self.before.tasks, *self.after.tasks)}
        sides = by_task(self.before.samples), by_task(self.after.samples)

        def shown(rows: list[Row], is_better: bool) -> tuple[Example, str]:
            scores = [score(row, metric, match) or 0 for row in rows]
            row = rows[scores.index(max(scores) if is_better else min(scores))]
            return example(row, 0), f"{sum(scores)} of {len(rows)} samples pass" * bool(rows[1:])

        return [
            Change(
                key,
                texts.get(key) or sides[1][key][0].get("query", ""),
                [shown(sides[0][key], kind == "broken"), shown(sides[1][key], kind == "fixed")],
            )
            for key in self.comparison[kind][:most]
        ]


def pairings(runs: Sequence[Run]) -> list[Pairing]:
    """Each later run against the first, or a single run against its own baseline."""
    first, *others = runs
    if others:
        return [_paired(first, other) for other in others]
    if first.samples and "bm25_rank" in first.samples[0]:
        rows = [{**row, "rank": row["bm25_rank"]} for row in first.samples]
        before = first._replace(name="BM25", samples=rows)
        return [Pairing(before, first._replace(name="the model"), against_bm25(first.samples))]
    before = first._replace(name="before", samples=first.baseline)
    comparison = _compare(by_task(before.samples), by_task(first.samples), _match(first, first))
    return [Pairing(before, first._replace(name="after"), comparison)] if comparison else []


def comparisons(before: Iterable[Row], after: Iterable[Row]) -> dict[str, Any]:
    """Of rows that may be of holes. `comparison` is of the lines, if there are any."""
    return _comparisons(by_task(before), by_task(after), "strict")


def _comparisons(
    old: Mapping[str, list[Row]], new: Mapping[str, list[Row]], match: str
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for hole, name, metric in _KINDS:
        own = {key: rows for key, rows in new.items() if rows[0].get("hole") == hole}
        if comparison := compare(old, own, match):
            found[name] = comparison | ({"metric": metric} if metric else {})
    return {"comparison": next(iter(found.values()), None)} | found


def _compare(
    old: Mapping[str, list[Row]], new: Mapping[str, list[Row]], match: str
) -> dict[str, Any] | None:
    return _comparisons(old, new, match)["comparison"]


def _paired(before: Run, after: Run) -> Pairing:
    def refused(reason: str) -> Pairing:
        return Pairing(before, after, None, f"Not paired: {reason}.")

    for run in before, after:
        if not (run.results and run.samples):
            lacks = "no score for each task" if run.results else "no results yet"
            return refused(f"{run.name} has {lacks}")
    old, new = by_task(before.samples), by_task(after.samples)
    if not (shared := [key for key in new if key in old]):
        return refused("they have no task in common")
    if "rank" in after.samples[0] and _pools(before) != _pools(after):
        return refused("they did not rank the same queries among the same functions")
    notes = []
    if before.tasks and after.tasks:
        first, second = ({t.get("id"): t.get("digest") for t in r.tasks} for r in (before, after))
        other = dict.fromkeys(key for key in shared if first.get(key) != second.get(key))
        if len(other) == len(shared):
            return refused("their tasks share ids, but have other texts or tests")
        new = {key: rows for key, rows in new.items() if key not in other}
        which = f"{len(other):,} tasks whose text or tests differ ({listed(list(other))})"
        notes += [f"Left out: {which}."] * bool(other)
    elif "rank" not in after.samples[0]:
        if difference := _other_data(before, after):
            return refused(f"their tasks share ids, but {difference}")
        if not (_fingerprint(before) and _fingerprint(after)):
            notes.append("Paired by the data's name, as the tasks themselves were not both stored.")
    if not (comparison := _compare(old, new, _match(before, after))):
        return refused("no task has a score of the same kind in both")
    if alone := len(old) + len(by_task(after.samples)) - 2 * len(shared):
        notes.append(f"Left out: {alone:,} tasks that only one of them scored.")
    return Pairing(before, after, comparison, " ".join(notes))


def _other_data(before: Run, after: Run) -> str:
    """What shows that two runs' data differ, where one has no digests of its tasks."""
    first, second = _source(before), _source(after)
    if _fingerprint(before) and _fingerprint(before) == _fingerprint(after):
        del first["data"]  # A copy has another name.
    for name in (name for name in first if name in second and first[name] != second[name]):
        return f"{flag(name)} is {first[name]} in one and {second[name]} in the other"
    if _fingerprint(before) and _fingerprint(after) and "data" in first:
        return f"{first['data']} was not the same for both (its fingerprints differ)"
    return ""


def _source(run: Run) -> dict[str, str]:
    data = os.path.normpath(without_credentials("", str(run.results.get("data"))))
    fields = ("id_field", "text_field", "tests_field", "setup_field", "src_lang")
    chosen = {name: run.settings[name] or "the usual" for name in fields if name in run.settings}
    return {"data": data, **chosen}


def _fingerprint(run: Run) -> str | None:
    return run.config.get("inputs", {}).get("data")


def _pools(run: Run) -> tuple[Any, ...]:
    """BM25 depends on no model, so it gives the same ranks wherever the pools are the same."""
    return run.results.get("pool"), [(r.get("query"), r.get("bm25_rank")) for r in run.samples]


def _match(before: Run, after: Run) -> str:
    return "lax" if before.results.get("match") == after.results.get("match") == "lax" else "strict"
