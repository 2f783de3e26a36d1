"""kcode deletes and overwrites only what it wrote, and never through a link."""

import itertools
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.cli import main
from kcode.errors import InputError
from kcode.runs.checkpoints import checkpoint_folder
from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.folder import RunFolder
from kcode.tasks.code_search import index_files
from kcode.tasks.kernel_synthesis.stores import Store
from tests.runs.checkpoints.test_checkpoint_folder import committed
from tests.runs.test_run_folder import Toy
from tests.training.kill_points import contents

STORED = Path(__file__).parents[1] / "stored/format-1"
MBPP = "mbpp", f"--model={STORED / 'base'}", "--json"


def stamped(folder):
    """Each file's bytes and time of writing."""
    return {n: (data, (folder / n).stat().st_mtime_ns) for n, data in contents(folder).items()}


def train(folder, steps, afresh=False):
    """Writes all that a run does, with other content for each number of `steps`."""
    with RunFolder(str(folder)) as run:
        if afresh:
            run.clear()
        run.start("toy", Toy(), {})
        with Checkpoints(run.checkpoints_path, keep_last=1) as checkpoints:
            latest = checkpoints.latest(lambda progress: {})
            run.metrics(latest.step if latest else 0).write({"step": steps})
            if not latest or latest.step < steps:
                checkpoints.save(steps, {"w": jax.device_put(np.ones(3, np.float32))}, {})
        run.end_training(steps)
        with run.replacing("model") as model:
            for name in ("config.json", "model.safetensors", f"sub/{steps}"):
                (model / name).parent.mkdir(exist_ok=True)
                (model / name).write_text(f"{name} of {steps}")
        run.write_jsonl("samples.jsonl", [steps])
        run.write_results({"steps": steps})
        run.write_page("model/README.md", f"card of {steps}")
        run.outputs.write("plots/map.png", bytes(steps), optional=True)


def index(folder, _steps=0, afresh=False):
    with index_files.new_version(folder) as version:
        entry = index_files.Entry(0, 1, "f", "def f(): pass", "def pass", "digest")
        header, file = index_files.Header(".", {}, "cos"), index_files.File("a.py", "python", "")
        index_files.publish(version, header, [file], [entry], [np.ones((1, 2), np.float32)])


NAMES = "LICENSE", ".git/HEAD", ".notes.partial", "7/notes", "2/notes", "version-1/a", "README.md"
NAMES += "events.out.tfevents.1700000000.host", "results.json", "map.png", "2", "model", "d"
PLANTS = st.lists(
    st.tuples(
        st.integers(0, 99),
        st.sampled_from(NAMES),
        st.sampled_from(["file", "file link", "folder link", "broken link"]),
    ),
    max_size=4,
)


@pytest.mark.parametrize("write", [train, index])
@settings(max_examples=20)
@given(plants=PLANTS, afresh=st.booleans())
def test_planted_files_and_links_stay_as_they_are(tmp_path_factory, write, plants, afresh):
    folder, outside = (tmp_path_factory.mktemp(name) for name in ("own", "outside"))
    for name in ("config.json", "_METADATA", "vectors.npy", "checkpoint.json"):
        (outside / name).write_text("mine")
    write(folder, 1)
    folders = sorted([folder, *(path for path in folder.rglob("*") if path.is_dir())])
    always = itertools.product(range(len(folders)), ["notes.txt"], ["file"])
    linked = itertools.product(range(len(folders)), ["linked"], ["folder link"])
    planted = {}
    for place, name, kind in (*always, *linked, *plants):
        path = folders[place % len(folders)] / name
        if any(one in planted for one in (path, *path.parents)) or path.is_dir():
            continue
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # The user replaces one of kcode's.
        if kind == "file":
            path.write_text('"mine"')
        else:
            targets = {"file link": outside / "config.json", "broken link": outside / "absent"}
            path.symlink_to(targets.get(kind, outside))
        planted[path] = os.readlink(path) if path.is_symlink() else '"mine"'
    before = stamped(outside)
    try:
        write(folder, 2, afresh)
        write(folder, 3)
    except InputError:
        assert plants, "Files of other names are never in the way."
    assert {p: os.readlink(p) if p.is_symlink() else p.read_text() for p in planted} == planted
    assert stamped(outside) == before


def test_kcodes_own_files_do_go(tmp_path):
    for steps in (1, 2):
        train(tmp_path / "run", steps)
        index(tmp_path / "index")
    assert os.listdir(tmp_path / "run/checkpoints") == ["2"]
    model = {"README.md", "config.json", "model.safetensors", "sub/2"}
    assert contents(tmp_path / "run/model").keys() == model
    assert len(list(tmp_path.glob("index/version-*"))) == 1
    with RunFolder(str(tmp_path / "run")) as run:
        run.clear()
    assert os.listdir(tmp_path / "run") == [".written"]


def test_an_edited_card_stays_and_edited_weights_are_not_replaced(tmp_path, caplog):
    train(tmp_path, 1)
    (tmp_path / "model/README.md").write_text("mine")
    train(tmp_path, 2)
    assert (tmp_path / "model/README.md").read_text() == "mine"
    assert "no new model/README.md is written" in caplog.text
    (tmp_path / "model/model.safetensors").write_text("quantised")
    before = contents(tmp_path / "model")
    with pytest.raises(InputError, match=r"model\.safetensors is not as kcode wrote it.*Move it"):
        train(tmp_path, 3)
    assert contents(tmp_path / "model") == before
    (tmp_path / "model/model.safetensors").rename(tmp_path / "model/quantised")
    train(tmp_path, 3)
    assert (tmp_path / "model/model.safetensors").read_text() == "model.safetensors of 3"


def test_a_card_is_not_left_outdated_by_an_interruption(tmp_path):
    train(tmp_path, 1)
    interrupting = mock.patch.object(RunFolder, "write_page", side_effect=KeyboardInterrupt)
    with interrupting, pytest.raises(KeyboardInterrupt):
        train(tmp_path, 2)
    train(tmp_path, 2)
    assert (tmp_path / "model/README.md").read_text() == "card of 2\n"
    assert "results_outdated" not in json.loads((tmp_path / "config.json").read_text())


def test_a_run_copied_without_its_hidden_files_can_be_cleared(tmp_path):
    with RunFolder(str(tmp_path)) as run:
        run.start("toy", Toy(), {})
        run.write_json("trained_on.json", {})
    (tmp_path / ".written").unlink()
    with RunFolder(str(tmp_path)) as run:
        run.clear()
    assert not os.listdir(tmp_path)


def test_an_unlisted_file_that_is_already_right_is_not_in_the_way(tmp_path):
    train(tmp_path, 1)
    (tmp_path / "samples.jsonl").write_text("2\n")
    train(tmp_path, 2)
    assert json.loads((tmp_path / "results.json").read_text()) == {"steps": 2}


@pytest.mark.parametrize("name", ["version-1/notes", "index.json", ".gitignore", ".lock"])
def test_a_users_folder_does_not_become_an_index(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="is not an index"):
        index(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_store_is_not_written_through_a_link(tmp_path):
    (tmp_path / "mine").touch()
    (link := tmp_path / "samples.sqlite").symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="is a link"), Store(link, {"samples": "text TEXT"}):
        pass
    assert (tmp_path / "mine").read_bytes() == b""


def test_a_deleted_checkpoint_takes_no_room_in_a_trash_and_a_backup_stays(tmp_path):
    folder = committed(tmp_path)
    os.link(folder / "_METADATA", tmp_path / "backup")
    with next((folder / "ocdbt.process_0/d").iterdir()).open("rb") as trashed:
        checkpoint_folder.discard(epath.Path(folder))
        assert trashed.read() == b""
    assert contents(tmp_path) == {"backup": b"index"}


@pytest.fixture
def released(tmp_path):
    run = shutil.copytree(STORED / "mbpp", tmp_path / "mbpp")
    config = json.loads((run / "config.json").read_text())
    config["settings"]["model"] = str(STORED / "base")
    (run / "config.json").write_text(json.dumps(config))
    return run


def test_a_finished_run_is_left_untouched_until_its_flags_change(released, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/data").write_text("mine")
    (released / "model/data").symlink_to(tmp_path / "outside")
    (released / "model/LICENSE").write_text("mine")
    kept = [released / name for name in ("model", "checkpoints")]
    before = stamped(released)
    assert main([*MBPP, f"--output-dir={released}"]) == 0
    changed = {name for name, now in stamped(released).items() if before.get(name, now) != now}
    assert changed == {"config.json", "train.log"}
    assert before.keys() <= stamped(released).keys()

    before = list(map(stamped, kept))
    assert main([*MBPP, f"--output-dir={released}", "--limit=1"]) == 0
    assert json.loads((released / "results.json").read_text())["tasks"] == 1
    assert "results_outdated" not in json.loads((released / "config.json").read_text())
    assert stamped(kept[1]) == before[1]
    assert (released / "model/LICENSE").read_text() == "mine"
    assert contents(tmp_path / "outside") == {"data": b"mine"}


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
def test_a_finished_run_without_checkpoints_does_not_train_again(released, capfd, loss):
    for path in released.glob("checkpoints/*"):
        shutil.rmtree(path) if loss == "deleted" else (path / "_METADATA").unlink()
    before = stamped(released / "model"), (released / "metrics.jsonl").read_bytes()
    assert main([*MBPP, f"--output-dir={released}"]) == 2
    assert f"--model {released}" in capfd.readouterr().err
    assert (stamped(released / "model"), (released / "metrics.jsonl").read_bytes()) == before
