"""Whether tuning paid: the tuned model against each thing that a user could do without it."""

from collections.abc import Mapping, Sequence
from typing import Any

from kcode.judging.comparison import by_task, compare, measured

RIVALS = {
    "untuned": "the untuned model",
    "bm25": "BM25",
    "blend": "the untuned model blended with BM25",
}
_CHANCE = 0.05


def payoff(tuned: Sequence[int], rivals: Mapping[str, Sequence[int]], split: str) -> dict[str, Any]:
    """From the ranks of the same answers. It `paid` if it beat every rival beyond chance.

    A win on queries that it trained on, or that chose its step, shows nothing: `paid` is then None.
    """
    found: dict[str, Any] = {}
    for name in RIVALS:
        before, after = (by_task({"rank": r} for r in ranks) for ranks in (rivals[name], tuned))
        comparison = compare(before, after) or {}
        found[name] = {"mrr": sum(1 / rank for rank in rivals[name]) / len(tuned)}
        found[name] |= {key: comparison[key] for key in ("difference", "interval", "p_value")}
    has_won = all(map(_is_beaten, found.values()))
    return {"paid": None if has_won and split != "test" else has_won, **found}


def payoff_lines(found: Mapping[str, Any]) -> list[str]:
    lines = [
        f"Against {label} ({found[name]['mrr']:.3f}): {measured(found[name])}."
        for name, label in RIVALS.items()
    ]
    if found["paid"] is None:
        return [*lines, "Only a test split can show that tuning paid: the run has used this one."]
    if found["paid"]:
        return [*lines, "Tuning paid: its MRR is above all three, beyond chance."]
    best = max((n for n in RIVALS if not _is_beaten(found[n])), key=lambda n: found[n]["mrr"])
    how = "no higher than" if found[best]["difference"] <= 0 else "within chance of"
    return [*lines, f"Tuning did not pay: its MRR is {how} that of {RIVALS[best]}."]


def _is_beaten(rival: Mapping[str, Any]) -> bool:
    return bool(rival["difference"] > 0 and rival["p_value"] < _CHANCE)
