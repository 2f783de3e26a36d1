"""`kcode report RUN…`: one page that shows a run, or compares several."""

from typing import Any

from kcode.config.command import Call, Result, Verb
from kcode.config.settings import Settings, setting
from kcode.errors import InputError

_MOST_RUNS = 10  # As many as have colours of their own.


class ReportSettings(Settings):
    """General."""

    runs: tuple[str, ...] = setting(
        (), "Run folders, local or gs://, or their evaluations/N.", positional=True
    )
    output: str = setting("report.html", "The page to write.")
    json: bool = setting(False, "Prints the result as one JSON object.")

    def __post_init__(self) -> None:
        if not 1 <= len(self.runs) <= _MOST_RUNS:
            raise InputError(f"Give 1 to {_MOST_RUNS} run folders, as in: kcode report runs/mbpp")


def report(call: Call) -> Result:
    from kcode.judging.comparison import comparison_lines
    from kcode.runs import storage
    from kcode.runs.outputs import is_report
    from kcode.runs.reports.files import read_run
    from kcode.runs.reports.page import page
    from kcode.runs.reports.pairing import pairings

    settings = ReportSettings.from_flat(call.given)
    runs, output = list(map(read_run, settings.runs)), storage.as_path(settings.output)
    with storage.reporting(f"write {output}"):
        if storage.is_taken(output) and not is_report(output):
            raise InputError(f"{output} exists and is no report of kcode's; give another --output.")
        storage.write(output, page(runs).encode())
    values: dict[str, Any] = {"report": str(output)}
    blocks, found = [], []
    for before, after, comparison, note in pairings(runs):
        title = f"From {before.name} to {after.name}:"
        blocks.append("\n".join(filter(None, [title, *comparison_lines(comparison), note])))
        found.append({"comparison": comparison} | ({"comparison_note": note} if note else {}))
    if len(found) > 1:
        values["comparisons"] = [{"run": run.name} | found[i] for i, run in enumerate(runs[1:])]
    elif found:
        values |= found[0]
    return Result(values, "\n\n".join([*blocks, f"The report is in {output}."]))


REPORT = Verb(
    "Compare runs on one page.",
    ReportSettings,
    f"{__name__}:report",
    examples=("runs/mbpp runs/again --output=comparison.html",),
)
