import importlib
import json
import logging
import os
import platform
import subprocess
import sys

import pytest

from kcode.config.settings import Settings, group, setting
from kcode.errors import InputError, KcodeError
from kcode.runs import lock
from kcode.runs.folder import RunFolder, read_config
from tests.training import gcs_stand_in
from tests.training.drive_like import behave_like_a_drive, needs_seccomp
from tests.training.kill_points import call, contents, killed_at_each_change

logger = logging.getLogger("kcode.test")


class Model(Settings):
    lora_targets: tuple[str, ...] = setting(("q", "v"), "")


class Toy(Settings):
    learning_rate: float = setting(0.1, "")
    log_steps: int = setting(1, "", free=True)
    model: Model = group()


def begin(path, recipe="toy", inputs=None, **settings):
    with RunFolder(str(path)) as run:
        run.start(recipe, Toy.from_flat(settings), {"data": "abc"} if inputs is None else inputs)
    return path


def edit_config(path, **changes):
    (path / "config.json").write_text(json.dumps(read_config(str(path)) | changes))


def test_config_is_format_1(tmp_path):
    config = json.loads((begin(tmp_path / "runs/toy") / "config.json").read_text())
    assert read_config(str(tmp_path / "runs/toy")) == config
    versions = config.pop("versions")
    assert config == {
        "format_version": 1,
        "recipe": "toy",
        "flags": {},
        "settings": {"learning_rate": 0.1, "log_steps": 1, "lora_targets": ["q", "v"]},
        "inputs": {"data": "abc"},
    }
    assert versions["python"] == platform.python_version()
    assert versions["numpy"] == importlib.import_module("numpy").__version__
    assert sorted(os.listdir(tmp_path / "runs/toy")) == [".written", "config.json", "train.log"]


def test_a_missing_folder_and_a_models_folder_hold_no_run(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    assert read_config(str(tmp_path)) is None
    assert read_config(str(tmp_path / "absent")) is None
    assert read_config(str(tmp_path / "config.json")) is None


def test_free_settings_may_change_and_inputs_accumulate(tmp_path):
    begin(begin(tmp_path), log_steps=50, inputs={"tokenizer": "t"})
    config = read_config(str(tmp_path))
    assert config["settings"]["log_steps"] == 50
    assert config["inputs"] == {"data": "abc", "tokenizer": "t"}


def test_a_setting_newer_than_the_run_counts_as_its_default(tmp_path):
    edit_config(begin(tmp_path), settings={})
    with pytest.raises(InputError, match=r"--learning-rate was 0\.1 and is now 0\.2"):
        begin(tmp_path, learning_rate=0.2)
    assert read_config(str(begin(tmp_path)))["settings"] == Toy().flat()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"learning_rate": 0.2, "lora_targets": ["q"]},
            '--learning-rate was 0.1 and is now 0.2; --lora-targets was ["q", "v"] and is now',
        ),
        ({"inputs": {"data": "xyz"}}, "the data has changed (its fingerprint was abc, now xyz)"),
        ({"recipe": "other"}, "holds a run of toy, not of other"),
    ],
)
def test_another_run_is_refused_with_nothing_touched(tmp_path, change, message):
    before = contents(begin(tmp_path))
    with pytest.raises(InputError, match="another --output-dir") as refusal:
        begin(tmp_path, **change)
    assert message in str(refusal.value)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "mine", r"not a run folder.*notes\.txt\. Pass a new or empty folder"),
        ("config.json", '{"model_type": "t5"}', "not a run folder"),
        ("config.json", '{"format_version": 2}', "of format 2.*Upgrade kcode"),
        ("config.json", '{"format_version": 1, "rec', "is damaged.*Restore it"),
        ("config.json", '{"format_version": 1, "recipe": "toy"}', "no valid 'settings'"),
    ],
)
def test_a_foreign_newer_or_damaged_folder_is_refused_untouched(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        begin(tmp_path)
    assert contents(tmp_path) == {name: content.encode()}


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        begin(tmp_path / "file")
    with pytest.raises(KcodeError, match=r"Cannot use the run folder .*Not a directory"):
        begin(tmp_path / "file/run")


def test_a_run_that_fails_before_it_starts_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="bad data"), RunFolder(str(tmp_path / "runs/toy")):
        raise InputError("bad data")
    assert os.listdir(tmp_path) == []


def test_two_runs_cannot_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_GRACE_SECONDS", 0)
    with RunFolder(str(tmp_path / "run")) as first:
        with pytest.raises(InputError, match="is in use"):
            begin(tmp_path / "run")
        first.start("toy", Toy(), {})
    assert read_config(str(begin(tmp_path / "run")))["inputs"] == {"data": "abc"}


def test_a_run_that_lost_its_lock_stops_writing(tmp_path):
    def carry_on():
        with RunFolder(str(begin(tmp_path))) as run:
            metrics = run.metrics(0)
            next(tmp_path.glob(".lock-*")).unlink()
            with pytest.raises(KcodeError, match="lost its lock"):
                metrics.flush()
            run.write_json("results.json", {})

    with pytest.raises(KcodeError, match="lost its lock"):
        carry_on()
    assert not (tmp_path / "results.json").exists()


def kill_starts(path):
    return killed_at_each_change(path, begin)


def test_a_run_killed_at_any_point_of_its_start_can_be_started_again(tmp_path):
    (tmp_path / "run").mkdir()
    copies = call("runs.test_run_folder.kill_starts", tmp_path / "run")
    assert len(copies) > 5
    for copy in copies:
        assert sorted(os.listdir(begin(copy))) == [".written", "config.json", "train.log"]


def test_the_log_holds_every_sitting_and_why_it_ended(tmp_path):
    def sitting(name):
        with RunFolder(str(tmp_path)) as run:
            logger.info("before %s", name)
            run.start("toy", Toy(), {})
            logger.warning("\x1b[2Jafter")
            raise KcodeError("the end")

    for name in "ab":
        with pytest.raises(KcodeError, match="the end"):
            sitting(name)
        logger.warning("outside")
    lines = [line.split(" ", 2)[2] for line in (tmp_path / "train.log").read_text().splitlines()]
    rest = [r"WARNING \x1b[2Jafter", "ERROR Stopped by KcodeError: the end"]
    assert lines == ["INFO before a", *rest, "INFO before b", *rest]


def test_results_are_written_and_read(tmp_path):
    with RunFolder(str(begin(tmp_path))) as run:
        run.write_json("results.json", {"loss": float("nan")})
        run.write_jsonl("samples.jsonl", ({"code": "a\nb"} for _ in range(2)))
        assert run.read_json("results.json") == {"loss": None}
        assert (tmp_path / "samples.jsonl").read_text() == '{"code": "a\\nb"}\n' * 2
        with pytest.raises(InputError, match=r"samples\.jsonl is damaged.*Delete it"):
            run.read_json("samples.jsonl")
        assert run.read_json("absent.json") is None


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_log_ends_the_run_at_the_next_flush(tmp_path):
    with RunFolder(str(tmp_path)) as run:
        run.start("toy", Toy(), {})
        metrics = run.metrics(0)
        (tmp_path / "train.log").unlink()
        (tmp_path / "train.log").symlink_to("/dev/full")
        logger.info("This does not raise.")
        with pytest.raises(KcodeError, match=r"train\.log: No space left on device\. Free some"):
            metrics.flush()


def test_another_host_checks_but_writes_nothing(tmp_path):
    with RunFolder(str(begin(tmp_path))):
        before = contents(tmp_path).keys(), read_config(str(tmp_path))
        with RunFolder(str(tmp_path), writer=False) as run:
            with pytest.raises(InputError, match="--learning-rate"):
                run.start("toy", Toy(learning_rate=1), {})
            run.start("toy", Toy(log_steps=9), {})
            run.metrics(0).write({"step": 1})
            run.write_json("results.json", {})
            with run.replacing("model") as model:
                (model / "config.json").touch()
        assert (contents(tmp_path).keys(), read_config(str(tmp_path))) == before


def test_imports_no_jax():
    code = "import sys, kcode.runs.folder; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def whole_run(path, disk):
    if disk == "drive":
        behave_like_a_drive()
    lock._GRACE_SECONDS = 0
    from tests.runs.checkpoints.scenarios import train_damage_and_resume

    return train_damage_and_resume(path)


def check_whole_run(seen, files):
    assert seen["resumed_from"] == [0, 2]
    assert "is in use" in seen["rival"]
    tops = {"checkpoints", "model", "tensorboard", "config.json", "metrics.jsonl", "results.json"}
    assert {name.split("/")[0] for name in files} == tops | {"train.log", ".written"}
    inside = {tuple(name.split("/")[:2]) for name in files}
    assert {name[1] for name in inside if name[0] == "checkpoints"} == {"3", "4", "damaged-3"}
    assert {name[1] for name in inside if name[0] == "model"} == {"config.json", "weights-4"}
    assert files["checkpoints/damaged-3/manifest.ocdbt"] == b"torn"
    assert [json.loads(row)["step"] for row in files["metrics.jsonl"].splitlines()] == [1, 2, 3, 4]
    assert json.loads(files["results.json"]) == {"steps": 4}
    assert b"It is kept as damaged-3" in files["train.log"]


@pytest.mark.slow
@needs_seccomp
def test_a_whole_run_on_a_drive_without_renames_links_or_locks(tmp_path):
    check_whole_run(call("runs.test_run_folder.whole_run", tmp_path, "drive"), contents(tmp_path))


@pytest.mark.slow
def test_a_whole_run_on_a_stand_in_for_cloud_storage():
    with gcs_stand_in.serving() as (server, env):
        seen = call("runs.test_run_folder.whole_run", "gs://bucket/runs/toy", "bucket", env=env)
    files = {name.removeprefix("runs/toy/"): data for name, data in server.objects.items()}
    check_whole_run(seen, files)
