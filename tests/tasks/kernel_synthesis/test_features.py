import json

import pytest

from kcode.errors import InputError
from kcode.tasks.kernel_synthesis.settings import TargetSettings
from kcode.tasks.kernel_synthesis.targets import Target, numbered, read_targets
from tests.execution.opencl.test_toolchain import WORKED

TWO = """#define AT(i) a[i]
kernel void small(global real* a) { AT(0) = 1; }
kernel void large(global real* a) { AT(0) = AT(1) * 2 + 3; }
"""


@pytest.fixture
def two(tmp_path):
    (tmp_path / "two.cl").write_text(TWO)
    (tmp_path / "types.h").write_text("typedef float real;")
    return "features", "two.cl", "--header=types.h", "--clang=none-is-needed"


def test_the_worked_example_in_every_space(synthesis, clang, tmp_path):
    (tmp_path / "a.cl").write_text(WORKED)
    (kernel,) = synthesis("features", "a.cl", "--space", "grewe")[0]["kernels"]
    assert (kernel["name"], kernel["features"]["comp"], kernel["features"]["F2"]) == (
        "A",
        20,
        0.571,
    )
    for space, size in ("instcount", 70), ("autophase", 56):
        result, _ = synthesis("features", "a.cl", "--space", space)
        assert (result["version"][:5], len(result["kernels"][0]["features"])) == ("LLVM ", size)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("comp=5, MEM=6", None),
        ('{"comp": 5, "mem": 6}', None),
        ("t.json", json.dumps({"name": "t", "features": {"comp": 5, "mem": 6}}, indent=2)),
        ("t.jsonl", '{"comp": 5, "mem": 6}\n'),
        ("t.CSV", "\ufeffName,Comp,mem\r\nt,5,6\r\n\r\n"),
    ],
)
def test_kernels_are_ranked_by_distance(synthesis, two, tmp_path, name, content):
    if content:
        (tmp_path / name).write_text(content)
    first, second = synthesis(*two, "--target", name)[0]["kernels"]
    assert (first["name"], first["distance"], second["distance"]) == (
        "large",
        5,
        pytest.approx(50**0.5),
    )
    assert first["proximity"] == pytest.approx(1 - 5 / 61**0.5)


def test_a_broken_kernel_costs_only_itself(synthesis, tmp_path):
    (tmp_path / "a.cl").write_text(
        "int f(int x) { return x * x; }\nkernel void bad() { x; }\n"
        "kernel void good(int i) { f(i); }"
    )
    result, said = synthesis("features", "a.cl")
    assert [(k["name"], k["features"]["comp"]) for k in result["kernels"]] == [("good", 1)]
    assert "bad: use of undeclared identifier 'x'" in said


def test_the_only_kernel_is_measured_though_what_follows_it_is_broken(synthesis, tmp_path):
    (tmp_path / "a.cl").write_text("void kernel good(int i) { i = i * i; }\nint f() { x; }")
    result, _ = synthesis("features", "a.cl")
    assert [(k["name"], k["features"]["comp"]) for k in result["kernels"]] == [("good", 1)]
    assert result["rejected"][0]["error"] == "line 2: use of undeclared identifier 'x'"


def test_a_record_file_of_kernels_is_a_target(synthesis, two, tmp_path):
    (tmp_path / "t.json").write_text('[{"code": "kernel void k(global real* a) { a[0] = 2; }"}]')
    assert synthesis(*two, "--target=t.json")[0]["kernels"][0]["distance"] == 0


def test_targets_get_distinct_names():
    targets = numbered([Target(name, {}) for name in ("a", "a-1", "a", "a")])
    assert [target.name for target in targets] == ["a", "a-1", "a-2", "a-3"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target=cmp=3", "'cmp' is not a feature of --space=grewe. Did you mean comp?"),
        ("--target=comp=-1", "give a number, 0 or more"),
        ("--target=comp=1,comp=2", "names a feature twice"),
        ("--target=comp=1,COMP=2", "names a feature twice"),
        ('--target={"comp": 1, "comp": 2}', "names a feature twice"),
        ('--target={"comp": true}', "give a number"),
        ("--header=", "is not a file of text"),
        ("--target=comp=1;mem=2", "nor a vector"),
        ("--target=absent.cl", "not a file or a folder"),
        ("--target=two.cl", "holds 2 targets"),
        ("--space=instcount", "There is no program none-is-needed"),
        ("--header=absent.h", "is not a file of text"),
        ("--header=two.cl", "line 2 of two.cl: unknown type name 'real'"),
    ],
)
def test_bad_input(synthesis, two, flags, message):
    assert message in synthesis(*two, flags, status=2)[1]


@pytest.mark.parametrize("space", ["instcount", "autophase"])
def test_inline_and_overloadable_kernels_count_as_plain_ones(synthesis, clang, tmp_path, space):
    kinds = "", "inline", "extern inline", "__inline__", "__attribute__((overloadable))"
    body = "(global int* a) { a[0] = a[1] * a[2]; }\n"
    text = "".join(f"{kind} kernel void k{n}{body}" for n, kind in enumerate(kinds))
    (tmp_path / "a.cl").write_text(f"{text}{kinds[-1]} kernel void k4(int a) {{ }}")
    plain, *others, empty = synthesis("features", "a.cl", f"--space={space}")[0]["kernels"]
    assert [one["features"] for one in others] == [plain["features"]] * 4
    assert (empty["name"], empty["features"]["TotalInsts"]) == ("k4-1", 1)


def listed(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    found = read_targets(None, TargetSettings(target=str(tmp_path / "t.csv")))
    return [tuple(target.features.values()) for target in found]


@pytest.mark.parametrize(
    "content",
    [
        "name,comp,mem\na,5,6\nb,1,2\nTotal,6,8\n",
        "name,comp,mem\na,5,6\nSubtotal,5,6\nb,1,2\nGRAND TOTAL:,6,\n",
        "name,comp,mem\na,5,6\nb,1,2\n,6,8\n",
        "name,comp,mem\na,5,6\nb,1,2\nSum,6,8\nAverage,3,4\nmax,5,6\n",
        "comp,mem\n5,6\n1,2\nTotal,8\n",
        "kernel,comp,mem\na,5,6\nb,1,2\ntotal,6,8\n",
        "comp,mem,Remarks\n5,6,3\n1,2,\n",
        "#,comp,mem,checked by\n1,5,6,\n2,1,2,Ann\n",
        "name,comp,mem,notes\na,5,6,total of two\nb,1,2,total\n",
    ],
)
def test_totals_and_remarks_are_not_read(tmp_path, content):
    assert listed(tmp_path, content) == [(5, 6), (1, 2)]


def test_what_only_looks_like_a_total_or_a_remark_is_read(tmp_path):
    content = "name,comp\ntotal_variation,1\nb,2\nc,3\nsum,9\nmean,7\n"
    assert listed(tmp_path, content) == [(1,), (2,), (3,), (9,), (7,)]
    for content in "cmp,mem\nn/a,1\n3,2\n", "Add,mem\n1,2\n", "My table,\ncomp,mem\n1,2\n":
        with pytest.raises(InputError, match="is not a feature"):
            listed(tmp_path, content)
