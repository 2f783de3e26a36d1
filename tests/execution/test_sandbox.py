"""Opening a sandbox, keeping its workers alive, and leaving nothing behind."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kcode.errors import InputError
from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox, probe
from kcode.execution.settings import SandboxSettings

linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

OWNER = """
import signal, sys
from kcode.execution.program import Program
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[2] == "handles":
    signal.signal(signal.SIGINT, lambda *arguments: None)
with Sandbox(SandboxSettings(workers=2, timeout=100, allow_unconfined=True)) as sandbox:
    print("open", flush=True)
    program = Program(f"import time; open('f', 'w'); time.sleep({sys.argv[1]})", tests=("pass",))
    print(*[outcome.verdict for outcome in sandbox.run([program] * 2)])
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where the workers of this test alone keep their folders, and so how they are found."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def processes(folder):
    """The parent of each worker and program whose command line names the folder."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"{folder}/kcode-sandbox-".encode() in (entry / "cmdline").read_bytes():
                found[int(entry.name)] = int((entry / "stat").read_text().split(")")[-1].split()[1])
        except OSError:
            continue
    return found


def workers_in(folder):
    found = processes(folder)
    return [pid for pid, parent in found.items() if parent not in found]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def start_owner(folder, seconds, interrupt):
    command = [sys.executable, "-c", OWNER, str(seconds), interrupt]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    owner = subprocess.Popen(command, start_new_session=True, **pipes)
    assert owner.stdout.readline() == "open\n"
    assert eventually(lambda: len(running(folder)) == 2)
    return owner


def running(folder):
    """The scratch folders in which a program has begun."""
    folders = (f"/proc/{pid}/cwd" for pid in processes(folder))
    return {os.readlink(each) for each in folders if os.path.exists(f"{each}/f")}


def test_outcomes_are_in_order_and_each_is_announced_once(sandbox):
    tests = [f"time.sleep({0.1 * (i == 0)}); assert 0, {i}" for i in range(6)]
    heard = []
    programs = [Program("import time", tests=(test,)) for test in tests]
    outcomes = sandbox.run(programs, lambda *result: heard.append(result))
    assert [outcome.detail[-2] for outcome in outcomes] == list("012345")
    assert sorted(heard, key=lambda result: result[0]) == list(enumerate(outcomes))
    assert sandbox.run([]) == []


def test_work_is_spread_over_the_workers(sandbox):
    outcomes = sandbox.run([Program("import os", tests=("assert 0, os.getppid()",))] * 4)
    assert len({outcome.detail for outcome in outcomes}) == 2


def test_an_abandoned_run_leaves_no_reply_for_the_next(sandbox):
    slow = Program("import time; time.sleep(5)", tests=("pass",))
    with pytest.raises(ZeroDivisionError):
        sandbox.run([Program("", tests=("pass",)), slow], lambda *result: 1 / 0)
    outcomes = sandbox.run([Program("", tests=("assert 0",))] * 2)
    assert [outcome.verdict for outcome in outcomes] == ["wrong_answer"] * 2


def test_a_sandbox_must_be_open():
    with pytest.raises(RuntimeError, match="not open"):
        Sandbox(SandboxSettings()).run([])


def test_the_worker_has_imported_neither_jax_nor_kcode(sandbox):
    test = "assert not {'jax', 'numpy', 'kcode', 'kcode_worker'} & set(sys.modules)"
    assert sandbox.run([Program("import sys", tests=(test,))])[0].verdict == Verdict.PASSED


@pytest.mark.parametrize("name", ["threading", "tempfile", "socket"])
def test_what_slows_every_fork_is_left_for_a_program_to_import(sandbox, name):
    tests = f"assert {name!r} not in sys.modules", f"import {name}"
    assert sandbox.run([Program("import sys", tests=tests)])[0].detail == ""


@linux
@pytest.mark.parametrize(("workers", "at_opening"), [(2, 2), (4, 3)])
def test_the_first_workers_start_on_opening(temporary, monkeypatch, workers, at_opening):
    monkeypatch.setattr("kcode.execution.sandbox._WORKERS_AT_OPENING", 3)
    with Sandbox(SandboxSettings(workers=workers, allow_unconfined=True)) as sandbox:
        assert len(workers_in(temporary)) == at_opening
        sandbox.run([Program("", tests=("pass",))] * 9)
        assert len(workers_in(temporary)) == workers


@linux
def test_a_worker_outlives_the_thread_that_started_it(temporary, caplog):
    program = Program("import os, time; time.sleep(0.2)", tests=("assert 0, os.getppid()",))
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(1) as thread:
            settings = SandboxSettings(workers=1, allow_unconfined=True)
            sandbox = thread.submit(stack.enter_context, Sandbox(settings)).result()
            (first,) = thread.submit(sandbox.run, [program]).result()
        assert sandbox.run([program])[0].detail == first.detail
    assert "lost" not in caplog.text


def test_threads_that_run_at_once_get_their_own_outcomes(sandbox):
    def details(number):
        outcomes = sandbox.run([Program("", tests=(f"assert 0, {number}",))] * 5)
        return {outcome.detail[-2] for outcome in outcomes}

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(details, range(3))) == [{"0"}, {"1"}, {"2"}]


@linux
def test_closing_ends_a_run_in_another_thread(temporary):
    program = Program("import time; open('f', 'w'); time.sleep(60)", tests=("pass",))
    settings = SandboxSettings(workers=3, timeout=100, allow_unconfined=True)
    with ThreadPoolExecutor(1) as thread:
        with Sandbox(settings) as sandbox:
            outcomes = thread.submit(sandbox.run, [program] * 2)
            assert eventually(lambda: len(running(temporary)) == 2)
        assert (processes(temporary), list(temporary.iterdir())) == ({}, [])
        with pytest.raises(RuntimeError, match="closed"):
            outcomes.result()


def test_python_picks_an_environment_whose_packages_are_read_only(tmp_path, confined):
    environment, project = tmp_path / "an environment", tmp_path / "project"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "only_here.py").write_text("x = 7")
    (packages / "editable.pth").write_text(str(project))
    project.mkdir()
    (project / "private.py").write_text("x = 7")
    codes = [
        "from only_here import x",
        "from private import x",
        "import numpy",
        "import only_here; open(only_here.__file__, 'w')",
    ]
    with confined(python=str(environment)) as sandbox:
        outcomes = sandbox.run([Program(code, tests=("assert x == 7",)) for code in codes])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "error", "error", "error"]
    assert all("ModuleNotFoundError" in outcome.detail for outcome in outcomes[1:3])
    assert (packages / "only_here.py").read_text() == "x = 7"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "neither a program"),
        ("not a program", "Exec format error"),
        ("#!/bin/sh\necho 'no such version' >&2", "no such version"),
        ("#!/bin/sh\necho hello", "it printed 'hello'"),
    ],
)
def test_an_unusable_python_is_named(temporary, content, reason):
    python = temporary / "python"
    if content:
        python.write_text(content)
        python.chmod(0o755)
    settings = SandboxSettings(str(python), allow_unconfined=True)
    with pytest.raises(InputError, match="--python") as refusal, Sandbox(settings):
        pass
    assert str(python) in str(refusal.value)
    assert reason in str(refusal.value)
    assert all(not guard.holds and reason in guard.fix for guard in probe(settings).guards)


def test_another_system_is_refused_by_name_and_works_when_allowed(tmp_path):
    """The worker is only told that it is on macOS, which takes it down the paths for that."""
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    (packages / "pretend.pth").write_text(
        "import sys, sysconfig; sysconfig.get_config_vars(); sys.platform = 'darwin'"
    )
    refusal = r"file reads, file writes .*Linux.*memory.*--allow-unconfined"
    with pytest.raises(InputError, match=refusal), Sandbox(SandboxSettings(str(tmp_path))):
        pass
    with Sandbox(SandboxSettings(str(tmp_path), allow_unconfined=True)) as sandbox:
        outcomes = sandbox.run([Program("x = 1", tests=(f"assert x == {x}",)) for x in (1, 2)])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "wrong_answer"]


@linux
def test_waiting_for_a_core_is_not_a_timeout():
    """Ten programs share a core, so each takes ten times its CPU time and well over its limit."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    program = Program("import time\nwhile time.process_time() < 0.15: pass", tests=("pass",))
    try:
        with Sandbox(SandboxSettings(workers=10, timeout=0.3, allow_unconfined=True)) as sandbox:
            outcomes = sandbox.run([program] * 10)
    finally:
        os.sched_setaffinity(0, cores)
    assert {outcome.verdict for outcome in outcomes} == {Verdict.PASSED}
    assert all(outcome.seconds >= 0.14 for outcome in outcomes)


@linux
def test_a_worker_that_dies_is_replaced(temporary, caplog):
    with Sandbox(SandboxSettings(workers=1, allow_unconfined=True)) as sandbox:
        (worker,) = workers_in(temporary)
        os.kill(worker, signal.SIGKILL)
        assert sandbox.run([Program("", tests=("pass",))])[0].verdict == Verdict.PASSED
    assert "worker was lost" in caplog.text
    assert eventually(lambda: not processes(temporary))
    assert list(temporary.iterdir()) == []


def test_a_program_that_kills_its_workers_fails_alone(machine, temporary):
    killer = Program("import os, time; os.kill(os.getppid(), 9); time.sleep(5)", tests=("pass",))
    with (
        machine("Landlock", "seccomp") as python,
        Sandbox(SandboxSettings(python, workers=1, allow_unconfined=True)) as sandbox,
    ):
        outcomes = sandbox.run([killer, Program("", tests=("pass",))])
    assert [outcome.verdict for outcome in outcomes] == ["error", "passed"]
    assert eventually(lambda: not processes(temporary))


@linux
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_after_the_owner_ends(temporary, ending):
    with start_owner(temporary, 90, "stops") as owner:
        os.killpg(owner.pid, ending)
    assert owner.returncode == -ending
    assert eventually(lambda: not processes(temporary))
    assert list(temporary.iterdir()) == []


@linux
def test_signals_that_the_owner_handles_change_no_verdict(temporary):
    with start_owner(temporary, 1.5, "handles") as owner:
        os.killpg(owner.pid, signal.SIGINT)
        for pid in processes(temporary):
            os.kill(pid, signal.SIGTERM)  # As a scheduler does to every process of a job.
        assert owner.communicate() == ("passed passed\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_run_that_lasts_may_use_every_core(sandbox):
    cores = os.sched_getaffinity(0)
    code = f"import os\nwhile os.sched_getaffinity(0) != {cores}: pass"
    outcomes = sandbox.run([Program(code, tests=("pass",))] * 3)
    assert [outcome.verdict for outcome in outcomes] == ["passed"] * 3
