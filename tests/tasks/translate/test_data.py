import csv
import json
import random

import pytest

from kcode.environments.translation.problem import Check, Problem
from kcode.errors import InputError
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings

JAVA, JAVA_LINE = "class A {\n  int x = 1; // one\n}\n", "class A { int x = 1 ; }"
PYTHON = "if x:\n    print('a b')\n"
PYTHON_LINE = "if x : NEW_LINE INDENT print ( ' a ▁ b ' ) NEW_LINE DEDENT"


def load(path, **settings):
    return load_pairs(DataSettings(data=str(path), **settings))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def numbered(count):
    return [{"id": n, "java": f"int x = {n};", "python": f"x = {n}"} for n in range(count)]


def ids(pairs, split):
    return [problem.id for problem in pairs.split(split)]


@pytest.mark.parametrize(
    ("settings", "direction"),
    [
        ({}, ("python", "java")),
        ({"src_lang": "java"}, ("java", "python")),
        ({"dest_lang": "python"}, ("java", "python")),
        ({"dest_lang": "java"}, ("python", "java")),
    ],
)
def test_either_language_sets_the_direction(settings, direction):
    assert DataSettings(**settings).direction == direction


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="both java"):
        DataSettings(src_lang="java", dest_lang="java")
    with pytest.raises(InputError, match="nothing to train on"):
        DataSettings(test_fraction=0.5, validation_fraction=0.5)


AVATAR = {
    "train.java-python.java": "J1\nJ2\nJ3\n",
    "train.java-python.python": "P1\n P2\t2 \nP3\x0c\u2028\r3\n",
    "train.java-python.id": "aizu_p1_A_js0_ps12\natcoder_abc1_a_js1_ps0\naizu_p1_A_js0_ps12\n",
    "valid.java-python.java": "J4\nJ5",
    "valid.java-python.python": "P4\nP5",
    "valid.java-python.id": "geeksforgeeks_1_A\nleetcode_9_A",
    "io_testcases_aizu.json": '{"aizu_p1_A": [["1", "2"], ["3", ["4", "5"]]]}',
    "io_testcases_atcoder.json": '{"atcoder_ABC1_A": [["6", "7"]]}',
    "io_testcases_geeksforgeeks.json": '{"geeksforgeeks_1_A": [[null, null, "random"]]}',
}


def test_an_avatar_folder(tmp_path):
    pairs = load(write(tmp_path, AVATAR))
    aizu = (Check("1", ("2",)), Check("3", ("4", "5")))
    assert pairs.split("train") == [
        Problem("aizu_p1_A_js0_ps12", "P1", "J1", aizu),
        Problem("atcoder_abc1_a_js1_ps0", "P2    2", "J2", (Check("6", ("7",)),)),
        Problem("aizu_p1_A_js0_ps12#2", "P3\x0c\u2028\r3", "J3", aizu),
    ]
    assert load(tmp_path, src_lang="java").split("Valid") == [
        Problem("geeksforgeeks_1_A", "J4", "P4", (Check("", ()),)),
        Problem("leetcode_9_A", "J5", "P5"),
    ]
    with pytest.raises(InputError, match=r"test split .* it has 3 train, 2 validation"):
        pairs.split("test")
    with pytest.raises(InputError, match="--split=best is not known"):
        pairs.split("best")


def test_the_fingerprint_follows_content_and_not_how_it_was_saved(tmp_path):
    clean = load(write(tmp_path / "clean", AVATAR)).fingerprint
    windows = {
        name.upper(): "\ufeff" + text.replace("\n", "\r\n") + "\r\n" * (len(name) % 3)
        for name, text in AVATAR.items()
    }
    assert load(write(tmp_path / "windows", windows)).fingerprint == clean
    for number, (old, new) in enumerate([("J5", "J6"), ('"7"', '"8"'), ("valid", "test")]):
        files = {name.replace(old, new): text.replace(old, new) for name, text in AVATAR.items()}
        assert load(write(tmp_path / str(number), files)).fingerprint != clean


def test_avatar_ids_and_references_are_optional(tmp_path, caplog):
    write(tmp_path, {"test.java-python.python": "a\nb", "io_testcases_x.json": '{"x_1": []}'})
    assert load(tmp_path).split("all") == [Problem("test-1", "a", ""), Problem("test-2", "b", "")]
    assert "no .id file" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.java-python.id": "a\nb\n"}, r"\.java has 3 lines and .*\.id has 2"),
        ({"valid.java-python.python": "a\nb\nc\n"}, r"\.python has 3 lines and .* has 2"),
        ({"valid.java-python.python": "\nP5"}, "no Python program to translate for geeks"),
        ({"valid.java-python.java": "a\nb".encode("utf-16")}, "not UTF-8"),
        ({"valid.java-python.java": "a\nb".encode("utf-16-le")}, "not UTF-8"),
        ({"dev.java-python.java": "a\nb"}, "of the same split"),
        ({"all.java-python.java": "a"}, "names no split"),
        ({"io_testcases_aizu.json": '{"a": '}, "not valid JSON"),
        ({"io_testcases_aizu.json": "[]"}, "not an object"),
        ({"io_testcases_aizu.json": '{"a": [["1"]]}'}, r"id a: the test \['1'\] is not"),
    ],
)
def test_a_bad_avatar_folder_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, AVATAR | files))


def test_the_real_avatar_folder(real_data):
    pairs = load(real_data / "avatar-tc")
    test, validation = pairs.split("test"), pairs.split("validation")
    assert (len(test), len(validation)) == (1746, 443)
    assert all(len(problem.checks) == 1 for problem in test)
    assert sum(not problem.checks[0].stdin for problem in test) == 1053
    assert sum(len(problem.checks[0].accepted) > 1 for problem in test) == 17
    assert sum(not problem.checks[0].accepted for problem in validation) == 1
    assert all(problem.checks for problem in pairs.split("train"))


def test_a_folder_of_source_files(tmp_path, caplog):
    files = {
        "test/TwoSum.JAVA": "\ufeff" + JAVA.replace("\n", "\r\n"),
        "test/two_sum.py": PYTHON.rstrip(),
        "test/two_sum.out": "0\r\n",
        "test/two_sum.10.in": "10",
        "test/two_sum.2.in": "2",
        "test/two_sum.2.out": "4",
        "train/java/deep/b.java": JAVA,
        "train/python/deep/b.py": PYTHON,
        "train/alone.py": PYTHON,
        "train/._b.py": b"\xff",
        "README.md": "",
    }
    (write(tmp_path, files) / "train" / "up").symlink_to(tmp_path)
    pairs = load(tmp_path)
    checks = (Check("", ("0\n",)), Check("2", ("4",)), Check("10", ()))
    assert pairs.split("test") == [Problem("test/two_sum", PYTHON_LINE, JAVA_LINE, checks)]
    assert pairs.split("train") == [Problem("train/deep/b", PYTHON_LINE, JAVA_LINE)]
    assert "NAME.py: train/alone.py." in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": PYTHON}, "holds no pairs"),
        ({"a.java": JAVA, "a.py": "x = '"}, r"a\.py cannot be read as Python"),
        ({"a.java": JAVA, "a.py": "#" * 1_000_001}, "limit of 1,000,000 bytes"),
        ({"a.java": JAVA, "a_.py": PYTHON, "a.py": PYTHON}, "the same name"),
        ({"a.java": JAVA, "a.py": "x", "test/b.java": JAVA, "test/b.py": "y"}, "no split for a;"),
    ],
)
def test_a_bad_folder_of_source_files_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, files))


def test_records_as_json_lines_and_as_a_table(tmp_path):
    tests = [["1\r\n", "2"], {"Input": 3, "OUTPUT": ["4", "5"]}]
    rows = [
        {"ID": 7.0, "Java": JAVA, "Python": PYTHON, "split": "dev", "tests": tests},
        {"ID": "b", "Python": PYTHON.replace("\n", "\r\n"), "split": "test"},
    ]
    pairs = load(write(tmp_path, {"pairs.jsonl": jsonl(rows)}))
    checks = (Check("1\n", ("2",)), Check("3", ("4", "5")))
    assert pairs.split("validation") == [Problem("7", PYTHON_LINE, JAVA_LINE, checks)]
    assert pairs.split("test") == [Problem("b", PYTHON_LINE, "")]
    with (tmp_path / "pairs.csv").open("w", newline="") as stream:
        table = csv.DictWriter(stream, list(rows[0]))
        table.writeheader()
        table.writerows([rows[0] | {"tests": json.dumps(tests)}, rows[1]])
    assert load(tmp_path / "pairs.csv").fingerprint == pairs.fingerprint


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"python": None}, "line 2: no field `python`"),
        ({"python": 3}, "line 2: `python` is 3"),
        ({"python": "x = '"}, "line 2: `python` cannot be read as Python"),
        ({"id": 0}, "line 2: the id 0 is already used at .*line 1"),
        ({"id": [1]}, r"line 2: `id` is \[1\]"),
        ({"split": "best"}, "line 2: the split 'best' is not known"),
        ({"split": "test"}, "no split for 0;"),
        ({"tests": ["assert f(1)"]}, "line 2: the test 'assert f.1.' is not"),
        ({"tests": [[[1, 2], 3]]}, "line 2: .* not the text of standard input"),
        ({"tests": "1 -> 2"}, "line 2: the tests are '1 -> 2'; give a list"),
    ],
)
def test_a_bad_record_is_refused(tmp_path, row, message):
    first, second = numbered(2)
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, {"pairs.jsonl": jsonl([first, second | row])}) / "pairs.jsonl")


def test_a_path_that_is_no_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a file or a folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="give its folder"):
        load(write(tmp_path, AVATAR) / "train.java-python.java")


def test_a_drawn_split_follows_the_seed_and_not_the_order_or_direction(tmp_path):
    rows = numbered(40)
    write(tmp_path, {"a.jsonl": jsonl(rows), "b.jsonl": jsonl(rows[::-1])})
    pairs = load(tmp_path / "a.jsonl", test_fraction=0.25)
    assert pairs.sizes() == "26 train, 4 validation, 10 test"
    backwards = load(tmp_path / "b.jsonl", test_fraction=0.25, src_lang="java")
    assert ids(backwards, "test") == ids(pairs, "test")[::-1]
    other = load(tmp_path / "a.jsonl", test_fraction=0.25, split_seed=1)
    assert ids(other, "test") != ids(pairs, "test")


@pytest.mark.parametrize("seed", range(5))
def test_no_program_is_drawn_into_two_splits(tmp_path, seed):
    pick = random.Random(seed).randrange
    rows = [{"java": f"j{pick(80)};", "python": f"p{pick(80)}"} for _ in range(70)]
    pairs = load(write(tmp_path, {"pairs.jsonl": jsonl(rows)}), test_fraction=0.4)
    programs = [
        {text for problem in pairs.split(split) for text in (problem.source, problem.reference)}
        for split in ("train", "validation", "test")
    ]
    assert sum(map(len, programs)) == len(set().union(*programs))


def test_files_name_their_splits_and_validation_is_drawn_from_train(tmp_path):
    rows = numbered(23)
    pairs = load(write(tmp_path, {"train.jsonl": jsonl(rows[:20]), "test.jsonl": jsonl(rows[20:])}))
    assert pairs.sizes() == "18 train, 2 validation, 3 test"
    assert ids(pairs, "test") == ["20", "21", "22"]
