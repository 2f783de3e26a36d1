"""A small project with what real ones have, and a real pytest to compare kcode's verdicts with."""

import os
import pathlib
import shutil
import subprocess
import sys

from kcode.cli.tasks import TASKS
from kcode.config.command import Call

KEY = "ghp_" + "R7tq2LmZx9Vb4Nc8Kd1Hs6Jw3Yf5Pg0aE2uT"
PRICES = f'''\
"""Prices, in cents."""

import asyncio
import functools
import math

TOKEN = "{KEY}"


def table():
    return {{"book": 7, "tool": 19}}


RATES = table()


def logged(function):
    @functools.wraps(function)
    def call(*arguments):
        return function(*arguments)

    return call


def tax(net, kind="tool"):
    """The tax on a price.

    >>> tax(100)
    19
    """
    # Rounded up.
    return math.ceil(net * RATES[kind] / 100)


@logged
def gross(net):
    return net + tax(net)


async def fetched(net):
    await asyncio.sleep(0)
    return net * 2


def halves(prices):
    for price in prices:
        yield price // 2


def mean(prices):
    return sum(prices) / len(prices)


def average(values: list) -> float:  # A copy.
    return (sum(values) /
            len(values))


def note(text):
    print("note:", text)


def unused(net):
    return net - 1


def signed(text):
    return text + "{KEY}"


class Basket(list):
    def __init__(self, *prices):
        super().__init__(prices)
        self.__tip = 3

    @property
    def total(self):
        return sum(self) + self.__tip

    def receipt(self):
        return """Total:
{{}}""".format(self.total)
'''
TESTS = """\
import asyncio
import os
import pathlib
import random
import unittest

import pytest

from shop import prices


@pytest.mark.parametrize(("net", "due"), [(100, 19), (1, 1), (0, 0)], ids=["a b", "x::y", "é"])
def test_tax(net, due):
    assert prices.tax(net) == due


def test_gross(basket):
    assert prices.gross(basket[0]) == 119


def test_fetched():
    assert asyncio.run(prices.fetched(2)) == 4


def test_halves():
    assert list(prices.halves([4, 9])) == [2, 4]


def test_mean():
    assert not pathlib.Path("left.txt").exists()
    pathlib.Path("left.txt").write_text("behind")
    assert prices.mean([1, 2]) == prices.average([1, 2]) == 1.5


def test_note():
    prices.note("unchecked")
    assert prices.signed("a").startswith("a")


class TestBasket(unittest.TestCase):
    def test_total(self):
        for extra in 1, 2:
            with self.subTest(extra):
                self.assertEqual(prices.Basket(1, extra).total, 4 + extra)

    def test_receipt(self):
        self.assertEqual(prices.Basket().receipt(), "Total:\\n3")


def test_wrong():
    assert prices.unused(1) == 1


def test_coin():
    assert random.random() < 0.85


def test_crash():
    os._exit(3)


@pytest.mark.skip
def test_later():
    pass
"""
SHOP = {
    "pyproject.toml": (
        '[tool.pytest.ini_options]\naddopts = "-x -n 2 --cov shop --doctest-modules"\n'
        'filterwarnings = ["error"]\n'
    ),
    ".gitignore": "local.py\n_version.py\n",
    ".env": "PASSWORD=hunter2\n",
    "src/shop/__init__.py": "from shop._version import VERSION\n",
    "src/shop/_version.py": "VERSION = 1\n",
    "src/shop/local.py": "def private():\n    return 'hunter2'\n",
    "src/shop/prices.py": PRICES,
    "build/lib/shop/prices.py": PRICES,
    "tests/conftest.py": (
        "import pytest\nfrom shop.prices import Basket\n\n\n"
        "@pytest.fixture\ndef basket():\n    return Basket(100)\n"
    ),
    "tests/test_prices.py": TESTS,
    "tests/test_broken.py": "import not_installed\n",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def environment(folder, files=None):
    """A virtual environment that has pytest, none of its plugins, and these installed files."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for name in "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments":
        own = pathlib.Path(__import__(name).__path__[0])
        for path in own, *own.parent.glob(f"{name}-*.dist-info"):
            shutil.copytree(path, site / path.name)
    shutil.copy(__import__("py").__file__, site)
    write(site, files or {})
    return folder


def make(repository, output, **flags):
    given = {"repository": str(repository), "output": str(output), "workers": 1, **flags}
    return TASKS.run(Call(given)).values


def real_pytest_passes(task, code, python, folder):
    """Edits a copy of the project. It passes if each of the task's tests does, and none skips."""
    path = folder / task.path
    before = path.read_text()
    assert before.count(task.code) == 1
    path.write_text(before.replace(task.code, code))
    options = "-q", "-o", "addopts=--doctest-modules", "--tb=no", "-p", "no:cacheprovider"
    done = subprocess.run(
        [python / "bin/python", "-B", "-m", "pytest", *options, *task.tests],
        cwd=folder,
        env={"PYTHONPATH": "src", "PATH": os.defpath},
        capture_output=True,
        text=True,
    )
    path.write_text(before)
    (folder / "left.txt").unlink(missing_ok=True)
    return done.returncode == 0 and " passed" in done.stdout and "skipped" not in done.stdout
