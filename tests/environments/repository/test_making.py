"""`kcode tasks`, and what becomes of its file."""

import json
import shutil
from pathlib import Path

import pytest

import kcode
from kcode.cli import main
from kcode.environments.repository.task_file import read_task_file
from kcode.errors import InputError
from tests.environments.repository import projects

ONE = {"calc.py": "def double(x):\n    return 2 * x\n"}
TEST = "from calc import double\n\n\ndef test_double():\n    assert double(2) == 4\n"


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def test_the_functions_whose_tests_fail_a_blank_become_tasks(shop):
    assert set(shop.tasks) == {
        *("table", "logged", "tax", "gross", "fetched", "halves", "mean", "average"),
        *("Basket.__init__", "Basket.total", "Basket.receipt"),
    }
    assert shop.values["tasks"] == 11
    assert shop.values["left_out"] == {
        "that no passing test reaches": 1,
        "with a key in them": 1,
        "whose tests pass a blank": 1,
    }
    own = "tests/test_prices.py::"
    assert shop.tasks["halves"].tests == (f"{own}test_halves",)
    assert shop.tasks["tax"].tests == (
        "src/shop/prices.py::shop.prices.tax",
        *(f"{own}test_tax[{case}]" for case in ("a b", "x::y", r"\xe9")),
        f"{own}test_gross",
    )
    assert all(row["code"] in projects.PRICES for row in rows_of(shop.file))


def test_failing_flaky_and_uncollected_tests_are_named_and_left_out(shop):
    own = "tests/test_prices.py::"
    assert shop.values["failing"] == {
        f"{own}test_wrong": "AssertionError: assert 0 == 1",
        f"{own}test_crash": "exited with status 3 before the tests had ended",
    }
    assert (list(shop.values["flaky"]), shop.values["flaky_tests"]) == ([f"{own}test_coin"], 1)
    assert shop.values["uncollected"] == {
        "tests/test_broken.py": "ModuleNotFoundError: No module named 'not_installed'"
    }
    assert shop.values["skipped_tests"] == 1


def test_the_project_is_untouched_and_nothing_private_is_in_the_file(shop):
    after = projects.contents(shop.root)
    assert after.pop(shop.file)
    assert after == shop.before
    assert not any(word in shop.file.read_text() for word in ("hunter2", projects.KEY))


def test_copies_share_a_split(shop):
    splits = {task.definition.name: shop.read.splits[key] for key, task in shop.read.tasks.items()}
    assert splits["mean"] == splits["average"]
    assert set(splits.values()) == {"train", "validation", "test"}


def test_an_editable_install_is_tested_in_its_view_and_the_file_repeats(shop, tmp_path):
    """The function is in a file with a byte order mark, CRLF and tabs, and no last line end."""
    source = "\ufeffclass Calc:\r\n\tdef double(self, x):\r\n\t\treturn 2 * x"
    test = (  # It needs a thread that its import has started, and which a fork would lack.
        "import concurrent.futures, calc\npool = concurrent.futures.ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()\n"
        "def test():\n    assert pool.submit(calc.Calc().double, 2).result() == 4\n"
    )
    root = projects.write(tmp_path / "p", {"code/py/calc.py": source, "checks.py": test})
    (site,) = shop.python.glob("lib/*/site-packages")
    (site / "editable.pth").write_text(f"{root}/code/py\n")
    flags = {"python": str(shop.python), "tests": ["checks.py"]}
    file = tmp_path / "tasks.jsonl"
    assert projects.make(root, file, **flags)["tasks"] == 1
    first = file.read_bytes()
    projects.make(root, file, **flags)
    assert file.read_bytes() == first


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"conftest.py": "import lacking\n"}, "cannot collect.*No module named 'lacking'"),
        ({"test_a.py": TEST.replace("4", "5")}, "(?s)No test .*test_double: .*assert 4 == 5"),
    ],
)
def test_a_project_that_gives_nothing_says_why(shop, tmp_path, files, said):
    root = projects.write(tmp_path / "p", ONE | files)
    with pytest.raises(InputError, match=said):
        projects.make(root, tmp_path / "tasks.jsonl", python=str(shop.python))
    assert not (tmp_path / "tasks.jsonl").exists()


def test_another_file_is_not_replaced(shop, tmp_path, capfd):
    (mine := tmp_path / "mine.jsonl").write_text('{"text": "Mine."}\n')
    assert main(["tasks", str(shop.root), f"--output={mine}"]) == 2
    assert "exists and is no file of `kcode tasks`" in capfd.readouterr().err
    assert mine.read_text() == '{"text": "Mine."}\n'


def test_a_project_that_moved_and_changed_keeps_the_tasks_that_are_sound(shop, tmp_path):
    root = shutil.copytree(shop.root, tmp_path / "moved", symlinks=True)
    source = "# More.\n\n" + projects.PRICES.replace("net * 2", "2 * net")
    tests = projects.TESTS.replace("assert prices.gross(basket[0]) == 119", "prices.gross(1)")
    projects.write(root, {"src/shop/prices.py": source, "tests/test_prices.py": tests})
    rows = [row for row in rows_of(shop.file) if row["name"] in ("fetched", "gross", "halves")]
    samples = {row["task_id"]: row["code"] for row in rows}
    scores = kcode.score("mbpp", samples, data=str(root / "tasks.jsonl"), workers=1)
    assert (scores["tasks"], scores["pass@1"]) == (1, 1)
    assert "has changed since" in scores["unusable"]["src/shop/prices.py::fetched"]
    assert "a blank body now passes" in scores["unusable"]["src/shop/prices.py::gross"]


def test_a_file_of_format_1_opens(tmp_path):
    projects.write(tmp_path / "calc", ONE)
    stored = Path(__file__).parents[2] / "stored/format-1/tasks.jsonl"
    (task,) = read_task_file(Path(shutil.copy(stored, tmp_path))).split("train")
    assert (task.opening, task.tests) == ("def double(x):", ("test_calc.py::test_double",))
    assert task.repository.root == str(tmp_path / "calc")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format_version": 2}, "has format 2.*Upgrade"),
        ({"repository": "/gone/shop"}, "no longer in /gone/shop"),
        ({"path": "src/shop/local.py"}, "ignored by git"),
        ({"tests": "all"}, "`tests` is not a list"),
    ],
)
def test_a_row_that_gives_no_task_says_why(shop, tmp_path, change, said):
    with pytest.raises(InputError, match=said):
        read_task_file(write_rows(tmp_path / "tasks.jsonl", [rows_of(shop.file)[0] | change]))


def test_the_judge_takes_rows_but_starts_no_interpreter_that_only_a_file_names(shop):
    (row,) = (row for row in rows_of(shop.file) if row["name"] == "halves")
    plain = {"tests": ["assert f(1) == 2"]}
    programs = row["code"], "def f(x): return x + 1", "return []"
    with kcode.Judge(workers=1) as judge:
        outcomes = judge.run(programs, [row, plain, row])
        assert [one.verdict for one in outcomes] == ["passed", "passed", "wrong_answer"]
        with pytest.raises(InputError, match="Give --python"):
            judge.run(["pass"], [row | {"python": "/bin/sh"}])
