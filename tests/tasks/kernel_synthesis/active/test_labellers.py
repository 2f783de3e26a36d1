"""The four labellers, and the flags that choose one."""

import json
import shlex
import sys

import pytest

from kcode.errors import InputError
from kcode.execution.timing import Device, Rejection, Timing
from kcode.metrics.features import with_ratios
from kcode.tasks.kernel_synthesis.active.cost_model import CostModel
from kcode.tasks.kernel_synthesis.active.measured import Measured, choose_devices
from kcode.tasks.kernel_synthesis.active.settings import LabelSettings
from kcode.tasks.kernel_synthesis.active.supplied import Command, Table
from kcode.tasks.kernel_synthesis.active.task import CPU, GPU, Example, Kernel

KERNEL = Kernel("kernel void A(global int* a) { $(x) `y` }", with_ratios({"comp": 48, "mem": 2}))
BASIC, THREADS, CARD = Device("basic", "CPU"), Device("pthread", "CPU"), Device("card", "GPU")
HEADER = "comp,rational,mem,localmem,coalesced,atomic,bytes,local_size,cpu_ns,gpu_ns\n"
ROWS = (
    "1,0,2,0,0,0,64,8,5,9\n50,0,2,0,1,0,64,8,5,9\n50,0,2,0,1,0,4096,8,90,20\n9,0,9,0,0,0,8,2,1,2\n"
)


def test_devices_are_chosen_by_kind_number_or_name():
    assert choose_devices([CARD, BASIC, THREADS], None, None) == (BASIC, CARD)
    assert choose_devices([CARD, BASIC, THREADS], "2", "BAS") == (THREADS, BASIC)


@pytest.mark.parametrize(
    ("devices", "names", "message"),
    [
        ([], (None, None), "two OpenCL devices, and there is none"),
        ([BASIC], ("0", "0"), r"only basic \[CPU\].*cost-model"),
        ([BASIC, THREADS], (None, None), "No OpenCL device is a GPU.*1: pthread.*--gpu-device"),
        ([BASIC, THREADS], (None, "basic"), "are both basic"),
        ([BASIC, THREADS], ("a", "1"), "--cpu-device=a matches 2"),
        ([BASIC, THREADS], ("0", "2"), "--gpu-device=2 matches 0"),
    ],
)
def test_a_bad_choice_of_devices_is_refused(devices, names, message):
    with pytest.raises(InputError, match=message):
        choose_devices(devices, *names)


def test_the_lower_sum_of_transfer_and_kernel_wins():
    class Scripted:
        def __init__(self, device, *results):
            self.device, self.results = device, results

        def time(self, source, local_size, global_sizes, seed):
            return self.results[: len(global_sizes)]

    cpu = Scripted(BASIC, Timing(8, 1, 5, 1), Timing(16, 1, 50, 1), Timing(32, 1, 1, 1))
    gpu = Scripted(THREADS, Timing(8, 9, 1, 1), Timing(16, 9, 1, 1), Rejection("timeout", "long"))
    labeller = Measured(cpu, gpu, 0)
    examples, error = labeller.label(KERNEL, 2, [2, 4, 8])
    assert examples == [
        Example(KERNEL.features, 8, 2, CPU, 2, 6, 10, 1, 9),
        Example(KERNEL.features, 16, 2, GPU, 4, 51, 10, 1, 9),
    ]
    assert error == "timeout: long, with 8 items on pthread [CPU]"
    assert labeller.description.endswith("pthread [CPU] as the GPU, which is not one")


def test_the_cost_model_gives_labels_and_no_times():
    small, large = CostModel().label(KERNEL, 64, [64, 2**20]).examples
    assert (small.label, large.label, large.bytes) == (CPU, GPU, 2**23)
    assert small.cpu_ns is large.gpu_ns is None


def table(tmp_path, text, name="times.csv"):
    (tmp_path / name).write_text(text)
    return Table(tmp_path / name)


def test_a_table_answers_with_its_nearest_kernels_own_rows(tmp_path):
    examples = table(tmp_path, HEADER + ROWS).label(KERNEL, 512, [512]).examples
    assert [(e.features["comp"], e.bytes, e.local_size, e.label, e.gpu_ns) for e in examples] == [
        (50, 64, 8, CPU, 9),
        (50, 4096, 8, GPU, 20),
    ]


def test_a_table_may_have_labels_alone(tmp_path):
    rows = [
        with_ratios({"comp": comp}) | {"transfer": 8, "wgsize": 2, "label": label}
        for comp, label in [(1, "cpu"), (2, 1), (49, 0)]
    ]
    labeller = table(tmp_path, json.dumps(rows), "labels.json")
    (example,) = labeller.label(KERNEL, 2, [2]).examples
    assert (example.label, example.cpu_ns, labeller.identity["measured"]) == (CPU, None, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "has 0 kernels"),
        (HEADER.replace("atomic", "other") + ROWS, "line 2: no field `atomic`"),
        (HEADER + ROWS.replace("4096", "nan"), "line 4: `bytes` is 'nan'"),
        (HEADER + ROWS.replace("4096", "4.096"), "line 4: `bytes` is 4.096; give a whole"),
        (HEADER + ROWS.replace("90", "-1"), "line 4: `cpu_ns` is '-1'"),
        (HEADER + ROWS.replace("90", "0"), "line 4: a time is 0"),
        (HEADER + ROWS.replace("90,20", ","), "line 4: there is no label"),
        (HEADER[:-1] + ",label\n" + ROWS.replace("90,20", ",,GPU"), "only some rows have times"),
        (HEADER.replace("cpu_ns,gpu_ns", "label,x") + ROWS, "line 2: `label` is '5'"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def command(code, *arguments, seconds=60):
    return Command(
        shlex.join([sys.executable, "-S", "-c", code]) + " ".join(["", *arguments]), seconds
    )


def test_a_command_gets_the_kernel_and_its_words_as_text(tmp_path):
    code = (
        "import json, sys; asked = json.load(sys.stdin)\n"
        "json.dump([asked['source'], sys.argv[2:]], open(sys.argv[1], 'w'))\n"
        "for n in asked['global_sizes']: print(json.dumps(dict(bytes=n, cpu_ns=n, gpu_ns=3)))"
    )
    labeller = command(code, shlex.quote(str(tmp_path / "seen")), "$HOME", ";", "*")
    examples = labeller.label(KERNEL, 2, [2, 4]).examples
    assert [(each.bytes, each.label) for each in examples] == [(2, CPU), (4, GPU)]
    assert json.loads((tmp_path / "seen").read_text()) == [KERNEL.text, ["$HOME", ";", "*"]]


def test_a_command_can_reject_a_kernel_or_run_out_of_time():
    assert command("""print('{"error": "no"}')""").label(KERNEL, 2, [2]) == ([], "no")
    late = command("import time; time.sleep(30)", seconds=0.2).label(KERNEL, 2, [2])
    assert late == ((), "timeout: the command took more than 0.2 s")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("exit_", "ended with status 1"),
        ("", "printed nothing"),
        ("print('GPU')", "The output of --label-command, line 1: expected a JSON object"),
        ("""print('{"label": "GPU"}')""", "no field `bytes`"),
    ],
)
def test_a_broken_command_stops_the_run(code, message):
    with pytest.raises(InputError, match=message):
        command(code).label(KERNEL, 2, [2])


@pytest.mark.parametrize("text", ["", "'open", "./no-such-program"])
def test_a_command_that_cannot_start_is_refused_at_once(text):
    with pytest.raises(InputError, match="--label-command"):
        Command(text, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"labeller": "table"}, "needs --label-table"),
        ({"label_table": "a", "label_command": "b"}, "--label-command does not go with"),
        ({"labeller": "cost-model", "gpu_device": "1"}, "--gpu-device does not go with"),
    ],
)
def test_flags_of_two_labellers_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        LabelSettings(**flags)
