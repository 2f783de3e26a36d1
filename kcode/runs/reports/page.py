"""Fills in the page. Every value passes through `_as_text` and Jinja's escaping."""

import collections
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from kcode.console import printable
from kcode.judging.comparison import headline
from kcode.runs.reports.curves import COLOURS, curves
from kcode.runs.reports.pairing import pairings
from kcode.runs.reports.private import without_credentials
from kcode.runs.reports.run import Example, Run

MOST_EXAMPLES = 100  # Of each verdict, and of the tasks that are fixed and broken.
MOST_CHARACTERS = 4000  # Of an example, and of its error.


class Gallery(NamedTuple):
    """A run's first examples of each verdict, and how many it has in all."""

    examples: list[Example]
    counts: dict[str, int]


def page(runs: Sequence[Run]) -> str:
    """One run's report, or a comparison of several."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    columns = [(run, column) for run in runs for column in run.columns()]
    return environment.get_template("page.html").render(
        runs=runs,
        columns=columns,
        scores=list(dict.fromkeys(name for _, one in reversed(columns) for name in one.scores)),
        verdicts=list({v: 0 for _, one in columns for v, count in one.verdicts.items() if count}),
        pairings=pairings(runs),
        headline=headline,
        most_examples=MOST_EXAMPLES,
        curves=curves(runs),
        colours=COLOURS,
        galleries=[_gallery(run) for run in runs],
        settings=_settings(runs),
        same_data=len({json.dumps(run.measured_on()) for run in runs if run.results}) < 2,
        most_characters=MOST_CHARACTERS,
    )


def _as_text(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value


def _gallery(run: Run) -> Gallery:
    counts, examples = collections.Counter[str](), []
    for example in run.examples():
        counts[example.verdict] += 1
        if counts[example.verdict] <= MOST_EXAMPLES:
            examples.append(example)
    return Gallery(examples, dict(counts.most_common()))


def _settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    """A run's settings that have a value, or those in which several runs differ."""
    each = [run.settings for run in runs]
    table = {
        name: [without_credentials(name, _shown(settings.get(name))) for settings in each]
        for name in sorted({name for settings in each for name in settings})
    }
    return {n: row for n, row in table.items() if (len(set(row)) > 1 if runs[1:] else row[0])}


def _shown(value: Any) -> str:
    if value is None or value == []:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
