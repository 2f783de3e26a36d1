"""The real command on several devices, and in several processes."""

import signal

import pytest
from safetensors.numpy import load_file

from tests import toys
from tests.processes import simulated
from tests.tasks.mbpp.test_commands import read_rows
from tests.tasks.mbpp.test_survival import STEPS, finish, interrupt, wait_for_step
from tests.training.test_devices import free_address

pytestmark = pytest.mark.slow


def check_like(folder, unbroken):
    """Other devices sum in another order, so the runs agree closely and not exactly."""
    logs = [read_rows(run / "metrics.jsonl") for run in (folder, unbroken)]
    assert [row["step"] for row in logs[0]] == list(range(1, STEPS + 1))
    assert [r["loss"] for r in logs[0]] == pytest.approx([r["loss"] for r in logs[1]], rel=1e-4)
    actual, expected = (load_file(run / "model/model.safetensors") for run in (folder, unbroken))
    for name in expected:
        toys.assert_close(actual[name], expected[name], 1e-3)


def test_a_run_moves_from_eight_devices_to_one_and_back(launch, unbroken, tmp_path):
    sharded = launch(tmp_path, "--shard-weights", env=simulated(8))
    first = interrupt(sharded, tmp_path, 12, signal.SIGTERM)
    last = interrupt(launch(tmp_path, "--accumulation=2"), tmp_path, first + 1, signal.SIGINT)
    assert finish(launch(tmp_path, env=simulated(8)))["resumed_from_step"] == last < STEPS
    assert "on 8 × cpu" in (tmp_path / "train.log").read_text()
    check_like(tmp_path, unbroken)


def test_when_one_of_two_processes_dies_the_other_says_so_and_the_pair_resumes(
    launch, unbroken, tmp_path
):
    def pair():
        joined = f"--coordinator={free_address()}", "--num-processes=2", "--shard-weights"
        return [launch(tmp_path, *joined, f"--process-id={index}") for index in range(2)]

    for victim, step in (1, 15), (0, 45):
        processes = pair()
        wait_for_step(processes[0], tmp_path, step)
        processes[victim].kill()
        assert "Lost contact with another process" in finish(processes[1 - victim], 1, seconds=120)
    first, second = map(finish, pair())
    assert first == second
    assert first["resumed_from_step"] >= 30
    check_like(tmp_path, unbroken)


def test_hosts_that_do_not_share_the_folder_are_refused(launch, tmp_path):
    joined = f"--coordinator={free_address()}", "--num-processes=2"
    impatient = "from kcode.training.devices import mesh; mesh._SHARING_SECONDS = 1"
    processes = [
        launch(tmp_path / n, *joined, f"--process-id={n}", prelude=impatient) for n in "01"
    ]
    for process in processes:
        assert "Process 1 does not see what process 0 wrote" in finish(process, 2)
