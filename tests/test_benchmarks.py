"""Most benchmarks are too long to run here, and so would not notice that a name has moved."""

import ast
import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").rglob("*.py"))


def test_what_they_import_from_kcode_exists():
    imported = [
        (script.name, node.module, alias.name)
        for script in SCRIPTS
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kcode.")
        for alias in node.names
    ]
    assert len(imported) > len(SCRIPTS)
    for script, name, member in imported:
        module = importlib.import_module(name)
        is_module = hasattr(module, "__path__") and importlib.util.find_spec(f"{name}.{member}")
        assert is_module or hasattr(module, member), (script, name, member)


@pytest.mark.slow
def test_that_of_an_accelerator_runs_at_toy_size():
    pytest.importorskip("peft")
    (script,) = (one for one in SCRIPTS if one.name == "accelerator.py")
    line = [sys.executable, script, "--size=toy", "--rounds=1", "--without", "compiled"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| ok |") == 9
    assert done.stdout.count("| kcode |") == 3
