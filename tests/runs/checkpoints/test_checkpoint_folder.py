import errno
import hashlib
import json
import os

import pytest
from etils import epath

from kcode.runs.checkpoints import checkpoint_folder
from kcode.runs.checkpoints.checkpoint_folder import Damaged
from tests.training.kill_points import contents


def committed(parent):
    folder = epath.Path(parent) / "4"
    (folder / "ocdbt.process_0/d").mkdir(parents=True)
    (folder / f"ocdbt.process_0/d/{'a' * 32}").write_bytes(b"elements")
    (folder / "_METADATA").write_bytes(b"index")
    assert not checkpoint_folder.is_committed(folder)
    checkpoint_folder.commit(folder, {"step": 4, "progress": {"loss": 1.5}})
    return folder


def test_the_record_is_as_documented(tmp_path):
    record = json.loads((committed(tmp_path) / "checkpoint.json").read_text())
    seal = record.pop("sha256")
    assert seal == hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    assert record["files"] == {
        "_METADATA": {"size": 5, "sha256": hashlib.sha256(b"index").hexdigest()},
        f"ocdbt.process_0/d/{'a' * 32}": {"size": 8},
    }


@pytest.mark.parametrize("lost", ["checkpoint.json", "commit_success.txt"])
def test_losing_one_file_is_not_taken_for_an_unfinished_save(tmp_path, lost):
    folder = committed(tmp_path)
    (folder / lost).unlink()
    assert checkpoint_folder.is_committed(folder)


def test_an_edited_record_is_damage(tmp_path):
    record = committed(tmp_path) / "checkpoint.json"
    record.write_text(record.read_text().replace("1.5", "1.4"))
    with pytest.raises(Damaged, match="does not match its checksum"):
        checkpoint_folder.read_record(record.parent)


def test_a_renamed_checkpoint_is_damage(tmp_path):
    with pytest.raises(Damaged, match="it holds step 4"):
        checkpoint_folder.read_record(committed(tmp_path).rename(tmp_path / "9"))


@pytest.mark.parametrize("can_rename", [True, False])
def test_setting_aside_overwrites_nothing(tmp_path, monkeypatch, can_rename):
    def refuse(*arguments):
        raise OSError(errno.ENOTSUP, "no rename")

    if not can_rename:
        monkeypatch.setattr(os, "replace", refuse)
    for name in ("damaged-4", "damaged-4-2"):
        before = contents(folder := committed(tmp_path))
        assert checkpoint_folder.set_aside(folder) == name
        assert contents(tmp_path / name) == before
    assert sorted(os.listdir(tmp_path)) == ["damaged-4", "damaged-4-2"]
