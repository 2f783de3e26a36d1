"""What a beam search stores, and the outcome that is read from it."""

from typing import Any, NamedTuple

from kcode.metrics.features import proximity
from kcode.tasks.kernel_synthesis.targets import Target

FILE = "search.sqlite"
TABLES = {
    "searches": "sha TEXT UNIQUE, name TEXT, source TEXT, space TEXT, version TEXT, "
    "target JSON TEXT, model TEXT, settings JSON TEXT, start JSON TEXT",
    "generations": "search TEXT, generation INTEGER, candidates INTEGER, compiled INTEGER, "
    "distance REAL, feeds JSON TEXT, UNIQUE (search, generation)",
    "survivors": "search TEXT, generation INTEGER, sha TEXT, text TEXT, tokens INTEGER, "
    "features JSON TEXT, distance REAL, writes INTEGER, parent TEXT, UNIQUE (search, sha)",
    "candidates": "search TEXT, generation INTEGER, place INTEGER, parent TEXT, holed JSON TEXT, "
    "hidden INTEGER, new_ids JSON TEXT, text TEXT, error TEXT, features JSON TEXT, distance REAL, "
    "UNIQUE (search, generation, place)",
    "donors": "search TEXT, generation INTEGER, sha TEXT, text TEXT, counted JSON TEXT, "
    "UNIQUE (search, sha)",
}


class Survivor(NamedTuple):
    text: str
    features: dict[str, float]
    distance: float
    generation: int


class Outcome(NamedTuple):
    """`survivors` are all that any generation kept, nearest first. There may be none."""

    key: str
    target: Target
    survivors: list[Survivor]
    distances: list[float]  # The least so far, after each generation.
    candidates: int
    compiled: int

    def summary(self) -> dict[str, Any]:
        best = self.survivors[0] if self.survivors else None
        return {
            "name": self.target.name,
            "target": self.target.features,
            "distance": best and best.distance,
            "proximity": best and proximity(best.distance, self.target.features),
            "features": best and best.features,
            "generations": len(self.distances),
            "candidates": self.candidates,
            "compile_rate": self.compiled / self.candidates,
        }
