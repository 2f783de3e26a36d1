"""From the outcomes of samples to pass@k, and the counts of each verdict."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.errors import InputError
from kcode.execution.program import Outcome, Verdict
from kcode.metrics.pass_at_k import interval, pass_at_k

USUAL_KS = (1, 5, 10, 100)


def summarize(
    outcomes: Mapping[str, Sequence[Outcome]],
    ks: Sequence[int] | None = None,
    codes: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Any]:
    """Scores each task's samples, weighting tasks equally however many samples they have.

    pass@1 is always given. `ks` defaults to n, the fewest samples of any task, and the usual values
    below it. An outcome does not show that a sample was empty, so `parse_rate` counts an empty one
    as parsed unless `codes` holds the samples, laid out as `outcomes` is.
    """
    ks = usable_ks(ks, {task: len(own) for task, own in outcomes.items()})
    verdicts = collections.Counter(one.verdict for task in outcomes.values() for one in task)
    counts = [
        (len(task), sum(one.verdict == Verdict.PASSED for one in task))
        for task in outcomes.values()
    ]
    summary: dict[str, Any] = {"tasks": len(outcomes), "samples": verdicts.total()}
    for k in ks:
        scores = [pass_at_k(samples, passed, k) for samples, passed in counts]
        summary[f"pass@{k}"] = statistics.fmean(scores)
        summary[f"pass@{k}_interval"] = list(interval(scores))
    summary["outcomes"] = {verdict.value: verdicts[verdict] for verdict in Verdict}
    parsed = sum(
        one.verdict != Verdict.SYNTAX_ERROR and (codes is None or bool(codes[task][i].strip()))
        for task, samples in outcomes.items()
        for i, one in enumerate(samples)
    )
    summary["parse_rate"] = parsed / verdicts.total()
    summary["shared_tasks"] = sum(any(one.is_shared for one in own) for own in outcomes.values())
    return summary


def usable_ks(ks: Sequence[int] | None, counts: Mapping[str, int]) -> list[int]:
    """The k of each pass@k, for tasks with so many samples. It refuses one that is too large."""
    if not counts:
        raise InputError("There are no samples to score; give at least one.")
    poorest = min(counts, key=counts.__getitem__)
    n = counts[poorest]
    ks = sorted({1, *([k for k in (*USUAL_KS, n) if 1 <= k <= n] if ks is None else ks)})
    if ks[0] < 1:
        raise InputError(f"pass@{ks[0]} is undefined; ask for a k of at least 1.")
    if ks[-1] > n:
        raise InputError(
            f"pass@{ks[-1]} needs {ks[-1]} samples of every task, and task {poorest} has {n}; "
            "give more samples, or ask for a smaller k."
        )
    return ks
