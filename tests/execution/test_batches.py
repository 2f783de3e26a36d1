"""Tests that have only inputs: their calls go in batches, and their reference runs once."""

import dataclasses
import pickle

import pytest

from kcode.data.records import Record
from kcode.environments.programs.records.reader import read_task
from kcode.execution import allowances
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

HALVES = "def f(n): return [n / 2, 0.1]"
LATE = "one call took longer than the tests allow"
# Has the program's process send `DATA` as its first answer, and say that it has `SIZES`.
FORGER = """
def f(n):
    batch = __import__("sys")._getframe(1).f_locals["self"]
    batch._answers = lambda: (setattr(batch._link, "attached", DATA), (SIZES, (0,) * 99))[1]
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(allowances, "CALL_SECONDS", 0.2)
    return tmp_path / "kcode" / "references"


def task(reference=HALVES, count=300):
    inputs = {"base_input": [[0]], "plus_input": [[n] for n in range(1, count)]}
    return read_task(Record({"text": "?", "code": reference, "entry_point": "f", **inputs}, "1"))


def details(sandbox, of, *codes):
    return [outcome.detail for outcome in sandbox.run([*map(of.program, codes)])]


def test_every_call_is_compared_whatever_form_its_answer_takes(sandbox):
    near = "def f(n): return [n / 2 + 1e-8, 0.1]"
    odd = "class Own(list):\n  def more(self): ...\ndef f(n): return Own([n / 2, 0.1])"
    assert details(sandbox, task(), HALVES + " ", near, odd) == [""] * 3
    for n in 0, 1, 8, 9, 170, 299:
        [wrong] = details(sandbox, task(), f"def f(n): return [n / 2 + (n == {n}), 0.1]")
        assert f"(got [{n / 2 + 1}, 0.1], expected [{n / 2}, 0.1] (for ({n},)))" in wrong


def test_a_shared_process_gives_the_same_verdicts(sandbox):
    shared = dataclasses.replace(task(count=3), is_shared=True)
    outcomes = sandbox.run([*map(shared.program, [HALVES + " ", "f = lambda n: [n, 0.1]"])])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "wrong_answer"]


def test_an_exception_fails_its_own_call_and_no_other(sandbox):
    code = "def f(n): return [n / 2, 0.1] if n % 5 else next(iter(()))"
    [outcome] = sandbox.run([dataclasses.replace(task(count=12).program(code), keep_going=True)])
    assert [check.held for check in outcome.tests[1].checks] == [n % 5 > 0 for n in range(1, 12)]


@pytest.mark.parametrize("hang", ["while True: pass", "sum(range(10**12))"])
def test_a_call_has_a_limit_of_its_own(sandbox, hang):
    code = f"def f(n):\n  if n == 5:\n    {hang}\n  return [n / 2, 0.1]"
    assert details(sandbox, task(), code) == [LATE]


def test_a_wrong_answer_before_a_late_call_decides(sandbox):
    code = "def f(n):\n  while n == 5: pass\n  return [n / 2, 0.1] * (n != 4)"
    assert sandbox.run([task().program(code)])[0].verdict == "wrong_answer"


def test_a_calls_limit_follows_the_reference_or_gives_way_to_a_timeout(sandbox):
    def slow(call, seconds):
        wait = f"while n == {call} and time.process_time() < began + {seconds}: pass"
        return f"import time\ndef f(n):\n  began = time.process_time()\n  {wait}\n  return n"

    own = task(slow(3, 0.15), count=5)
    assert details(sandbox, own, slow(3, 0.4), slow(4, 0.4)) == ["", LATE]
    with Sandbox(SandboxSettings(timeout=30, workers=1, allow_unconfined=True)) as patient:
        assert details(patient, own, slow(4, 0.4)) == [""]


def test_the_reference_runs_once_for_all_programs_and_commands(cache):
    only_as_a_program = "def f(n): return n if f.__module__ == 'solution' else 1 / 0"
    own, written = task(only_as_a_program), []
    for damage in None, None, "[[1, 2]":
        for path in cache.glob("*") if damage else ():
            path.write_text(damage)
        with Sandbox(SandboxSettings(workers=1, allow_unconfined=True)) as sandbox:
            assert details(sandbox, own, "f = lambda n: n", "f = abs") == ["", ""]
        written += [path.stat().st_ino for path in cache.iterdir()]
    assert written[0] == written[1] != written[2]


@pytest.mark.parametrize(
    ("data", "sizes"),
    [
        (b"cos\n_exit\n(I0\ntR.", None),
        (pickle.dumps(SystemExit(0)), None),
        (b"\x80\x04]", None),
        (b"", ()),
        (b"", (0,) * 9),
        (b"", ("0",)),
    ],
)
def test_answers_that_are_not_plain_data_cannot_be_read(sandbox, data, sizes):
    sizes = (len(data),) if sizes is None else sizes
    [detail] = details(sandbox, task(), f"DATA, SIZES = {data!r}, {sizes!r}\n{FORGER}")
    assert detail.startswith("test 1: the program's answer cannot be read")
