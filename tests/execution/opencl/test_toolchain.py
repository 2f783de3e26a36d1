import collections
import re
import subprocess

import pytest

from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.execution.opencl import toolchain as toolchains
from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.splitting import definitions
from kcode.execution.opencl.toolchain import Source, Toolchain
from kcode.metrics.features import OPCODES, SPACES
from kcode.tasks.kernel_synthesis.sources import read_sources

WORKED = """
kernel void A(global float* a, global float* b, local float* c, global int* h, const int d) {
  int e = get_global_id(0); int f = get_local_id(0); if (e < d) { c[f] = a[e] * 2.0f; }
  barrier(CLK_LOCAL_MEM_FENCE); float g = 0.0f;
  for (int i = 0; i < d; i++) { g += sqrt(a[i + 1]) * b[e * 4]; }
  atomic_add(&h[0], 1); b[e] = g + c[f]; }
"""
FRAME = "kernel void A(global int* g, local int* l, constant int* c, int i, ulong u) { %s }"
STOCK = "-x cl -cl-std=CL2.0 -target nvptx64-nvidia-nvcl -w -O1 -S -emit-llvm -o- -"


def test_the_worked_example(toolchain):
    (report,) = toolchain.measure([WORKED])
    assert list(report.features["grewe"].values()) == [20, 2, 7, 2, 4, 1, 0.571, 2.86]


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        ("i += 1; i *= 2; i++; i = -i && ~i || !i;", {}),
        ("i <<= 1; i >>= 1; i = i % 2 ^ i | i & i << 1;", {"comp": 7}),
        ("i = exp(1.f) + native_exp(1.f) + log2(1.f) + log(1.f);", {"comp": 33}),
        ("i = i < 1 != i >= 2;", {"rational": 3}),
        ("i = c[0] + *g;", {"comp": 1, "mem": 1}),
        ("global int* q = g; q[i] = 0;", {"mem": 1, "coalesced": 1}),
        ("local int t[2][2]; t[i][0] = l[1];", {"mem": 2, "localmem": 2}),
        ("int own[2]; own[i] = 0;", {}),
        ("g[get_global_id(0)] = 0;", {"mem": 1}),
        ("g[(i * 64)] = g[g[i]];", {"comp": 1, "mem": 3, "coalesced": 3}),
        ("g[2 * 3] = g[i - 1] + g[0 + i];", {"comp": 4, "mem": 3, "coalesced": 3}),
        ("g[i + 2] = g[i << 1] + g[i + i];", {"comp": 4, "mem": 3}),
        ("g[u + 1] = 0;", {"comp": 1, "mem": 1}),  # The literal is converted.
        ("g[(int)u] = g[-i];", {"mem": 2, "coalesced": 2}),
        ("(g + 1)[i] = 0;", {"comp": 1, "mem": 1}),
        ("atomic_inc(g); atom_inc(g); atomic_cmpxchg(l, 0, 1);", {"mem": 3, "atomic": 2}),
        ("local float4 t[2]; t[i].x = 0;", {"mem": 1, "localmem": 1}),
        ("global int* local p; p = 0;", {"mem": 1}),
        ("i = g[i + 2] ?: 3;", {"comp": 1, "mem": 1}),
        ("switch (i) { case 1 + 1: break; }", {"comp": 1}),
        ("void atomic_mine(int); atomic_mine(1);", {}),
        ("clk_event_t e = CLK_NULL_EVENT; reserve_id_t r = CLK_NULL_RESERVE_ID;", {}),
        ("i = INT_MIN; i = as_int(M_PI_F);", {}),
    ],
)
def test_grewe_rules(toolchain, body, counts):
    (report,) = toolchain.measure([FRAME % body])
    assert not report.error
    assert {k: v for k, v in report.features["grewe"].items() if v and k[0] != "F"} == counts


def test_a_parameter_written_as_an_array_is_a_pointer(toolchain):
    (report,) = toolchain.measure(["kernel void A(global int g[], local int l[4]) { *l = g[0]; }"])
    assert list(report.features["grewe"].values())[:5] == [0, 0, 2, 0, 1]


def test_a_call_adds_the_counts_of_its_own_overload(toolchain):
    text = """
        __attribute__((overloadable)) int f(int x) { return x + 1; }
        __attribute__((overloadable)) float f(float x) { return x * x * x; }
        kernel void A() { f(1); }
    """
    assert toolchain.measure([text])[0].features["grewe"]["comp"] == 1


def test_a_call_adds_the_counts_of_an_earlier_function(toolchain):
    text = """
        #define TWICE(x) ((x) + (x))
        int later(int a);
        int early(global int* p) { return TWICE(p[0]); }
        kernel void one(global int* g) { g[0] = early(g) + early(g) + later(1); }
        int later(int a) { return a * a; }
        kernel void two() { }
    """
    kernels = toolchain.measure([text])[0].kernels
    assert list(kernels) == ["one", "two"]
    assert list(kernels["one"]["grewe"].values())[:5] == [4, 0, 7, 0, 5]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "it defines no kernel"),
        ("kernel void A();", "it defines no kernel"),
        ("kernel void A() {\nx = 1; }", "line 2: use of undeclared identifier 'x'"),
        ("kernel void A() { f(); }", "undeclared"),
        ("kernel void A(int* a) { }", "address space"),
    ],
)
def test_what_does_not_compile(toolchain, text, error):
    assert error in toolchain.measure([text])[0].error


def test_renaming_goes_by_declaration(toolchain):
    text = """kernel void scale(global float2* x, float length) {
        for (int y = 0; y < 2; y++) { x[y].y = as_int(length); }
        { float y = min(length, 1.f); x->x = y; } }"""
    (report,) = toolchain.run([toolchain.renaming(lex(text))])
    assert report.tokens == lex(
        """kernel void A(global float2* a, float b) {
        for (int c = 0; c < 2; c++) { a[c].y = as_int(b); }
        { float d = min(b, 1.f); a->x = d; } }"""
    )


def test_renaming_leaves_alone_what_is_declared_outside_functions(toolchain):
    frame = "constant int a = 2; int f(); kernel void %s { %s = a + f(); } int f() { return 1; }"
    (report,) = toolchain.run([toolchain.renaming(lex(frame % ("k(int x)", "x")))])
    assert report.tokens == lex(frame % ("A(int b)", "b"))


WRITING = """
    g[i] = 1;|*g += 1;|g[i]++;|--*g;|atomic_inc(g);|atom_inc(&g[1]);|vstore2((int2)0, 0, g + 1);|
    async_work_group_copy(g, l, 1, 0);|atomic_store((global atomic_int*)g, 1);
"""
NOT_WRITING = """
    i = g[0];|l[0] = 1;|g += 1;|g++;|-g[0];|g[0] == 1;|atomic_inc(l);|
    int t[2]; vstore2((int2)0, 0, t);|async_work_group_copy(l, g, 1, 0);|
    atomic_load((global atomic_int*)g);|atomic_work_item_fence(1, 0, 0);
"""


@pytest.mark.parametrize(
    ("body", "writes"),
    [
        (body.strip(), text is WRITING)
        for text in (WRITING, NOT_WRITING)
        for body in text.split("|")
    ],
)
def test_writing_to_memory(toolchain, body, writes):
    (report,) = toolchain.run([toolchain.renaming(lex(FRAME % body))])
    assert (report.error, report.writes) == ("", writes)


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_that_kernel_alone(monkeypatch):
    monkeypatch.setattr(toolchains, "PATIENCE_SECONDS", 2)
    hang = "#pragma clang __debug overflow_stack\n"
    bomb = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40)) + "#define M0 ;\nM40\n"
    texts = [WORKED, "#pragma clang __debug crash\n" + WORKED, hang + WORKED, bomb + WORKED, WORKED]
    with Toolchain(workers=2) as toolchain:
        errors = [report.error for report in toolchain.measure(texts)]
    assert ["compiler crashed" in error for error in errors] == [False, True, True, True, False]
    assert errors[0] == errors[-1] == ""


@pytest.mark.parametrize(
    "include",
    ['#include "{}"', '#include "../..{}"', '#define P "{}"\n#include P', "%:include_next <{}>"],
)
def test_no_include_reaches_outside_the_corpus(toolchain, clang, tmp_path, include):
    (outside := tmp_path / "outside.h").write_text("typedef int hidden;")
    source = Source(include.format(outside) + "\nkernel void A(hidden a) { }", "a/k.cl")
    report, reply = toolchain.run([toolchain.measuring(source), toolchain.preprocessing(source)])
    assert "file not found" in report.error
    assert "file not found" in reply["error"]


def test_a_missing_clang_is_named(tmp_path):
    with Toolchain(1, str(tmp_path / "clang")) as toolchain:
        assert not toolchain.measure([WORKED])[0].error
        with pytest.raises(InputError, match=r"There is no program .*apt install clang"):
            toolchain.version("instcount")


def test_autophase_on_ir_worked_by_hand():
    from kcode.execution.opencl import ir

    text = """
        declare i32 @f(i64)
        define void @A(ptr %p, i32 %n) {
        entry:
          %c = icmp sgt i32 %n, 0
          br i1 %c, label %loop, label %end
        loop:
          %i = phi i32 [ 0, %entry ], [ %next, %loop ]
          %v = call i32 @f(i64 1)
          %w = sext i32 %v to i64
          %q = getelementptr i32, ptr %p, i64 %w
          store i32 7, ptr %q
          %next = add i32 %i, 1
          %d = icmp eq i32 %next, %n
          br i1 %d, label %out, label %loop
        out:
          br label %end
        end:
          ret void
        }
    """
    found = ir.kernel_features(text, ["A"])["A"]
    expected = """
        onePred=1 twoPred=2 oneSuccessor=1 twoSuccessor=2 onePredOneSuc=1 twoEach=1 BBNoPhi=3
        BB03Phi=1 BeginPhi=1 ArgsPhi=2 BBNumArgsLo=1 BlockLow=4 NumEdges=5 CriticalCount=3
        BranchCount=3 UncondBranches=1 const32Bit=4 const64Bit=1 numConstZeroes=2 numConstOnes=2
        binaryConstArg=1 returnInt=1 testUnary=1 Add=1 Br=3 Call=1 GetElementPtr=1 ICmp=2 PHI=1
        Ret=1 SExt=1 Store=1 TotalBlocks=4 TotalInsts=12 TotalFuncs=1 TotalMemInst=3
    """
    assert [f"{name}={n}" for name, n in found["autophase"].items() if n] == expected.split()
    assert [len(names) for names in SPACES.values()] == [8, 70, 56]


def test_constants_are_counted_as_the_ir_has_them():
    from kcode.execution.opencl import ir

    text = """
        @s = constant [6 x i8] c"@llvm."
        declare void @llvm.lifetime.start.p0i8(i64 immarg, i8* nocapture)
        define void @A(i8* %p, i32 %n) {
          call void @llvm.lifetime.start.p0i8(i64 64, i8* %p)
          switch i32 %n, label %end [ i32 0, label %end  i32 1, label %end  i32 -7, label %end ]
        end:
          ret void
        }
    """
    found = ir.kernel_features(text, ["A"])["A"]["autophase"]
    names = "Call", "const64Bit", "const32Bit", "numConstZeroes", "numConstOnes", "NumEdges"
    assert [found[name] for name in names] == [1, 1, 3, 1, 1, 4]


def test_ir_that_cannot_be_counted_says_why():
    from kcode.execution.opencl import ir

    assert ir.kernel_features("declare void @A()", ["A"]) == {}
    with pytest.raises(ir.Rejected, match=r"llvmlite cannot read this clang's IR \(expected"):
        ir.kernel_features("nonsense", ["A"])


def counted_from_text(clang, text):
    """With Clang's own declarations, and by reading the lines of the IR."""
    ir = subprocess.run([clang, *STOCK.split()], input=text, text=True, capture_output=True).stdout
    body = re.search(
        r"^define [^\n]*@(?:__clang_ocl_kern_imp_)?A\((?!.*imp_A\().*?\{\n(.*?)^\}", ir, re.S | re.M
    )[1]
    words = re.findall(r"^  (?:%\S+ = )?(?:tail |notail )?([a-z_]+)\b", body, re.M)
    counts = collections.Counter(words)
    named = {name: counts[name.lower().replace("atomiccmp", "cmp")] for name in OPCODES.split()}
    blocks = len(re.findall(r"^[\w.]+:", "x:\n" * (body[0] == " ") + body, re.M))
    return {"TotalInsts": len(words), "TotalBlocks": blocks, "TotalFuncs": 1, **named}


@pytest.mark.slow
def test_instcount_agrees_with_a_count_of_the_text_on_100_real_kernels(toolchain, clang, real_data):
    sources = read_sources(str(real_data / "opencl/clgen/corpus.tar.bz2"), Skipped())
    kernels = [k.tokens for s in sources for k in definitions(s.text) if 60 < len(k.tokens) < 900]
    reports = toolchain.run([toolchain.renaming(tokens) for tokens in kernels])
    texts = list(dict.fromkeys(formatted(r.tokens) for r in reports if not r.error))[:100]
    assert len(texts) == 100
    for text, report in zip(texts, toolchain.measure(texts, ["instcount"]), strict=True):
        assert report.features["instcount"] == counted_from_text(clang, text), text
