"""The real command, in processes of its own, meeting kills, other hardware and poor storage."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests import toys
from tests.tasks.mbpp.test_commands import read_rows, task_rows, write_rows
from tests.training import gcs_stand_in
from tests.training.drive_like import needs_seccomp
from tests.training.kill_points import simulated
from tests.training.test_devices import free_address

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
STEPS = 150


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    inputs, processes = tmp_path_factory.mktemp("inputs"), []
    toys.toy_model("llama").save(inputs / "base")
    common = [
        f"--model={inputs / 'base'}",
        f"--data={write_rows(inputs / 'tasks.jsonl', task_rows())}",
        *f"--text-field=ask --max-steps={STEPS} --eval-steps=50 --save-steps=10".split(),
        *["--max-new-tokens=4", "--batch-size=3", "--lora-rank=8", "--device=cpu", "--json"],
    ]

    def start(folder, *flags, env=None, prelude=""):
        script = f"{prelude}\nfrom kcode.cli import launch; launch('mbpp')"
        command = [sys.executable, "-c", script, *common, f"--output-dir={folder}", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | (env or {}), **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def finish(process, status=0, seconds=300):
    output, errors = process.communicate(timeout=seconds)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return json.loads(output) if status == 0 else errors


def wait_for_step(process, folder, step):
    log = folder / "metrics.jsonl"
    while not log.exists() or log.read_text().count("\n") < step:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def interrupt(process, folder, step, number):
    wait_for_step(process, folder, step)
    process.send_signal(number)
    errors, last = finish(process, 130), read_rows(folder / "metrics.jsonl")[-1]["step"]
    assert f"Saved step {last}." in errors
    return last


@pytest.fixture(scope="module")
def unbroken(launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(launch(folder))
    return folder


def check_like(folder, unbroken):
    """Other devices sum in another order, so the runs agree closely and not exactly."""
    logs = [read_rows(run / "metrics.jsonl") for run in (folder, unbroken)]
    assert [row["step"] for row in logs[0]] == list(range(1, STEPS + 1))
    assert [r["loss"] for r in logs[0]] == pytest.approx([r["loss"] for r in logs[1]], rel=1e-4)
    actual, expected = (load_file(run / "model/model.safetensors") for run in (folder, unbroken))
    for name in expected:
        toys.assert_close(actual[name], expected[name], 1e-3)


def test_random_kills_change_no_bit():
    command = [sys.executable, ROOT / "benchmarks/survive_kills.py", "--kills=4"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "4 kills" in result.stdout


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

    for victim, step in (1, 25), (0, 65):
        processes = pair()
        wait_for_step(processes[0], tmp_path, step)
        processes[victim].kill()
        assert "Lost contact with another process" in finish(processes[1 - victim], 1, seconds=120)
    first, second = map(finish, pair())
    assert first == second
    assert first["resumed_from_step"] >= 50
    check_like(tmp_path, unbroken)


@needs_seccomp
def test_a_folder_without_locks_or_renames(launch, unbroken, tmp_path):
    drive = "from tests.training.drive_like import behave_like_a_drive; behave_like_a_drive()"
    last = interrupt(launch(tmp_path, prelude=drive), tmp_path, 12, signal.SIGTERM)
    assert finish(launch(tmp_path, prelude=drive))["resumed_from_step"] == last
    for name in "model/model.safetensors", "metrics.jsonl":
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_folder_in_a_stand_in_for_cloud_storage(launch, unbroken):
    with gcs_stand_in.serving() as (server, env):
        finish(launch("gs://bucket/run", env=env))
        for name in "model/model.safetensors", "metrics.jsonl":
            assert server.objects[f"run/{name}"] == (unbroken / name).read_bytes()
        extended = finish(launch("gs://bucket/run", "--max-steps=152", env=env))
    assert (extended["resumed_from_step"], extended["steps"]) == (STEPS, 152)


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(launch, unbroken, tmp_path):
    last = interrupt(launch(tmp_path), tmp_path, 12, signal.SIGTERM)
    small_files = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (40_000, 40_000))"
    assert "Free some space" in finish(launch(tmp_path, prelude=small_files), 1)
    assert finish(launch(tmp_path))["resumed_from_step"] >= last
    assert (tmp_path / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()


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


def test_hosts_that_do_not_share_the_folder_are_refused(launch, tmp_path):
    joined = f"--coordinator={free_address()}", "--num-processes=2"
    for process in [launch(tmp_path / index, *joined, f"--process-id={index}") for index in "01"]:
        assert "Process 1 does not see what process 0 wrote" in finish(process, 2)
