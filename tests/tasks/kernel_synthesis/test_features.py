import json

import pytest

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


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target=cmp=3", "'cmp' is not a feature of --space=grewe. Did you mean comp?"),
        ("--target=comp=-1", "give a number, 0 or more"),
        ("--target=comp=1,comp=2", "names a feature twice"),
        ("--target=comp=1;mem=2", "nor a vector"),
        ("--target=absent.cl", "not a file or a folder"),
        ("--target=two.cl", "holds 2 targets"),
        ("--space=instcount", "There is no program none-is-needed"),
        ("--header=absent.h", "is not a file of text"),
        ("--header=two.cl", "unknown type name 'real'"),
    ],
)
def test_bad_input(synthesis, two, flags, message):
    assert message in synthesis(*two, flags, status=2)[1]
