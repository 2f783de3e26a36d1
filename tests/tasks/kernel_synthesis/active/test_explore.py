"""`explore` from its flags to its result, on a trained run."""

import collections
import math
import sqlite3
import sys

import filelock
import pytest

pytest.importorskip("sklearn", reason="install the `opencl` extra")

from kcode.config.command import Call
from kcode.config.command_line import read_flags
from kcode.errors import InputError
from kcode.execution.timing import list_devices
from kcode.tasks.kernel_synthesis.active.explore import explore
from kcode.tasks.kernel_synthesis.active.settings import ExploreSettings

SMALL = "--depth=1 --beam-width=3 --workload=4 --min-entropy=0 --patience=9"


@pytest.fixture
def run(stored_run):
    return stored_run


def explored(run, flags):
    words = [f"--model={run}", *flags.split()]
    return explore(Call(read_flags(ExploreSettings, words, "explore", "")))


def rows(run, query):
    database = sqlite3.connect(run / "explore.sqlite")
    found = database.execute(query).fetchall()
    database.close()
    return found


def test_no_two_flags_share_a_name():
    names = collections.Counter(field.name for _, field in ExploreSettings.leaves())
    assert names.most_common(1)[0][1] == 1


@pytest.mark.parametrize("flag", ["--timing-runs=3", "--label-timeout=5"])
def test_a_flag_of_another_labeller_is_refused(tmp_path, flag):
    with pytest.raises(InputError, match="does nothing with the cost-model labeller"):
        explored(tmp_path, f"--output-dir={tmp_path} --labeller=cost-model {flag}")


def test_a_missing_scikit_learn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(InputError, match=r"sklearn.*\[opencl\]"):
        explore(Call())


@pytest.mark.slow
def test_three_rounds_on_the_cost_model_resume_and_claim_no_speed_up(run):
    first = explored(run, f"{SMALL} --labeller=cost-model --rounds=1").values
    values, text, *_ = explored(run, "--rounds=3 --min-entropy=0")
    assert values["rounds"] == len(values["targets"]) == len(values["passive_targets"]) == 3
    assert values["targets"][0] == first["targets"][0]
    for target in values["targets"]:
        norm = math.hypot(*target["features"].values())
        assert target["proximity"] == pytest.approx(1 - target["distance"] / norm)
    assert sum(target["examples"] for target in values["targets"]) > 0
    assert "speedup" not in str(values)
    assert "×" not in text
    assert text.startswith("Labels: a cost model, not measurements.")
    assert rows(run, "SELECT DISTINCT labeller, cpu_ns FROM task") == [("cost-model", None)]

    with pytest.raises(InputError, match="--queries was 256 and is 9"):
        explored(run, "--queries=9")
    with pytest.raises(InputError, match=r"the labeller was.*cost-model"):
        explored(run, "--label-command=true")
    with filelock.FileLock(run / "explore.lock"), pytest.raises(InputError, match="Another"):
        explored(run, "")


@pytest.mark.slow
def test_a_table_of_times_gives_a_speed_up(run):
    """The CPU is 4 times as fast for each kernel's small launch, and the GPU for its large one."""
    lines = ["comp,rational,mem,localmem,coalesced,atomic,bytes,local_size,cpu_ns,gpu_ns"]
    for comp in range(1, 31):
        lines += [f"{comp},0,4,0,2,0,{rest}" for rest in ("64,8,1,4", "9000000,8,400,100")]
    (run / "times.csv").write_text("\n".join(lines))
    values, text, *_ = explored(run, f"{SMALL} --label-table={run}/times.csv --rounds=1")
    assert values["heuristic"]["always_gpu"] == {"accuracy": 0.5, "speedup": 1}
    assert values["heuristic"]["active"] == pytest.approx({"accuracy": 1, "speedup": 2})
    assert "speed-up 2.000×" in text


@pytest.mark.slow
def test_timings_on_two_devices_of_pocl_name_them(run, monkeypatch):
    pytest.importorskip("pyopencl", reason="install the `opencl` extra")
    monkeypatch.setenv("POCL_DEVICES", "basic pthread")
    numbers = [n for n, device in enumerate(list_devices()) if "Portable" in device.name]
    if len(numbers) != 2:
        pytest.skip("needs the OpenCL platform PoCL")
    few = "--initial-kernels=2 --held-out-kernels=1 --kernels-per-round=1 --max-global-size=512"
    devices = f"--cpu-device={numbers[0]} --gpu-device={numbers[1]}"
    values, text, *_ = explored(run, f"{SMALL} {few} {devices} --rounds=1")
    assert values["labeller"]["devices"]["gpu"] in text
    assert "as the GPU, which is not one" in text
    times = rows(run, "SELECT cpu_ns, gpu_ns FROM task WHERE arm = 'held out'")
    best = math.prod(gpu / min(cpu, gpu) for cpu, gpu in times) ** (1 / len(times))
    assert values["heuristic"]["oracle"]["speedup"] == pytest.approx(best)
