"""A repository's own code is confined from its first import, by either mechanism alone."""

import pytest

from kcode.execution.program import Program, Repository, Site

CONFTEST = """\
import os, socket, subprocess, sys, tempfile
import calc

def fails(attempt):
    try:
        attempt()
    except OSError:
        return True

assert fails(lambda: open({own!r}).read())
assert fails(lambda: open({own!r}, "a"))
assert fails(socket.socket)
assert fails(lambda: subprocess.run([sys.executable, "-V"]))
calc.FOLDER = tempfile.mkdtemp()
calc.DATA = open("calc.py", "rb", buffering=0)
"""
TEST = """\
import calc, os

def test(tmp_path):
    os.mkdir(os.path.join(calc.FOLDER, "new"))
    assert calc.DATA.read(3) == b"def"
    assert calc.double(2) == 4
"""
CODE = "def double(x):\n    return 2 * x\n"


@pytest.mark.parametrize("without", ["Landlock", "namespaces"])
def test_each_run_starts_from_what_confined_imports_left(machine, confined, tmp_path, without):
    files = {"calc.py": CODE, "test_calc.py": TEST}
    files["conftest.py"] = CONFTEST.format(own=str(tmp_path / "calc.py"))
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    site = Site(repository := Repository(str(tmp_path)), "calc.py", 1, 2, "double")
    codes = CODE, CODE.replace("2 * x", "x"), CODE.replace("2 * x", "x + x")
    with machine(without) as python, confined(python=python, workers=1) as sandbox:
        assert sandbox.suite(repository, lambda: list(files)).collect().tests == [
            "test_calc.py::test"
        ]
        outcomes = sandbox.run(
            [Program(code, tests=("test_calc.py::test",), site=site) for code in codes]
        )
    assert [one.verdict for one in outcomes] == ["passed", "wrong_answer", "passed"]
