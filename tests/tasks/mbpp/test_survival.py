"""The real command, in processes of its own, meeting interrupts and poor storage."""

import json
import signal
import time

import pytest

from tests.tasks.mbpp.test_commands import read_rows
from tests.training import gcs_stand_in
from tests.training.drive_like import needs_seccomp

pytestmark = pytest.mark.slow

STEPS = 70


def finish(process, status=0, seconds=300):
    output, errors = process.communicate(timeout=seconds)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return json.loads(output) if status == 0 else errors


def wait_for_step(process, folder, step):
    log = folder / "metrics.jsonl"
    while not log.exists() or log.read_text().count("\n") < step:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def interrupt(process, folder, step, number):
    wait_for_step(process, folder, step)
    process.send_signal(number)
    errors, last = finish(process, 130), read_rows(folder / "metrics.jsonl")[-1]["step"]
    assert f"Saved step {last}." in errors
    return last


@needs_seccomp
def test_a_folder_without_locks_or_renames(launch, unbroken, tmp_path):
    drive = "from tests.training.drive_like import behave_like_a_drive; behave_like_a_drive()"
    last = interrupt(launch(tmp_path, prelude=drive), tmp_path, 12, signal.SIGTERM)
    assert finish(launch(tmp_path, prelude=drive))["resumed_from_step"] == last
    for name in "model/model.safetensors", "metrics.jsonl":
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_folder_in_a_stand_in_for_cloud_storage(launch, unbroken):
    with gcs_stand_in.serving() as (server, env):
        finish(launch("gs://bucket/run", env=env, fresh=True))
        for name in "model/model.safetensors", "metrics.jsonl":
            assert server.objects[f"run/{name}"] == (unbroken / name).read_bytes()
        extended = finish(launch("gs://bucket/run", "--max-steps=72", env=env, fresh=True))
    assert (extended["resumed_from_step"], extended["steps"]) == (STEPS, 72)


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(launch, unbroken, tmp_path):
    last = interrupt(launch(tmp_path), tmp_path, 12, signal.SIGTERM)
    small_files = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (40_000, 40_000))"
    assert "Free some space" in finish(launch(tmp_path, prelude=small_files), 1)
    assert finish(launch(tmp_path))["resumed_from_step"] >= last
    assert (tmp_path / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()
