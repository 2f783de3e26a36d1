"""Pictures of kernels, of training and of searches, as PNG files."""

import contextlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from kcode.execution.opencl.lexer import lex
from kcode.metrics.features import GREWE_COUNTS, Features
from kcode.runs.outputs import Outputs
from kcode.tasks.kernel_synthesis.corpus import Kernel

if TYPE_CHECKING:  # It imports JAX, which `corpus` does without.
    from kcode.tasks.kernel_synthesis.filling import Filled

_STYLES: dict[str, dict[str, Any]] = {
    "corpus": {"color": "silver", "s": 10},
    "samples": {"color": "tab:blue", "s": 10},
    "targets": {"color": "tab:red", "s": 60, "marker": "x"},
}


def of_samples(outputs: Outputs, samples: Sequence["Filled"], corpus: Sequence[Kernel]) -> None:
    """`lengths.png`, `features.png` and `map.png`, of the samples that compile beside a corpus."""
    compiling = [sample for sample in samples if not sample.report.error]
    lengths = {
        "corpus": [k.tokens for k in corpus],
        "samples": [len(lex(s.text)) for s in compiling],
    }
    points: dict[str, Sequence[Features]] = {
        "corpus": [kernel.grewe for kernel in corpus if kernel.grewe],
        "samples": [sample.report.features["grewe"] for sample in compiling],
    }
    with _drawing(outputs, "plots/lengths.png") as axes:
        _histograms(axes, "tokens", lengths)
    with _drawing(outputs, "plots/features.png", 2, 3) as grid:
        for axes, name in zip(grid.flat, GREWE_COUNTS, strict=True):
            _histograms(axes, name, {k: [one[name] for one in v] for k, v in points.items()})
    feature_map(outputs, "plots", points)


def of_training(outputs: Outputs) -> None:
    """`training.png`."""
    records = [
        json.loads(line) for line in (outputs.folder / "metrics.jsonl").read_text().splitlines()
    ]
    with _drawing(outputs, "plots/training.png", 1, 3) as grid:
        panels = ("loss", "validation_loss"), ("compile_rate",), ("learning_rate",)
        for axes, names in zip(grid, panels, strict=True):
            for name in names:
                pairs = [(record["step"], record[name]) for record in records if name in record]
                points = np.array(pairs).reshape(-1, 2)
                axes.plot(*points.T, marker="o" * (len(points) < 50), label=name.replace("_", " "))
            axes.set_xlabel("step")
            axes.legend()


def of_distances(outputs: Outputs, paths: Sequence[Sequence[float]]) -> None:
    """`distance.png`, with a line for each target's least distance up to each generation."""
    with _drawing(outputs, "search/distance.png") as axes:
        for path in paths:
            axes.plot(path, marker=".")
        axes.set(xlabel="generation", ylabel="distance to the target", ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)


def feature_map(outputs: Outputs, folder: str, points: Mapping[str, Sequence[Features]]) -> None:
    """`map.png`: `corpus`, `samples` and `targets` on the principal axes of log(1 + features)."""
    groups = {
        name: np.log1p([list(p.values()) for p in each]) for name, each in points.items() if each
    }
    with _drawing(outputs, f"{folder}/map.png") as axes:
        if groups:
            every = np.concatenate(list(groups.values()))
            centred = every - every.mean(axis=0)
            principal = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
            for name, values in groups.items():
                axes.scatter(*(values @ principal).T, label=name, **_STYLES[name])
            axes.legend()
        axes.set(xlabel="first principal axis of log(1 + features)", ylabel="second")


def _histograms(axes: Any, label: str, groups: Mapping[str, Sequence[float]]) -> None:
    """The last bar holds the highest twentieth too."""
    if groups := {name: values for name, values in groups.items() if values}:
        top = max(1, int(np.percentile(np.concatenate(list(groups.values())), 95)))
        bins = np.arange(0, top + 1 + (width := -(-top // 30)), width) - 0.5
        for name, values in groups.items():
            weights, color = np.full(len(values), 1 / len(values)), _STYLES[name]["color"]
            axes.hist(
                np.minimum(values, top), bins, weights=weights, alpha=0.7, color=color, label=name
            )
        axes.legend()
    axes.set(xlabel=label, ylabel="share")


@contextlib.contextmanager
def _drawing(outputs: Outputs, name: str, rows: int = 1, columns: int = 1) -> Iterator[Any]:
    figure = Figure(figsize=(3 + 3 * columns, 2 + 2 * rows), layout="constrained")
    yield figure.subplots(rows, columns)
    figure.savefig(picture := io.BytesIO(), format="png")
    outputs.write(name, picture.getvalue(), optional=True)
