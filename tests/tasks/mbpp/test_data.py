import csv
import json

import pyarrow
import pytest
from pyarrow import parquet

import kcode
from kcode.data import records
from kcode.environments.programs.vetting import vet
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.protocols import caveats
from tests.tasks.mbpp.task_files import load, row, samples_in, write

ROWS = [row(number) for number in range(1, 13)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.jsonl"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(workers=1)) as sandbox:
        yield sandbox


def test_tasks_come_in_the_order_of_their_ids(path):
    tasks = load(path, [row(n, task_id=f"a/{n}") for n in (10, 9, 1)])
    assert [task.id for task in tasks.split("all")] == ["a/1", "a/9", "a/10"]
    assert (tasks.name, tasks.by_id["a/9"].where) == (str(path), f"{path}, line 2")


def test_without_ids_a_task_is_known_by_its_position(path):
    tasks = load(path, [row(n, task_id=...) for n in (5, 3)])
    assert {key: task.text for key, task in tasks.by_id.items()} == {
        "1": "Return 5.",
        "2": "Return 3.",
    }


def test_the_fingerprint_ignores_order_format_and_line_ends(path, tmp_path):
    with (tmp_path / "tasks.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["ID", "Prompt", "Solution", "Tests"])
        for number, text, code, tests in (each.values() for each in reversed(ROWS)):
            writer.writerow([number, text, code.replace("\n", "\r\n"), json.dumps(tests)])
    assert load(tmp_path / "tasks.csv").fingerprint == load(path, ROWS).fingerprint


def test_the_fingerprint_covers_content_and_splits(path):
    changes = [{}, {"text": "a"}, {"code": "a"}, {"setup": "a"}, {"task_id": 0}]
    changes += [{"test_list": tests, "code": "a"} for tests in (["assert a"], [[1, 1]], [[1, 2]])]
    found = [load(path, [row(1, **change), *ROWS[1:]]).fingerprint for change in changes]
    found.append(load(path, ROWS, test_fraction=0.5).fingerprint)
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([], {}, "holds no tasks"),
        ([row(1), row(2), row("1")], {}, "line 3: the task id 1 is already used at .*line 1"),
        ([row(1), row(2, task_id=...)], {}, "line 2: no field `task_id`"),
        ([row(1, split="train"), row(2)], {}, "line 2: no field `split`"),
        ([row(1, split="holdout")], {}, "line 1: the split 'holdout' is not known"),
        (ROWS, {"code_field": "answer"}, "line 1: no field `answer`.*--code-field"),
        (ROWS, {"id_field": "key"}, "line 1: no field `key`.*--id-field"),
        (ROWS, {"setup_field": "before"}, "line 1: no field `before`.*--setup-field"),
        (ROWS, {"split_field": "part"}, "line 1: no field `part`.*--split-field"),
    ],
)
def test_a_bad_task_file_is_named(path, rows, flags, message):
    with pytest.raises(InputError, match=f"^{path}.*{message}"):
        load(path, rows, **flags)


CHECKED = {"test_list": "def check(candidate):\n    assert candidate() == 1", "entry_point": "f"}
COLUMNS = {"fn_name": "f", "inputs": [[]], "outputs": [[1, 2]]}


@pytest.mark.parametrize(
    ("fields", "released"),
    [
        ({}, "c58c25507b93875e"),
        (CHECKED, "ec757066268edcdb"),
        (
            {"test_list": "def test_a():\n    assert f() == 1\ndef test_b():\n    assert f()"},
            "38926da32b6d9c87",
        ),
        ({"test_list": [[[], [0.5, {"a": None}]]]}, "b0a8b2779b89515e"),
        ({"test_list": ..., "input_output": COLUMNS}, "d754e11fe9d3f304"),
        ({"test_list": [["2\n", 3]], "code": "print(3)"}, "efbf2c53e48a9f50"),
        ({"task_id": ..., "problem_id": 7}, "c58c25507b93875e"),
        ({"task_id": ..., "question_id": 7, "text": "The same."}, "005f580149ed2d79"),
    ],
)
def test_data_keeps_the_fingerprint_that_the_first_release_gave_it(path, fields, released):
    assert load(path, [row(n, **fields) for n in range(1, 13)]).fingerprint == released


def test_a_problem_id_is_an_id_unless_it_repeats(path):
    tasks = load(path, [row(n, task_id=..., problem_id=key) for n, key in enumerate([9, 4, 4])])
    assert [(task.id, task.text[-2]) for task in tasks.split("all")] == [
        ("9", "0"),
        ("4 2", "1"),
        ("4 3", "2"),
    ]


def test_rows_that_cannot_be_used_are_left_out_with_their_samples(path):
    rows = [row(1), row(2, test_list=[]), row(3, test_list="f()"), {"note": "3 in all"}, row(5)]
    samples = {1: "def f(): return 1", 2: ["a", "b"], 3: "def f(): pass", 5: "def f(): pass"}
    results = kcode.score("mbpp", samples, data=write(path, rows), workers=1)
    assert (results["tasks"], results["samples"], results["pass@1"]) == (2, 2, 0.5)
    assert (results["left_out_as_unusable"], results["samples_left_out"]) == (3, 3)
    causes = {"2": "line 2: there are no tests", "3": "line 3: wrong answers", "row 4": "no field"}
    assert all(cause in results["unusable"][key] for key, cause in causes.items())
    assert "Left out: 3 tasks that cannot be used, with 3 samples." in caveats(results)
    for key in "2", "3":
        with pytest.raises(InputError, match=causes[key]):
            kcode.score("mbpp", {key: ""}, data=path, workers=1)
    with pytest.raises(InputError, match=r"line 1: there are no tests.*Nor can the other 1 be"):
        load(path, rows[1::2])


@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.parquet"])
def test_a_row_over_the_limit_is_left_out(tmp_path, monkeypatch, name):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    rows = [row(n, text="a" * size) for n, size in enumerate([1001, 1, 50_000, 2, 50_000])]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "tasks.parquet")
    write(tmp_path / "tasks.jsonl", rows)
    tasks = load(tmp_path / name)
    assert (list(tasks.by_id), list(tasks.left_out)) == (["1", "3"], ["0", "2", "4"])
    assert "3: the record is longer than the limit of 1,000" in tasks.left_out["2"]
    assert tasks.by_id["3"].where.endswith(" 4")


def test_an_empty_or_unknown_split_is_refused(path):
    tasks = load(path, ROWS, test_fraction=0)
    assert tasks.split("Dev") == tasks.split("validation")
    with pytest.raises(InputError, match=r"test split of .* is empty; it has 11 train.*--test-fr"):
        tasks.split("test")
    with pytest.raises(InputError, match="--split=other is not known"):
        tasks.split("other")


def test_samples_keep_their_order_and_their_text(path, tmp_path):
    tasks = load(path, ROWS)
    given = [("2", "  a\r\n"), (1, ""), (2.0, "b")]
    rows = [{"task_id": key, "completion": text, "code": "other"} for key, text in given]
    samples = samples_in(write(tmp_path / "samples.jsonl", rows), tasks)
    assert samples == [(tasks.by_id[str(int(key))], text) for key, text in given]


def test_samples_from_a_data_frames_table(path, tmp_path):
    (tmp_path / "samples.csv").write_text(",task_id,completion\n0,11.0,    x = 1\n")
    tasks = load(path, ROWS)
    assert samples_in(tmp_path / "samples.csv", tasks) == [(tasks.by_id["11"], "    x = 1")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no samples"),
        ([{"task_id": 99, "completion": ""}], "line 1: the task id 99 is not in .*such as 1, 2, 3"),
        ([{"task_id": 1, "code": "x"}], "line 1: no field `completion`"),
        ([{"task_id": 1, "completion": ["x"]}], r"line 1: `completion` is \['x'\]"),
        ([{"completion": "x"}], "line 1: no field `task_id`"),
    ],
)
def test_a_bad_samples_file_is_named(path, tmp_path, rows, message):
    with pytest.raises(InputError, match=f"samples.jsonl.*{message}"):
        samples_in(write(tmp_path / "samples.jsonl", rows), load(path, ROWS))


CHECK = "def check(candidate):\n    assert candidate() == 1"
GUARDED = "def test_f():\n    assert f() == 1\n\nif __name__ == '__main__':\n    test_f()"
FORMS = [
    {"test_list": ["assert f() == one"], "setup": "one = 1"},
    {"test_list": "def test_f():\n    assert f() == 1"},
    {"test_list": GUARDED},
    {"test_list": CHECK, "entry_point": "f"},
    {"test_list": [[[], 1]]},
    {"test_list": [["2\n", "3\n"]], "code": "print(int(input()) + 1)"},
]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_test_fails_a_wrong_reference_only(path, sandbox, caplog, form):
    right = row(1, **form)
    wrong = right | {"task_id": 2, "code": right["code"].replace("1", "2")}
    tasks = load(path, [right, wrong, row(3, code=...)]).split("all")
    assert vet(tasks, sandbox).failing == ["2"]
    assert "1 of 2 reference solutions fail" in caplog.text
    assert f"task 2 ({path}, line 2): wrong_answer" in caplog.text


def test_every_failing_reference_is_named(path, sandbox, caplog):
    tasks = load(path, [each | {"code": "def"} for each in ROWS]).split("all")
    assert vet(tasks, sandbox).failing == [task.id for task in tasks]
    assert (caplog.text.count("syntax_error"), caplog.text.count("and tasks 11, 12")) == (10, 1)
