import os
import subprocess
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kcode.errors import InputError, KcodeError
from kcode.runs.checkpoints import array_store
from kcode.runs.checkpoints.manager import Checkpoints
from tests.processes import simulated
from tests.runs.checkpoints.scenarios import (
    bits,
    file_size_limit,
    flip_a_weight,
    like,
    sample,
    save,
    whole_steps,
)
from tests.training.kill_points import call, contents, start


def saved(path, steps, keep_last=10):
    with Checkpoints(path, keep_last) as checkpoints:
        for step in steps:
            save(checkpoints, step)
    return path


def latest(path, rows=64):
    with Checkpoints(path, keep_last=10) as checkpoints:
        return checkpoints.latest(lambda progress: like(sample(0, rows)))


def test_round_trip_is_bit_equal(tmp_path):
    arrays = sample(7) | {
        "edges": np.array([-0.0, 1e-45, np.finfo(np.float32).max], np.float32),
        "scalar": np.array(0.1, jnp.bfloat16),
        "bytes": np.arange(-128, 128, dtype=np.int8),
        "mask": np.array([True, False]),
    }
    progress = {"phase": "train", "best": {"loss": float("inf"), "step": None}, "rate": 0.1}
    with Checkpoints(tmp_path, keep_last=1) as checkpoints:
        checkpoints.save(7, jax.device_put(arrays), progress)
    with Checkpoints(tmp_path, keep_last=1) as checkpoints:
        found = checkpoints.latest(lambda seen: like(arrays) if seen == progress else {})
    assert (found.step, found.progress) == (7, progress)
    assert bits(found.arrays) == bits(arrays)


def test_a_new_folder_has_no_checkpoint_and_is_not_made(tmp_path):
    assert latest(tmp_path / "checkpoints") is None
    assert os.listdir(tmp_path) == []


def test_a_relative_path_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("runs/my run é", [1])
    assert whole_steps(tmp_path / "runs/my run é") == [1]


def test_save_returns_before_the_commit_and_its_arguments_may_be_reused(tmp_path, monkeypatch):
    gate, begin_write = threading.Event(), array_store.begin_write

    def held(folder, arrays):
        finish = begin_write(folder, arrays)
        return lambda: (gate.wait(60), finish())

    monkeypatch.setattr(array_store, "begin_write", held)
    overwrite = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
    arrays = overwrite(sample(1, rows=65536))  # Buffers of XLA's own, which it can write over.
    expected, progress = bits(jax.tree.map(np.array, jax.tree.map(jnp.copy, arrays))), {"seen": [1]}
    with Checkpoints(tmp_path, keep_last=1) as checkpoints:
        checkpoints.save(1, arrays, progress)
        committed_at_once = (tmp_path / "1" / "checkpoint.json").exists()
        jax.block_until_ready(overwrite(overwrite(arrays)))
        progress["seen"].append(2)
        gate.set()
    assert not committed_at_once
    found = latest(tmp_path, rows=65536)
    assert found.progress == {"seen": [1]}
    assert bits(found.arrays) == expected


def test_keeps_the_last_ones_and_what_they_asked_to_keep(tmp_path):
    best_at = {8: 8, 9: 8, 10: 8, 11: 8, 12: 12, 13: 12}
    seen = {}
    for step, best in best_at.items():
        with Checkpoints(tmp_path, keep_last=2) as checkpoints:
            save(checkpoints, step, keep=[best])
            seen[step] = checkpoints.steps()
    assert seen[11] == [8, 10, 11]
    assert seen[12] == [8, 11, 12]  # A run that falls back to 11 still needs its best.
    assert whole_steps(tmp_path) == [12, 13]
    assert sorted(os.listdir(tmp_path)) == ["12", "13"]


def test_keeping_none_is_refused(tmp_path):
    with pytest.raises(InputError, match="keep at least 1"):
        Checkpoints(tmp_path, keep_last=0)


def test_a_step_is_never_overwritten(tmp_path):
    before = contents(saved(tmp_path, [1]))
    with pytest.raises(KcodeError, match="already holds a checkpoint"):
        saved(tmp_path, [1])
    assert contents(tmp_path) == before


def test_restore_reads_part_of_an_earlier_step_and_names_what_it_cannot(tmp_path):
    wanted = {"model/kernel": sample(1)["model/kernel"]}
    with Checkpoints(saved(tmp_path, [1, 2]), keep_last=2) as checkpoints:
        assert bits(checkpoints.restore(1, like(wanted))) == bits(wanted)
        with pytest.raises(KcodeError, match="has no checkpoint of step 5"):
            checkpoints.restore(5, like(wanted))
        flip_a_weight(tmp_path / "1", 1)
        with pytest.raises(KcodeError, match="1 is damaged: the array model/kernel"):
            checkpoints.restore(1, like(wanted))


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"other": np.zeros(2, np.uint32)}, r"other is absent there"),
        ({"seed": np.zeros(3, np.uint32)}, r"seed is uint32\[2\] there, and should be uint32\[3\]"),
        ({"seed": np.zeros(2, np.int32)}, r"should be int32\[2\]"),
    ],
)
def test_another_models_checkpoint_is_refused_and_not_taken_for_damaged(tmp_path, wanted, message):
    before = contents(saved(tmp_path, [1]))
    with Checkpoints(tmp_path, 1) as checkpoints, pytest.raises(InputError, match=message):
        checkpoints.latest(lambda progress: like(wanted))
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "value"), [("model/kernel", np.nan), ("model/half", -np.inf)])
def test_non_finite_arrays_are_refused(tmp_path, name, value):
    before, arrays = contents(saved(tmp_path, [1])), sample(2)
    arrays[name][3, 5] = value
    with Checkpoints(tmp_path, 1) as checkpoints, pytest.raises(KcodeError, match=f"{name} is no"):
        checkpoints.save(2, jax.device_put(arrays), {})
    assert contents(tmp_path) == before


def files(folder):
    return sorted((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


DAMAGE = {
    "truncated data": lambda folder: os.truncate(files(folder)[-1], 1000),
    "missing data": lambda folder: files(folder)[-1].unlink(),
    "flipped bit": lambda folder: flip_a_weight(folder, 2),
    "all emptied": lambda folder: [os.truncate(file, 0) for file in files(folder)],
    "missing record": lambda folder: (folder / "checkpoint.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_set_aside_and_never_deleted(tmp_path, caplog, damage):
    DAMAGE[damage](saved(tmp_path, [1, 2]) / "2")
    damaged = contents(tmp_path / "2")
    found = latest(tmp_path)
    assert found.step == 1
    assert bits(found.arrays) == bits(sample(1))
    assert f"{tmp_path / '2'} is damaged" in caplog.text
    assert "kept as damaged-2. Going back to step 1." in caplog.text
    saved(tmp_path, [2, 3], keep_last=1)
    assert sorted(os.listdir(tmp_path)) == ["3", "damaged-2"]
    assert contents(tmp_path / "damaged-2") == damaged


def test_no_flipped_bit_in_any_file_gives_wrong_arrays_or_an_error(tmp_path):
    set_aside = 0
    for file in files(saved(tmp_path, [1, 2]) / "2"):
        content = file.read_bytes()
        for at in (0, len(content) // 2, len(content) - 1):
            file.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
            found = latest(tmp_path)
            assert bits(found.arrays) == bits(sample(found.step))
            if found.step == 1:
                set_aside += 1
                (tmp_path / "damaged-2").rename(tmp_path / "2")
        file.write_bytes(content)
    assert set_aside >= 12


def test_says_so_when_no_whole_checkpoint_is_left(tmp_path, caplog):
    flip_a_weight(saved(tmp_path, [1]) / "1", 1)
    assert latest(tmp_path) is None
    assert "No whole checkpoint is left" in caplog.text


def test_a_failing_disk_is_not_taken_for_damage(tmp_path, monkeypatch):
    def failing(folder, like):
        raise OSError(5, "Input/output error")

    before = contents(saved(tmp_path, [1, 2]))
    monkeypatch.setattr(array_store, "read", failing)
    with pytest.raises(KcodeError, match=r"Cannot read step 2 .*Input/output error"):
        latest(tmp_path)
    assert contents(tmp_path) == before


def test_a_failed_write_is_one_error_and_the_step_can_be_saved_later(tmp_path, caplog):
    before = contents(saved(tmp_path, [1]))
    with (
        pytest.raises(KcodeError, match=r"Cannot save step 2 .*File too large\. Free some space"),
        file_size_limit(2**20),
        Checkpoints(tmp_path, keep_last=1) as checkpoints,
    ):
        save(checkpoints, 2, rows=8192)
    assert caplog.text == ""
    assert contents(tmp_path) == before
    assert whole_steps(saved(tmp_path, [2])) == [1, 2]


def test_a_failed_write_does_not_hide_the_error_that_ends_the_run(tmp_path, caplog):
    def interrupted():
        with file_size_limit(2**20), Checkpoints(tmp_path, keep_last=1) as checkpoints:
            save(checkpoints, 1, rows=8192)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert "Cannot save step 1" in caplog.text


def test_a_full_then_read_only_disk(tmp_path):
    probe = 'unshare -rm sh -c "mount -t tmpfs tmpfs . "'
    if subprocess.run(probe, shell=True, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs here")
    seen = call("runs.checkpoints.scenarios.fill_a_disk", tmp_path, prefix=["unshare", "-rm"])
    saving = f"KcodeError: Cannot save step 2 in {tmp_path}/checkpoints"
    assert seen["full"].startswith(f"{saving}: No space left on device. Free some space")
    assert seen["read_only"].startswith(f"{saving}: Read-only file system. Get access")
    assert f"Cannot use the run folder {tmp_path}: Read-only file system" in seen["entering"]
    assert (seen["left"], seen["whole"], seen["resumed_from"]) == (["1"], [1], 1)


@pytest.mark.slow
def test_a_kill_at_any_point_of_a_save_leaves_whole_checkpoints(tmp_path):
    outcomes = set()
    for copy in call("runs.checkpoints.scenarios.kill_saves", saved(tmp_path / "run", [1, 2])):
        steps = whole_steps(copy)
        outcomes.add(tuple(steps))
        assert latest(copy).step == steps[-1]
        assert sorted(map(int, os.listdir(copy))) == steps
    assert outcomes == {(1, 2), (1, 2, 3), (2, 3)}


@pytest.mark.slow
def test_kills_while_the_arrays_are_being_written(tmp_path):
    for delay in (0, 0.002, 0.005, 0.01, 0.02, 0.05):
        with start("runs.checkpoints.scenarios.save_for_ever", tmp_path, 65536) as process:
            try:
                _, begun = int(process.stdout.readline()), int(process.stdout.readline())
                time.sleep(delay)
            finally:
                process.kill()
        assert whole_steps(tmp_path, rows=65536)[-1] >= begun - 1


@pytest.mark.slow
def test_one_device_to_eight_and_back(tmp_path):
    eight = simulated(8)
    seen = call(
        "runs.checkpoints.scenarios.resume_and_save_sharded", saved(tmp_path, [1]), env=eight
    )
    assert seen == {"step": 1, "rows": [8] * 8}
    assert whole_steps(tmp_path) == [1, 2]
