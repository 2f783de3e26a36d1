"""A task whose reference is slow or large gives its programs more, unless a flag set the limit."""

import pytest

from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import examine
from kcode.execution import allowances, settings
from kcode.execution.program import Case
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import Limits, SandboxSettings

USUAL = Limits(0.3, 128)
LOOP = "while True: pass"


def busy(seconds):
    return f"import time\nwhile time.process_time() < {seconds}: pass\nx = 1\nprint(x)"


def large(megabytes):
    return f"import mmap\nheld = mmap.mmap(-1, {megabytes} << 20)\nx = 1\nprint(x)"


def task(reference, form="tests"):
    own = {"tests": ("assert x == 1",), "cases": (Case("", "1"),)}
    return ProgramTask("1", "Set x.", reference, **{form: own[form]})


def opened(**flags):
    return Sandbox(SandboxSettings(workers=2, allow_unconfined=True, **flags))


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(settings, "USUAL", USUAL)
    monkeypatch.setattr(allowances, "REFERENCE_SECONDS", 1.0)
    monkeypatch.setattr(allowances, "MOST_SECONDS", 1.2)


def endings(sandbox, of, *codes):
    heard = {}
    outcomes = sandbox.run([*map(of.program, codes)], heard.__setitem__)
    assert heard == dict(enumerate(outcomes))
    return [outcome.detail.removeprefix("case 1: ") for outcome in outcomes]


@pytest.mark.parametrize(("form", "is_vetted"), [("tests", True), ("cases", False)])
def test_a_slow_reference_earns_its_task_more_time_up_to_a_cap(form, is_vetted):
    slow, quick = task(busy(0.4), form), task(busy(0), form)
    with opened() as sandbox:
        if is_vetted:
            assert examine([slow], sandbox, True)[0].reference.verdict == "passed"
        assert endings(sandbox, slow, busy(0.6), LOOP) == ["", "used more than 1.2 s of CPU time"]
        assert endings(sandbox, quick, busy(0.6)) == ["used more than 0.3 s of CPU time"]


def test_time_asleep_counts_as_need():
    sleepy = task("import time\ntime.sleep(0.6)\nx = 1")
    with opened() as sandbox:
        assert endings(sandbox, sleepy, busy(0.4)) == [""]


def test_a_reference_that_loops_or_fails_earns_nothing_and_is_tried_once():
    with opened() as sandbox:
        details = [endings(sandbox, task(LOOP), LOOP)[0] for _ in range(2)]
        assert details == [f"used more than {most} s of CPU time" for most in (1, 0.3)]
        assert endings(sandbox, task(f"{busy(0.4)}\nx = 2"), busy(0.5)) == details[1:]


def test_a_large_reference_earns_its_task_more_memory():
    with opened() as sandbox:
        assert endings(sandbox, task(large(200)), large(400), large(600)) == [
            "",
            "asked for more than 512 MB",
        ]
        for reference in large(1), large(600):
            assert endings(sandbox, task(reference), large(200)) == ["asked for more than 128 MB"]


def test_a_limit_that_is_given_is_never_raised():
    with opened(timeout=USUAL.seconds, memory_mb=USUAL.memory_mb) as sandbox:
        assert endings(sandbox, task(busy(0.4)), busy(0.4)) == ["used more than 0.3 s of CPU time"]
        assert endings(sandbox, task(large(200)), large(200)) == ["asked for more than 128 MB"]
