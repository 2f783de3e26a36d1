"""A local copy of MBPP, in whatever shape, gets the splits that its authors published."""

import json
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.tasks.mbpp import official
from tests.tasks.mbpp.task_files import load, read_lines, row

FILES = {"full": "mbpp.jsonl", "sanitized": "sanitized-mbpp.json"}
SIZES = {
    "full": "374 train, 90 validation, 500 test, 10 prompt",
    "sanitized": "120 train, 43 validation, 257 test, 7 prompt",
}


def published_split(task_id):
    ends = {10: "prompt", 510: "test", 600: "validation", 974: "train"}
    return next(split for end, split in ends.items() if int(task_id) <= end)


@pytest.fixture(scope="module")
def editions(real_data):
    return {edition: load(real_data / "mbpp" / name) for edition, name in FILES.items()}


@pytest.fixture(scope="module")
def rows(real_data):
    return read_lines(real_data / "mbpp" / FILES["full"])


@pytest.mark.parametrize("edition", FILES)
def test_a_local_copy_gets_the_official_splits(editions, edition):
    tasks = editions[edition]
    assert (tasks.name, tasks.sizes()) == (f"MBPP ({edition})", SIZES[edition])
    assert tasks.split_by_id == {key: published_split(key) for key in tasks.by_id}


def test_the_stored_digests_are_those_of_the_published_files(editions, real_data):
    plus = [load(path) for path in real_data.glob("evalplus/MbppPlus*")]
    sizes = "108 train, 39 validation, 224 test, 7 prompt"
    assert [(each.name, each.sizes()) for each in plus] == [("MBPP (plus)", sizes)] * 2
    tasks = {name: each.split("all") for name, each in editions.items()}
    tasks["plus"] = [task for each in plus for task in each.split("all")]
    stored = json.loads(Path(official.__file__).with_name("official_digests.json").read_text())
    assert stored == official.digests(tasks)


def test_the_published_folder_is_the_full_edition(real_data, editions):
    assert load(real_data / "mbpp") == editions["full"]


def test_a_shuffled_copy_and_the_hubs_parquet_files_are_the_same_data(rows, editions, tmp_path):
    for split in ("prompt", "test", "validation", "train"):
        part = [each for each in rows if published_split(each["task_id"]) == split]
        parquet.write_table(pyarrow.Table.from_pylist(part), tmp_path / f"{split}-00000.parquet")
    for copy in (load(tmp_path), load(tmp_path / "mine.jsonl", rows[::-1], split_seed=5)):
        assert (copy.name, copy.fingerprint) == ("MBPP (full)", editions["full"].fingerprint)


def test_a_part_keeps_its_splits_and_says_that_it_is_a_part(rows, tmp_path):
    tasks = load(tmp_path / "a.jsonl", rows[505:515])
    assert (tasks.name, tasks.sizes()) == ("MBPP (full, 10 of 974 tasks)", "5 validation, 5 test")


def test_changed_tests_keep_the_splits_and_lose_the_name(rows, tmp_path):
    easier = [each | {"test_list": each["test_list"][:1]} for each in rows[505:515]]
    tasks = load(tmp_path / "a.jsonl", easier)
    assert (tasks.name, tasks.sizes()) == (str(tmp_path / "a.jsonl"), "5 validation, 5 test")


def test_own_tasks_beside_mbpps_are_drawn(rows, tmp_path):
    tasks = load(tmp_path / "a.jsonl", rows[10:30] + [row(n) for n in range(100, 110)])
    assert tasks.sizes() == "8 train, 1 validation, 21 test"


def test_training_on_mbpps_test_tasks_is_warned_of(rows, tmp_path, caplog):
    tasks = load(tmp_path / "a.jsonl", [each | {"split": "train"} for each in rows[:15]])
    assert "holds 5 of MBPP's test tasks" in caplog.text
    assert tasks.name == str(tmp_path / "a.jsonl")


def test_mbpps_layout_and_file_name_alone_are_not_mbpp(tmp_path):
    tasks = load(tmp_path / "mbpp.jsonl", [row(n) for n in range(11, 31)])
    assert tasks.sizes() == "16 train, 2 validation, 2 test"


@pytest.mark.slow
@pytest.mark.parametrize("edition", FILES)
def test_every_reference_passes(editions, edition):
    with Sandbox(SandboxSettings()) as sandbox:
        assert editions[edition].vet(editions[edition].split("all"), sandbox).failing == []
