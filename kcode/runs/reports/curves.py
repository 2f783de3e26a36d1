"""What runs logged at each step, as one picture."""

import base64
import io
import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kcode.console import printable
from kcode.runs.reports.run import Run

COLOURS = list(TABLEAU_COLORS.values())  # A run's, by its place.

_DRAWN = "loss", "reward", "kl", "perplexity", "compile_rate", "learning_rate"
_MOST_POINTS = 400
_ACROSS = 3
# The salt makes the picture's ids, and so its bytes, the same each time.
_STYLE = {"svg.hashsalt": "kcode", "svg.fonttype": "none", "text.parse_math": False}


def points(run: Run, name: str) -> list[np.ndarray]:
    """For each stretch of one phase, `[2, points]` steps and values, averaged if many."""
    stretches: list[list[tuple[float, float]]] = []
    phase = object()
    for record in (record for record in run.metrics if record.get(name) is not None):
        # A training loss means something else in each phase, and a validation score does not.
        if not stretches or (record.get("phase") != phase and name == "loss"):
            stretches.append([])
        phase = record.get("phase")
        stretches[-1].append((record["step"], record[name]))
    start = (run.results.get("before") or {}).get(name)
    # A run of several phases keeps the scores of a later step as those before.
    if stretches and start is not None and "best_phase" not in run.results:
        stretches[0].insert(0, (0, start))
    groups = (
        np.array_split(np.array(one, float), min(len(one), _MOST_POINTS)) for one in stretches
    )
    return [np.transpose([group.mean(axis=0) for group in parts]) for parts in groups]


def curves(runs: Sequence[Run]) -> str | None:
    """The address of an SVG picture that holds it whole, or None if nothing was logged."""
    logged = {name for run in runs for record in run.metrics for name in record}
    validated = sorted(name for name in logged if name.startswith("validation_"))
    if not (names := [n for n in (_DRAWN[0], *validated, *_DRAWN[1:]) if n in logged]):
        return None
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        rows = math.ceil(len(names) / _ACROSS)
        # Every place is given, as measuring the labels takes longer than drawing them.
        figure = Figure(figsize=(11, 2.8 * rows))
        figure.subplots_adjust(0.075, 0.18 / rows, 0.98, 1 - 0.15 / rows, wspace=0.3, hspace=0.49)
        for place, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, _ACROSS, place, xlabel="step")
            # The padding is for an axis' scale, such as 1e-5.
            axes.set_title(printable(name).replace("_", " "), loc="left", y=1, pad=15)
            axes.xaxis.set_label_coords(0.5, -0.15)
            axes.spines[["top", "right"]].set_visible(False)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            for run, colour in zip(runs, COLOURS, strict=False):
                for line in points(run, name):
                    axes.plot(*line, color=colour, marker="o" * (line.shape[1] < 20), ms=4)
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
