import logging

import pytest

from kcode.environments.programs.vetting import vet
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from tests.tasks.mbpp.task_files import load, row, write


def test_files_named_for_their_splits(tmp_path, caplog):
    names = ["train-00000.jsonl", "train-00001.jsonl", "tasks_dev.json", "Test.jsonl"]
    for number, name in enumerate([*names, "latest.jsonl", ".test.jsonl"]):
        write(tmp_path / name, [row(number)])
    with caplog.at_level(logging.INFO, "kcode"):
        tasks = load(tmp_path)
    assert tasks.split_by_id == {"0": "train", "1": "train", "2": "validation", "3": "test"}
    assert "and not latest.jsonl" in caplog.text


def test_a_files_name_wins_over_its_split_field_unless_a_flag_names_that(tmp_path):
    write(tmp_path / "train.jsonl", [row(1, split="test")])
    assert load(tmp_path).split_by_id == {"1": "train"}
    assert load(tmp_path, split_field="split").split_by_id == {"1": "test"}


def test_a_folders_only_task_file(tmp_path):
    path = write(tmp_path / "mine.jsonl", [row(1)])
    (tmp_path / "README.md").touch()
    assert load(tmp_path) == load(path)


def test_a_folder_of_unrelated_files_is_refused(tmp_path):
    for name in ("a.jsonl", "train_and_test.jsonl"):
        write(tmp_path / name, [row(1)])
    with pytest.raises(InputError, match=r"it has a.jsonl, train_and_test.jsonl. Give --data one"):
        load(tmp_path)


def test_a_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(tmp_path / "a.jsonl", [row(1)]) == load("~/a.jsonl")


@pytest.mark.parametrize("data", ["", "mbp", "absent/tasks.jsonl", "x" * 5000], ids=len)
def test_an_unknown_source_is_refused(data):
    with pytest.raises(InputError, match=f"--data={data} is not a file.*starter, mbpp"):
        load(data)


@pytest.mark.slow
def test_the_starter_tasks_pass_the_vetting_that_a_run_spares_them():
    starter = load("starter")
    with Sandbox(SandboxSettings()) as sandbox:
        vetted = vet(starter.split("all"), sandbox)
    assert starter.is_published
    assert (vetted.tasks, vetted.left_out, vetted.failing) == (starter.by_id, {}, [])
