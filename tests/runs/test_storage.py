import errno
import os
import shutil
from pathlib import Path

import pytest
from etils import epath

from kcode.errors import InputError, KcodeError
from kcode.runs import storage
from kcode.runs.outputs import Outputs
from tests.training.drive_like import behave_like_a_drive, needs_seccomp
from tests.training.kill_points import call, contents, killed_at_each_change

OLD = {"config.json": b"old", "weights": b"old", "stale": b"old"}
NEW = {"config.json": b"new", "weights": b"new", "tokenizer/vocab": b"new"}


def replace_model(folder, files):
    with Outputs(epath.Path(folder)).replacing("model") as staged:
        for name, content in files.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_bytes(content)


def kill_updates(folder, disk):
    def update(copy):
        storage.write(epath.Path(copy, "results.json"), b"new")
        replace_model(copy, NEW)

    if disk == "drive":
        behave_like_a_drive()
    return killed_at_each_change(folder, update)


@pytest.mark.parametrize("disk", ["local", pytest.param("drive", marks=needs_seccomp)])
def test_a_kill_at_any_point_leaves_the_old_or_the_new(tmp_path, disk):
    storage.write(epath.Path(tmp_path, "run/results.json"), b"old")
    replace_model(tmp_path / "run", OLD)
    outcomes = set()
    for copy in map(epath.Path, call("runs.test_storage.kill_updates", tmp_path / "run", disk)):
        results, model = storage.read(copy / "results.json"), contents(copy / "model")
        # Without a rename, the config itself is the one file that can be caught half copied.
        assert model in (OLD, NEW) or not model.get("config.json")
        for name in ("model", "results.json"):
            storage.recover(copy / name)
        assert sorted(os.listdir(copy)) == [".written", "model", "results.json"]
        assert (copy / "results.json").read_bytes() == results
        assert contents(copy / "model") in (OLD, NEW)
        outcomes.add((results, (copy / "model/weights").read_bytes()))
    assert outcomes == {(b"old", b"old"), (b"new", b"old"), (b"new", b"new")}


def test_a_failed_replacement_leaves_the_old_folder_alone(tmp_path):
    replace_model(tmp_path, OLD)
    with pytest.raises(TypeError):
        replace_model(tmp_path, NEW | {"last": None})
    assert sorted(os.listdir(tmp_path)) == [".written", "model"]
    assert contents(tmp_path / "model") == OLD


def test_paths(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Path(storage.as_path("~/run")) == tmp_path / "run"
    with pytest.raises(InputError, match="give a local or a gs:// folder"):
        storage.as_path("s3://bucket/run")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "full"), "No space left on device. Free some space"),
        (PermissionError(errno.EACCES, "no"), "Permission denied. Get access"),
        (ValueError(f"RESOURCE_EXHAUSTED [os_error_code='{errno.ENOSPC}']"), "No space left"),
        (Exception(f"I/O error (os error {errno.EROFS})"), "Read-only file system. Get access"),
        (shutil.Error("odd"), "Error: odd. Once that is mended"),
    ],
)
def test_a_failure_of_storage_gives_its_cause_and_the_way_out(error, message):
    with (
        pytest.raises(KcodeError, match=f"^Cannot write x: {message}"),
        storage.reporting("write x"),
    ):
        raise error


def test_a_bug_is_not_blamed_on_storage():
    with pytest.raises(KeyError), storage.reporting("write x"):
        raise KeyError("step")
