"""The real command, killed inside a PPO phase and between phases."""

import pytest

from tests.processes import Forked
from tests.tasks.mbpp.test_commands import read_rows
from tests.tasks.mbpp.test_survival import finish
from tests.tasks.translate.test_commands import kcode, toy_flags  # noqa: F401  (a fixture)

pytestmark = pytest.mark.slow

# The process kills itself as it is about to log that step, once its last checkpoint is whole.
_KILLING = """
import os, signal, sys
from kcode.cli import launch
from kcode.training.trainer import _Recorder

fatal, end_step = int(sys.argv.pop()), _Recorder._end_step

def or_die(self, record, save):
    if record["step"] == fatal:
        self._trainer.checkpoints.wait()
        os.kill(os.getpid(), signal.SIGKILL)
    end_step(self, record, save)

_Recorder._end_step = or_die
launch("translate")
"""


def test_kills_inside_ppo_and_between_phases_change_no_bit(tmp_path, kcode):  # noqa: F811
    """The phases end at steps 40, 44 and 46, and the baseline is bad enough to be improved."""
    flags = [
        *toy_flags(tmp_path, "small"),
        "--baseline-steps=40",
        "--rl-steps=4",
        "--rl-eval-steps=4",
    ]
    flags += ["--rollout-temperature=1.5", "--save-steps=2", "--device=cpu"]

    kcode(*flags, "--output-dir=whole")
    for fatal in 41, 44, 45:  # So it resumes between phases, inside PPO, and just after it.
        finish(Forked(_KILLING, *flags, "--output-dir=cut", "--json", fatal), status=-9)
    assert kcode(*flags, "--output-dir=cut")[0]["resumed_from_step"] == 44
    for name in "model/model.safetensors", "metrics.jsonl", "samples.jsonl":
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    last = [read_rows(tmp_path / n / "checkpoints/46/checkpoint.json") for n in ("cut", "whole")]
    assert last[0][0]["arrays"] == last[1][0]["arrays"]
    assert read_rows(tmp_path / "cut/metrics.jsonl")[43]["kl"] != 0
