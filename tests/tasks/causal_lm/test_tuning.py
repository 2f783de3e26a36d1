"""The settings that a run resolves to."""

import pytest

from kcode.tasks.causal_lm.presets import PRESETS
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.tasks.causal_lm.tuning import resolve
from kcode.training.defaults import Flags


@pytest.mark.parametrize("trains", [False, True])
def test_only_a_run_that_can_resume_renames_its_data(trains, tmp_path, monkeypatch):
    """`--do_eval` alone reports its `data` by the name that was given."""
    monkeypatch.chdir(tmp_path)
    given = {"model": "scratch-llama", "validation_file": "test.json"}
    given |= {"do_eval": True, "do_train": trains}
    values = resolve(Flags("causal_lm", TrainSettings, PRESETS, given)).values
    assert values["validation_file"] == (str(tmp_path / "test.json") if trains else "test.json")
