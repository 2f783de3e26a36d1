"""`explore.sqlite`, which holds all that `explore` knows. Its tables are in the manual."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from kcode.tasks.kernel_synthesis.active.labeller import Labeller, Labels
from kcode.tasks.kernel_synthesis.active.task import Example, Kernel, Point
from kcode.tasks.kernel_synthesis.stores import Store, digest

FILE = "explore.sqlite"

_POINT = "features JSON TEXT, bytes INTEGER, local_size INTEGER"
_EXAMPLE = (
    f"{_POINT}, label INTEGER, labeller TEXT, global_size INTEGER, "
    "cpu_ns REAL, gpu_ns REAL, cpu_transfer_ns REAL, gpu_transfer_ns REAL"
)
TABLES = {
    "run": "settings JSON TEXT, labeller JSON TEXT, members JSON TEXT",
    "committee": f"arm TEXT, round INTEGER, {_POINT}, votes JSON TEXT, entropy REAL, kernel TEXT, "
    "distance REAL, proximity REAL, UNIQUE (arm, round)",
    "timings": f"sha TEXT, place INTEGER, source TEXT, {_EXAMPLE}, error TEXT, UNIQUE (sha, place)",
    "task": f"arm TEXT, round INTEGER, source TEXT, {_EXAMPLE}, F1 REAL, F2 REAL, F3 REAL, "
    "F4 REAL, target JSON TEXT, distance REAL",
}


class Ledger:
    """Every row of labels names the labeller that made it."""

    def __init__(self, store: Store, labeller: Labeller) -> None:
        self.store, self.labeller = store, labeller

    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        """Asks the labeller once for each source and sizes."""
        sha = digest([kernel.text, local_size, global_sizes])
        query = "SELECT * FROM timings WHERE sha = ? ORDER BY place"
        if not self.store.rows(query, sha):
            examples, error = self.labeller.label(kernel, local_size, global_sizes)
            rows = [*map(dataclasses.asdict, examples), *[{"error": error}] * bool(error)]
            shared = {"sha": sha, "source": kernel.text, "labeller": self.labeller.identity["kind"]}
            with self.store.transaction():
                for place, row in enumerate(rows):
                    self.store.add("timings", place=place, **shared, **row)
        stored = self.store.rows(query, sha)
        return Labels(
            [_example(row) for row in stored if not row["error"]], stored[-1]["error"] or ""
        )

    def forget_rejections(self) -> None:
        """So that kernels which ran at no size are tried again."""
        self.store.rows("DELETE FROM timings WHERE place = 0 AND error IS NOT NULL")

    def add_examples(
        self, arm: str, number: int, kernel: Kernel, examples: Sequence[Example], **more: object
    ) -> None:
        shared = {"arm": arm, "round": number, "source": kernel.text, **more}
        for example in examples:
            inputs = {f"F{n}": value for n, value in enumerate(example.inputs, 1)}
            row = shared | inputs | dataclasses.asdict(example)
            self.store.add("task", labeller=self.labeller.identity["kind"], **row)

    def add_query(self, arm: str, number: int, query: Point, **more: object) -> None:
        self.store.add("committee", arm=arm, round=number, **dataclasses.asdict(query), **more)

    def examples(self, *arms: str, through: int | None = None) -> list[Example]:
        """In the order of their arrival, up to the end of a round."""
        rows = self.store.rows("SELECT * FROM task ORDER BY id")
        rows = [row for row in rows if through is None or row["round"] <= through]
        return [_example(row) for row in rows if row["arm"] in arms]

    def queries(self, arm: str) -> list[dict[str, Any]]:
        """The arm's finished rounds, each with how many `examples` it added."""
        rows = self.store.rows(
            "SELECT round, features, bytes, local_size, entropy, distance, proximity, "
            "(SELECT count(*) FROM task WHERE arm = c.arm AND round = c.round) AS examples "
            "FROM committee AS c WHERE arm = ? ORDER BY round",
            arm,
        )
        return [dict(row) for row in rows]


def _example(row: Any) -> Example:
    return Example(**{field.name: row[field.name] for field in dataclasses.fields(Example)})
