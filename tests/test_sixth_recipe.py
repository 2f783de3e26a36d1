"""A recipe written from docs/architecture.md gets all that the built-in ones have."""

import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import pytest

import kcode
import kcode.cli
import kcode.tasks

EXAMPLES = Path(__file__).parents[1] / "examples"
PACKAGE = "kcode.tasks.arithmetic"


@pytest.fixture(autouse=True)
def installed(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Make the example importable as if it had been moved into kcode/tasks/."""
    monkeypatch.setattr(kcode.tasks, "__path__", [*kcode.tasks.__path__, str(EXAMPLES)])
    yield
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]
    vars(kcode.tasks).pop("arithmetic", None)


def test_it_has_under_100_lines() -> None:
    files = list((EXAMPLES / "arithmetic").rglob("*.py"))
    assert {file.name for file in files} == {"__init__.py", "commands.py", "train.py"}
    assert sum(len(file.read_text().splitlines()) for file in files) < 100


def test_help_lists_it(capsys: pytest.CaptureFixture[str]) -> None:
    assert kcode.cli.main(["--help"]) == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert ["arithmetic", "Turn a sentence of arithmetic into a line of Python."] in lines


def test_a_dry_run_shows_examples_and_writes_nothing(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    folder = tmp_path / "run"
    assert kcode.cli.main(["arithmetic", "train", f"--output-dir={folder}", "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert "held_out: 32" in shown
    assert "answer = " in shown
    assert not folder.exists()


@pytest.mark.slow
def test_it_learns_reports_calls_back_and_resumes(tmp_path: Path) -> None:
    steps: list[int] = []
    counter = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: steps.append(step)
    )

    first = kcode.train("arithmetic", output_dir=tmp_path, callbacks=[counter])
    assert first["pass_rate"] >= 0.8
    assert len(steps) == first["steps"] > 0
    assert "pass rate" in (tmp_path / "report.html").read_text()
    assert "pass_rate" in (tmp_path / "model" / "README.md").read_text()

    steps.clear()
    again = kcode.train("arithmetic", output_dir=tmp_path, callbacks=[counter])
    assert not steps
    assert again["resumed_from_step"] == again["steps"] == first["steps"]
    assert again["pass_rate"] == first["pass_rate"]
