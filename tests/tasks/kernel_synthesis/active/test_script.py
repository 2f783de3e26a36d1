"""A labeller's script is part of an experiment."""

import sys

import pytest

from kcode.errors import InputError
from kcode.tasks.kernel_synthesis.active.explore import _note_run
from kcode.tasks.kernel_synthesis.active.ledger import TABLES
from kcode.tasks.kernel_synthesis.active.settings import ExploreSettings
from kcode.tasks.kernel_synthesis.active.supplied import Command
from kcode.tasks.kernel_synthesis.stores import Store


@pytest.mark.parametrize(("name", "program"), [("label.py", sys.executable), ("label", "")])
def test_a_changed_script_is_refused_once_a_run_has_recorded_it(tmp_path, name, program):
    script, log = tmp_path / name, tmp_path / "calls.log"

    def resume(text, as_released=False):
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o700)
        log.write_text(text)
        labeller = Command(f"{program} {script} {log}", 1)
        if as_released:
            labeller.identity.pop("script", None)
        _note_run(store, ExploreSettings.from_flat({}), labeller, "model", [])

    with Store(tmp_path / "explore.sqlite", TABLES) as store:
        resume("label='CPU'", as_released=True)
        store.add("task", arm="active")
        resume("label='GPU'")
        resume("# A comment.\nlabel='GPU'")
        with pytest.raises(InputError, match="of another experiment: the labeller was"):
            resume("label='CPU'")
