"""`--preset=tiny` in a process of its own, with no network."""

import pytest

from tests.processes import command

pytestmark = pytest.mark.slow


@pytest.mark.optimised
def test_the_tiny_preset_needs_no_network(tmp_path):
    offline = "from tests import short_runs; short_runs.forbid_the_network()"
    words = "mbpp", "--preset=tiny", "--limit=2", "--json"
    result = command(*words, prelude=offline, cwd=tmp_path).result()
    assert result["validation_loss"] < 0.7 * result["before"]["validation_loss"]
    assert (tmp_path / "runs/mbpp/model/model.safetensors").exists()
