"""Timing OpenCL kernels on PoCL: what is measured, what is rejected, and what confines them."""

import collections
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kcode
from kcode.errors import InputError
from kcode.execution import sandbox, timing, workers
from kcode.execution.opencl.splitting import definitions
from kcode.execution.settings import TimingSettings
from kcode.execution.timing import Device, Rejection, Timer, Timing, list_devices
from kcode.execution.worker import launch

SETTINGS = TimingSettings(timing_runs=3, kernel_timeout=2)
STARTER = Path(kcode.__file__).parent / "tasks/kernel_synthesis/starter"


def kernel(body, parameters="global int* a"):
    return f"kernel void A({parameters}) {{ int i = get_global_id(0); {body} }}"


@pytest.fixture(scope="module")
def device():
    if not importlib.util.find_spec("pyopencl"):
        pytest.skip("install the `opencl` extra")
    if missing := sandbox.probe().missing:
        pytest.skip(f"this machine cannot confine {missing[0].name}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_DEVICES", "basic")
        if not (found := [each for each in list_devices() if "Portable" in each.name]):
            pytest.skip("needs the OpenCL platform PoCL")
        yield found[0]


@pytest.fixture(scope="module")
def timer(device):
    with Timer(device, SETTINGS) as opened:
        yield opened


def test_arguments_follow_the_signature_and_the_seed():
    def invent(kind, space, seed=0):
        return launch.invent({"type": kind, "space": space}, 300, np.random.default_rng(seed))

    assert invent("int", "private").tobytes() == np.int32(300).tobytes()
    assert invent("char", "private").tolist() == [127]
    assert invent("float3*", "global").shape == (300, 4)
    indices = invent("unsigned int*", "global")
    assert (indices.dtype, indices.max() < 300, len(np.unique(indices)) > 100) == ("u4", True, True)
    assert (indices == invent("uint*", "global")).all()
    assert (indices != invent("uint*", "global", seed=1)).any()


def test_every_guard_holds_for_a_running_kernel(timer):
    assert len(timer.confinement.guards) == 6
    assert not timer.confinement.missing


def test_bytes_are_counted_both_ways_and_time_grows_with_the_work(timer):
    source = kernel(
        "l[get_local_id(0)] = i; float x = c[i].x;"
        "for (int j = 0; j < 100; j++) x = sqrt(x + b[i]); if (i < n) a[i] = x + s.y;",
        "global float* a, global const double* b, constant char2* c, local int* l, int n, float2 s",
    )
    small, large = timer.time(source, 16, [16, 8192])
    assert (small.bytes, large.bytes) == (16 * (4 + 4 + 8 + 2), 8192 * 18)
    assert small.runs == 3
    assert large.kernel_ns > 5 * small.kernel_ns > 0 < large.transfer_ns


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason", "detail"),
    [
        (kernel("while (((volatile global int*)a)[i] >= 0);"), "timeout", "more than 2 s"),
        (kernel("a[i + 1] = 7;"), "out of bounds", "argument 1"),
        (kernel("a[-(1L << 45)] = 7;"), "crashed", "signal"),
        (kernel("if (a[i] < 0) a[i] = 1;"), "writes nothing", "as they were"),
        (kernel("", "global const int* a"), "writes nothing", "no parameter"),
        (kernel("a[i] = ++l[0];", "global int* a, local int* l"), "not deterministic", "outputs"),
        (kernel("a[i] = b;"), "does not build", "line 1: use of undeclared identifier 'b'"),
        (kernel("a[i] = 1;", "global int* a, read_only image2d_t b"), "unsupported", "image2d_t"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_bad_kernel_is_rejected(timer, source, reason, detail):
    (result,) = timer.time(source, 4, [8, 16])
    assert result.reason == reason
    assert detail in result.detail


def test_a_crash_costs_only_the_sizes_from_its_own_on(timer):
    source = kernel("a[n == 16 ? -(1L << 45) : i] = -1;", "global int* a, int n")
    assert [type(each) for each in timer.time(source, 4, [8, 16, 32])] == [Timing, Rejection]
    assert isinstance(timer.time(source, 4, [32])[0], Timing)


def test_the_compiler_cannot_include_a_file_of_the_users(timer, tmp_path):
    (header := tmp_path / "own.h").write_text("#define VALUE -1\n")
    (result,) = timer.time(f'#include "{header}"\n' + kernel("a[i] = VALUE;"), 4, [8])
    assert result.reason == "does not build"
    assert "own.h" in result.detail


def test_no_platform_means_no_device(device, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert list_devices() == []


def test_a_missing_pyopencl_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(InputError, match=r"pyopencl.*\[opencl\]"):
        list_devices()


def test_a_machine_without_a_guard_is_refused(device, machine, monkeypatch):
    with machine("seccomp") as python:
        monkeypatch.setattr(workers, "interpreter", lambda given: python)
        with pytest.raises(InputError, match=r"processes.*--allow-unconfined"):
            Timer(device, SETTINGS).__enter__()


@pytest.mark.slow
def test_a_driver_that_fails_in_the_jail_needs_allow_unconfined(
    device, monkeypatch, tmp_path, caplog
):
    """This trial kernel needs a file that the jail hides, as a driver might."""
    (header := tmp_path / "needed.h").touch()
    monkeypatch.setattr(timing, "_TRIAL", f'#include "{header}"\n{timing._TRIAL}')
    with pytest.raises(InputError, match=r"runs no kernel in the sandbox.*--allow-unconfined"):
        Timer(device, SETTINGS).__enter__()
    with Timer(device, TimingSettings(allow_unconfined=True)) as loose:
        assert [guard.name for guard in loose.confinement.guards if guard.holds] == ["memory"]
    assert "not confined in: file reads" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("without", ["Landlock", "namespaces"])
def test_one_mechanism_for_files_is_enough(device, machine, monkeypatch, without):
    with machine(without) as python:
        if sandbox.probe(sandbox.SandboxSettings(python)).missing:
            pytest.skip("needs both Landlock and namespaces")
        monkeypatch.setattr(workers, "interpreter", lambda given: python)
        with Timer(device, SETTINGS) as opened:
            assert without not in str(opened.confinement)
            assert isinstance(opened.time(kernel("a[i] = -i;"), 64, [1 << 16])[0], Timing)


def test_an_absent_device_is_an_error(device):
    with pytest.raises(InputError, match="does not show the device"):
        Timer(Device("none", "GPU"), SETTINGS).__enter__()


ALLOWANCE = """
import fcntl, glob, json, os, subprocess, sys
from kcode.execution.worker import child, jail, probe

loaders = glob.glob("/lib*/ld-linux*")
granted = jail.Allowance(*[["/bin/true", *loaders], [], ["/dev/full"]] if sys.argv[2] else [])
cell = jail.Jail(sys.argv[1], 5, 256, ["/bin/true", "/bin/false"], allowance=granted)
attempts = {
    "granted program": lambda: subprocess.run(["/bin/true"], check=True),
    "other program": lambda: subprocess.run(["/bin/false"]),
    "granted device": lambda: os.open("/dev/full", os.O_RDWR),
    "any ioctl": lambda: fcntl.ioctl(os.open("f", os.O_CREAT), 2, bytes(4)),  # FIGETBSZ
}
def attempt():
    os.write(1, json.dumps([k for k, each in attempts.items() if not probe._fails(each)]).encode())
held = [name for name, guard in probe.probe(cell).items() if guard["by"]]
print(json.dumps([json.loads(child.run(cell, attempt).output), held, list(cell.mechanisms)]))
cell.close()
"""


@pytest.mark.parametrize("granted", ["", "yes"])
def test_an_allowance_opens_what_it_names_and_no_more(device, tmp_path, granted):
    command = [sys.executable, "-c", ALLOWANCE, tmp_path, granted]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        worked, held, mechanisms = json.loads(process.stdout.read())
    if "Landlock" not in mechanisms:
        pytest.skip("needs Landlock")
    assert worked == (["granted program", "granted device", "any ioctl"] if granted else [])
    assert set(held) | {"processes"} == {g.name for g in sandbox.probe().guards}
    assert ("processes" in held) != bool(granted)


def outcomes(timer, sources):
    results = [timer.time(source, 64, [1024])[0] for source in sources]
    counts = collections.Counter(getattr(result, "reason", "ran") for result in results)
    print(dict(counts), *(result for result in results if isinstance(result, Rejection)), sep="\n")
    return counts


@pytest.mark.slow
def test_starter_kernels_run(timer):
    kernels = list(definitions((STARTER / "blas1.cl").read_text()))[:8]
    assert outcomes(timer, [" ".join(each.tokens) for each in kernels])["ran"] >= 5
