"""`--preset=tiny` in a process of its own, with no network."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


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
