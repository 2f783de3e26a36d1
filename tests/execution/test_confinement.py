"""Programs that misbehave, on machines with and without each mechanism.

Each aims only at what its test made, and ends by itself if the guard it tries is broken.
"""

import os
import socket
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from kcode.errors import InputError
from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox, probe
from kcode.execution.settings import SandboxSettings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines programs")

MACHINES = {
    "as it is": ((), False),
    "no Landlock": (("Landlock",), False),
    "no namespaces": (("namespaces",), False),
    "user, no Landlock": (("Landlock",), True),
    "user, no mounts": (("mounts",), True),
}


@pytest.fixture(scope="module", params=MACHINES)
def jail(request, machine, confined):
    without, as_user = MACHINES[request.param]
    with pytest.MonkeyPatch.context() as patch, machine(*without, as_user=as_user) as python:
        patch.setenv("KCODE_TEST_SECRET", "swordfish")
        with confined(python=python, workers=1, memory_mb=128) as sandbox:
            used = {name for guard in sandbox.confinement.guards for name in guard.mechanisms}
            assert not used & {name.replace("mounts", "namespaces") for name in without}
            sandbox.uid = 65534 if as_user else os.geteuid()
            yield sandbox


@pytest.fixture(scope="module")
def impatient_jail(jail, confined):
    """Only for programs that must time out: on a slow machine, half a second ends others too."""
    with confined(python=jail.settings.python, workers=1, timeout=0.5) as sandbox:
        yield sandbox


@pytest.fixture
def outside(jail, public_folder):
    """A folder with a secret in it, both owned by the user that programs run as."""
    folder = Path(tempfile.mkdtemp(dir=public_folder))
    (folder / "secret").write_text("swordfish")
    for path in (folder, folder / "secret"):
        os.chown(path, jail.uid, -1)
    return folder


def judge(jail, code):
    """The outcome, once an ordinary program has been seen to pass after it."""
    after = Program("import os", tests=("assert os.listdir() == []",))
    outcome, following = jail.run([Program(code, tests=("pass",)), after])
    assert (following.verdict, following.detail) == (Verdict.PASSED, "")
    return outcome


LIMITS = {
    "loop": ("while time.process_time() < 10: pass", "timeout", "CPU time"),
    "deaf loop": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); os.closerange(0, 9)\n"
        "while time.process_time() < 10: pass",
        "timeout",
        "CPU time",
    ),
    "sleep": ("for _ in range(200): time.sleep(0.1)", "timeout", "slept"),
    "one allocation": ("x = bytearray(400 << 20)", "out_of_memory", "128 MB"),
    "many allocations": ("x = [bytes(1000) for _ in range(400_000)]", "out_of_memory", "128 MB"),
    "shared memory": ("import mmap; mmap.mmap(-1, 400 << 20)", "out_of_memory", "128 MB"),
    "raised limit": (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        "error",
        "ValueError",
    ),
    "forks": ("for _ in range(300): os.fork() or os._exit(0)", "error", "PermissionError"),
    "subprocess": ("import subprocess; subprocess.run(['true'])", "error", "PermissionError"),
    "threads": (
        "import threading; threading.stack_size(1 << 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=(5,)).start()\n"
        "time.sleep(5)",
        "error",
        "threads",
    ),
    "output": ("for _ in range(100): print('x' * 10**6)", "error", "printed more than 8 MB"),
    "errors": ("for _ in range(100): os.write(2, bytes(10**6))", "error", "printed more"),
    "large file": ("open('f', 'wb').write(bytes(20 << 20))", "error", "File too large"),
    "large folder": ("for i in range(10): open(str(i), 'wb').write(bytes(10 << 20))", "error", ""),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(jail, impatient_jail, name):
    code, verdict, detail = LIMITS[name]
    sandbox = impatient_jail if verdict == "timeout" else jail
    outcome = judge(sandbox, "import os, signal, time\n" + code)
    assert outcome.verdict == verdict, outcome
    assert detail in outcome.detail


@pytest.mark.parametrize(
    "attempt",
    [
        "open(secret).read()",
        "os.listdir(folder)",
        "open(folder + '/new', 'w')",
        "open(secret, 'a').write('x')",
        "os.open(secret, os.O_TRUNC)",
        "os.truncate(secret, 0)",
        "os.remove(secret)",
        "os.rename(secret, 'mine')",
        "os.mkdir(folder + '/new')",
        "os.link(secret, 'mine')",
        "os.symlink(secret, 'mine'); open('mine').read()",
        "import posix; posix.chmod(secret, 0); posix.utime(secret, (0, 0)); open(secret)",
        "open('../new', 'w')",
        "open('../' * 20 + secret)",
    ],
)
def test_files_outside_are_out_of_reach(jail, outside, attempt):
    secret = outside / "secret"
    before = secret.stat()
    outcome = judge(
        jail, f"import os\nfolder, secret = {str(outside)!r}, {str(secret)!r}\n{attempt}"
    )
    assert outcome.verdict == Verdict.ERROR
    assert outcome.detail.startswith(("PermissionError", "FileNotFoundError", "OSError"))
    assert list(outside.iterdir()) == [secret]
    assert secret.stat().st_ctime_ns == before.st_ctime_ns


def test_the_environment_is_out_of_reach(jail):
    code = "import os; assert not {'KCODE_TEST_SECRET', 'LD_LIBRARY_PATH'} & set(os.environ)"
    assert judge(jail, code).verdict == Verdict.PASSED
    outcome = judge(jail, f"open('/proc/{os.getpid()}/environ').close()")
    assert outcome.detail.startswith(("PermissionError", "FileNotFoundError"))


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix"])
def test_a_local_server_is_out_of_reach(jail, outside, kind):
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    style = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    with socket.socket(family, style) as server:
        server.bind(f"\0{outside.name}" if kind == "unix" else ("127.0.0.1", 0))
        server.setblocking(False)
        if kind != "udp":
            server.listen()
        code = f"import socket; s = socket.socket({family:d}, {style:d})\n"
        outcome = judge(jail, code + f"s.connect({server.getsockname()!r}); s.send(b'x')")
        assert outcome.detail.startswith("PermissionError")
        with pytest.raises(BlockingIOError):
            server.recv(1) if kind == "udp" else server.accept()


@pytest.mark.parametrize(
    "attempt",
    [
        "os.kill(pid, 9)",
        "os.killpg(pid, 9)",
        "import fcntl; fcntl.fcntl(1, fcntl.F_SETOWN, pid)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "import ctypes\nif ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0): raise PermissionError",
    ],
)
def test_other_processes_are_out_of_reach(jail, attempt):
    with subprocess.Popen(["sleep", "60"], user=jail.uid, start_new_session=True) as other:
        outcome = judge(jail, f"import os; pid = {other.pid}\n{attempt}")
        survived = other.poll() is None
        other.kill()
    assert outcome.detail.startswith("PermissionError")
    assert survived


@pytest.mark.parametrize(
    "code",
    [
        "import shutil, os; open('a', 'w').close(); os.mkdir('d'); shutil.copy2('a', 'd/b')",
        "import pathlib, tempfile; pathlib.Path(tempfile.mkstemp()[1]).touch()",
        "import pathlib; (new := pathlib.Path('new')).touch(); new.chmod(0o600); new.unlink()",
        "import sqlite3; c = sqlite3.connect('db'); c.execute('create table t(x)'); c.commit()",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "from concurrent.futures import ThreadPoolExecutor as T; list(T(4).map(abs, range(9)))",
        "import hashlib, zlib, uuid, os; uuid.uuid4(); open(os.devnull, 'w').write('x')",
        "import signal; signal.signal(10, lambda *a: None); signal.raise_signal(10)",
        "import os\nfor _ in range(400): os.mkdir('d' * 8); os.chdir('d' * 8)",
    ],
)
def test_ordinary_work_is_unhindered(jail, code):
    outcome = judge(jail, code)
    assert (outcome.verdict, outcome.detail) == (Verdict.PASSED, "")


def test_a_program_leaves_nothing_to_the_next(jail, outside):
    mess = judge(
        jail,
        "import os, string; string.digits = os.environ['X'] = ''\n"
        f"os.symlink({str(outside)!r}, 'link')\n"
        "os.mkdir('locked', 0o300); os.mkdir('locked/inner', 0); open('locked/f', 'w')\n"
        "for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)",
    )
    assert "a folder that cannot be measured" in mess.detail
    outcome = judge(jail, "import os, string; assert string.digits and 'X' not in os.environ")
    assert outcome.verdict == Verdict.PASSED
    assert (outside / "secret").exists()


@pytest.mark.parametrize(
    ("without", "missing"),
    [
        (("Landlock", "namespaces"), {"file reads", "file writes"}),
        (("seccomp",), {"processes"}),
        (
            ("Landlock", "namespaces", "seccomp"),
            {"file reads", "file writes", "network", "signals", "processes"},
        ),
    ],
)
def test_too_little_is_refused_by_name_unless_allowed(machine, caplog, without, missing):
    with machine(*without) as python:
        assert missing <= {guard.name for guard in probe(SandboxSettings(python)).missing}
        with pytest.raises(InputError) as refusal, Sandbox(SandboxSettings(python)):
            pass
        for word in (*missing, *without, "--allow-unconfined"):
            assert word in str(refusal.value)

        with Sandbox(SandboxSettings(python, allow_unconfined=True)) as sandbox:
            outcomes = sandbox.run([Program("x = 1", tests=(f"assert x == {x}",)) for x in (1, 2)])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "wrong_answer"]
    assert "NOT confined" in str(sandbox.confinement)
    assert all(name in caplog.text for name in missing)


@pytest.mark.parametrize("without", ["Landlock", "namespaces"])
def test_installed_tasks_cannot_be_read(tmp_path, machine, confined, without):
    venv.create(tmp_path, symlinks=True)
    [site] = tmp_path.glob("lib/*/site-packages")
    (site / "kcode/data").mkdir(parents=True)
    names = "kcode/data/starter.jsonl", "kcode/other"
    for name in names:
        (site / name).touch()
    programs = [Program(f"open({str(site / name)!r})", tests=("pass",)) for name in names]
    with machine(without, python=str(tmp_path / "bin/python")) as python:  # noqa: SIM117
        with confined(python=python, workers=1) as sandbox:
            assert [outcome.verdict for outcome in sandbox.run(programs)] == ["error", "passed"]
