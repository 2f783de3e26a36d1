"""A recipe written from docs/architecture.md gets all that the built-in ones have."""

import sys
from pathlib import Path

import keras
import pytest

import kcode.cli
import kcode.tasks
from kcode.models.sources import SCRATCH

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """Make the example importable as if it had been moved into kcode/tasks/."""
    monkeypatch.setattr(kcode.tasks, "__path__", [*kcode.tasks.__path__, str(EXAMPLES)])
    yield
    for name in [name for name in sys.modules if name.startswith("kcode.tasks.arithmetic")]:
        del sys.modules[name]
    vars(kcode.tasks).pop("arithmetic", None)


def test_it_has_under_60_lines():
    files = list((EXAMPLES / "arithmetic").rglob("*.py"))
    assert {file.name for file in files} == {"__init__.py", "commands.py", "recipe.py"}
    assert sum(len(file.read_text().splitlines()) for file in files) < 60


def test_help_lists_it_and_a_dry_run_shows_examples_and_writes_nothing(tmp_path, capsys):
    assert kcode.cli.main(["--help"]) == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert ["arithmetic", "Turn a sentence of arithmetic into a line of Python."] in lines
    assert kcode.cli.main(["arithmetic", "train", f"--output-dir={tmp_path}/run", "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert "test: 32" in shown
    assert "answer =" in shown
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_it_learns_reports_calls_back_and_resumes(tmp_path, monkeypatch):
    smaller = {"num_hidden_layers": 1, "intermediate_size": 64}
    monkeypatch.setitem(SCRATCH, "scratch-llama", SCRATCH["scratch-llama"] | smaller)
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    first = kcode.train("arithmetic", output_dir=tmp_path, callbacks=[counter])
    assert first["before"]["pass@1"] == 0
    assert first["pass@1"] >= 0.8
    assert len(steps) == first["steps"] > 0
    assert "pass@1" in (tmp_path / "report.html").read_text()
    assert "pass@1" in (tmp_path / "model" / "README.md").read_text()

    steps.clear()
    again = kcode.train("arithmetic", output_dir=tmp_path, callbacks=[counter])
    assert not steps
    assert again["resumed_from_step"] == again["steps"] == first["steps"]
    assert (again["before"], again["pass@1"]) == (first["before"], first["pass@1"])
