"""`kcode report RUN…`: one page that shows a run, or compares several."""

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
    from kcode.runs import storage
    from kcode.runs.outputs import is_report
    from kcode.runs.reports.files import read_run
    from kcode.runs.reports.page import page

    settings = ReportSettings.from_flat(call.given)
    runs, output = list(map(read_run, settings.runs)), storage.as_path(settings.output)
    with storage.reporting(f"write {output}"):
        if storage.is_taken(output) and not is_report(output):
            raise InputError(f"{output} exists and is no report of kcode's; give another --output.")
        storage.write(output, page(runs).encode())
    return Result({"report": str(output)}, f"The report is in {output}.")


REPORT = Verb(
    "Compare runs on one page.",
    ReportSettings,
    f"{__name__}:report",
    examples=("runs/mbpp runs/again --output=comparison.html",),
)
