"""`--preset=tiny` in processes of its own: killed at random, and with no network."""

import json
import subprocess
import sys

import pytest

from tests.tasks.mbpp.test_survival import ROOT

pytestmark = pytest.mark.slow


def test_random_kills_change_no_bit():
    command = [sys.executable, ROOT / "benchmarks/survive_kills.py", "--kills=4"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "4 kills" in result.stdout


@pytest.mark.optimised
def test_the_tiny_preset_needs_no_network(tmp_path):
    script = """if True:
        import sys
        from kcode.cli import launch

        def refuse(event, arguments):
            assert event not in ("socket.connect", "socket.getaddrinfo"), arguments

        sys.addaudithook(refuse)
        launch("mbpp")
    """
    command = [sys.executable, "-c", script, "--preset=tiny", "--json"]
    result = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert result["validation_loss"] < 0.7 * result["before"]["validation_loss"]
    assert (tmp_path / "runs/mbpp/model/model.safetensors").exists()
