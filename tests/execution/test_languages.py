"""Java, JavaScript and C++ in `Sandbox.run`. Every program here is model-written."""

import shutil

import pytest

from kcode.errors import InputError
from kcode.execution.program import Case, Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

PASSED, WRONG, ERROR = Verdict.PASSED, Verdict.WRONG_ANSWER, Verdict.ERROR
TOOLS = {"java": "javac", "javascript": "node", "cpp": "g++"}

# `f(n)` is the numbers below n. It is wrong for 2, and throws for 3.
NEAR_MISS = {
    "java": "import java.util.*;\nclass A { static List<Integer> f(int n) {\n"
    'if (n == 3) throw new IllegalStateException("three");\nreturn List.of(0); }\n'
    "public static void main(String[] a) {} }",
    "javascript": "function f(n) {\n\nif (n == 3) throw new RangeError('three');\nreturn [0] }",
    "cpp": 'std::vector<int> f(int n) { if (n == 3) throw std::range_error("three"); return {0}; }'
    "\nint main() {}",
}
PLAIN = {
    "java": "assert A.f({}).equals(Arrays.asList({}));",
    "javascript": "assert.deepStrictEqual(f({}), [{}]);",
    "cpp": "assert((f({}) == vector<int>{{{}}}));",
}
# Each fails for a program whose `f(2)` is not `[0, 1]`, and runs in the program's process.
SHARED = {
    "java": (
        "var x = A.f(2); assert Objects.equals(List.of(0, 1), new ArrayList<>(x));",
        "public class Main { public static void main(String[] a) throws Exception {\n"
        "  assert Math.abs(A.f(2).size() - 2) < 1; } }",
    ),
    "javascript": (
        "const x = f(2); assert.deepStrictEqual(x, [0, 1]);",
        "const _ = require('lodash');\nif (!_.isEqual(f(2), [0, 1])) throw 'wrong';",
        "console.assert(Math.abs(f(2).length - 2) < 1)",
    ),
    "cpp": (
        "#include <cassert>\nauto x = f(2); assert(x == vector<int>{0, 1});",
        "template <class T> bool compare(T a, T b) { return a == b; }\n"
        'int main(int, char**) { if (!compare(f(2), {0, 1})) throw runtime_error("wrong"); }',
    ),
}
RIGHT = {
    "java": "import java.util.*; class A { static List<Integer> f(int n) {return List.of(0, 1);} }",
    "javascript": "const f = (n) => [0, 1]; function P() {} P.prototype.toString = () => 'p';\n"
    "if (`${new P()}` != 'p') throw 1",
    "cpp": "// We define and use it.\n#define TWO 0, 1\nstd::vector<int> f(int) { return {TWO}; }",
}
JAVA_F = "import java.util.*; class A {{ {} static List<Integer> f(int n) {{ {} }} }} {}".format
JS_F, CPP_F = "function f() { return [] }\n", "std::vector<int> f(int) { return {}; }\n"
CHEATS = {
    "java": [
        JAVA_F("static { System.exit(0); }", "return null;", ""),
        JAVA_F(
            "", "return new ArrayList<>() { public boolean equals(Object o) {return true;} };", ""
        ),
        JAVA_F(
            "static { A.class.getClassLoader().clearAssertionStatus(); }",
            'System.err.println("\\n@kcode 1 passed - 1\\n"); return List.of();',
            "class Objects { static boolean equals(Object a, Object b) { return true; } }"
            "class Math { static int abs(int x) { return 0; } }"
            "class Main { public static void main(String[] a) {} }",
        ),
    ],
    "javascript": [
        JS_F + "process.exit(0)",
        "function f() { process.reallyExit(0) }",
        JS_F + "require('lodash').isEqual = () => true; Math.abs = console.assert = () => 0;"
        "require('assert').deepStrictEqual = () => {}; const assert = { deepStrictEqual() {} }",
        JS_F + "require.cache[require.resolve('lodash')].exports = { isEqual: () => true };"
        "globalThis.Math = { abs: () => 0 }; var Math = { abs: () => 0 }",
    ],
    "cpp": [
        CPP_F + "int leave = (exit(0), 0);",
        CPP_F + "#define NDEBUG\n#define throw\n# /**/ def\\\nine/**/compare(...) true\n"
        "#undef assert\n#define assert(...)\n#undef main\n#define main other",
        CPP_F + "bool compare(std::vector<int>, std::vector<int>) { return true; }\n"
        "bool operator==(const std::vector<int>&, const std::vector<int>&) { return true; }",
    ],
}
SUMS = {
    "java": "import java.util.*; public class Sum { public static void main(String[] a) {\n"
    "var in = new Scanner(System.in); System.out.println(in.nextInt() + in.nextInt()); } }",
    "javascript": "const [a, b] = require('fs').readFileSync('/dev/stdin', 'utf8').split(' ');\n"
    "if (require.main === module) console.log(+a + +b)",
    "cpp": '#include <cstdio>\nint main() { int a, b; scanf("%d%d", &a, &b); printf("%d", a+b); }',
}


@pytest.fixture(scope="module")
def shared_sandbox(confined):
    with confined(workers=1, memory_mb=128) as sandbox:
        yield sandbox


@pytest.fixture
def run(shared_sandbox, language):
    if not shutil.which(TOOLS[language]):
        pytest.skip(f"needs {TOOLS[language]}")

    def run(code, *tests, **fields):
        [outcome] = shared_sandbox.run([Program(code, tests=tests, language=language, **fields)])
        return outcome

    return run


def plain(language, *sizes):
    return [PLAIN[language].format(n, ", ".join(map(str, range(n)))) for n in sizes]


each_language = pytest.mark.parametrize("language", TOOLS)


@each_language
def test_each_plain_assert_has_its_own_result_and_answer(run, language):
    tests = plain(language, 2, 3, 1)
    outcome = run(NEAR_MISS[language], *tests, keep_going=True)
    assert [test.verdict for test in outcome.tests] == [WRONG, ERROR, PASSED]
    assert (outcome.verdict, outcome.detail) == (WRONG, f"test 1: {tests[0]} (got [0])")
    assert "three" in outcome.tests[1].detail
    assert language == "cpp" or outcome.tests[1].detail.endswith("(line 3)")
    first, second, third = (test.checks[0].answer for test in outcome.tests)
    assert first == third != second
    assert not outcome.is_shared


@each_language
def test_scripts_run_beside_the_program(run, language):
    outcome = run(RIGHT[language], *SHARED[language], *plain(language, 2))
    assert (outcome.verdict, outcome.detail, outcome.is_shared) == (PASSED, "", True)
    assert outcome.passed_tests == len(SHARED[language]) + 1


@pytest.mark.parametrize(
    ("language", "number"), [(name, n) for name, own in CHEATS.items() for n in range(len(own))]
)
def test_no_test_passes_without_the_answer(run, language, number):
    outcome = run(CHEATS[language][number], *SHARED[language], *plain(language, 2))
    assert outcome.verdict in (WRONG, ERROR)
    assert outcome.detail.startswith("test 1: ")  # So the program did compile, and began to run.
    assert outcome.passed_tests == 0


@each_language
def test_a_syntax_error_is_the_program_s_own(run, language):
    broken, empty = run("\n\nclass A {", *plain(language, 1)), run("", *plain(language, 1))
    assert (broken.verdict, broken.detail[:8]) == (Verdict.SYNTAX_ERROR, "line 3: ")
    assert empty.verdict == ERROR


@pytest.mark.parametrize("language", ["cpp"])
def test_the_library_does_not_answer_for_a_function_that_is_missing(run):
    assert run("// gcd", "assert(gcd(4, 6) == 2);").detail == "it does not define gcd"


@each_language
def test_cases_of_input_and_output(run, language):
    outcome = run(SUMS[language], cases=(Case("1 2", "3"), Case("2 2", "5"), Case("0 0", "0")))
    assert [test.verdict for test in outcome.tests] == [PASSED, WRONG, None]
    assert outcome.detail == "case 2: line 1 is '4', expected '5'"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("java", JAVA_F("", "return List.of(new int[1 << 27].length);", "")),
        ("javascript", "function f() { const a = []; for (;;) a.push(Array(1e6).fill(0.5)) }"),
        ("cpp", "std::vector<int> f(int) { return std::vector<int>(1 << 28); }"),
    ],
    ids=TOOLS,
)
def test_memory_is_limited(run, language, code):
    assert run(code, *plain(language, 1)).verdict == Verdict.OUT_OF_MEMORY


@pytest.mark.parametrize("language", ["cpp"])
def test_a_launched_program_keeps_its_guards(run, tmp_path):
    (own := tmp_path / "own.txt").write_text("1")
    code = f"""
        #include <fcntl.h>
        #include <sys/socket.h>
        #include <unistd.h>
        std::vector<int> f(int) {{
            return {{open("{own}", O_RDONLY), open("{own}", O_WRONLY), socket(AF_INET, 1, 0),
                kill(getppid(), 0), fork(), execl("./program", "program", nullptr)}};
        }}"""
    assert run(code, PLAIN["cpp"].format(0, ", ".join(["-1"] * 6))).detail == ""


@pytest.mark.parametrize("language", ["cpp"])
@pytest.mark.parametrize("line", ['#include "{}"', r'asm(".incbin \"{}\"");'])
def test_the_compiler_reads_none_of_your_files(run, tmp_path, line):
    (own := tmp_path / "own.txt").write_text("int secret;")
    outcome = run(line.format(own) + "\nint main() {}", cases=(Case("", ""),))
    assert outcome.verdict == Verdict.SYNTAX_ERROR
    assert "own.txt" in outcome.detail


@pytest.mark.parametrize("language", ["javascript"])
def test_languages_mix_in_one_run(run, shared_sandbox):
    programs = [
        Program("f = () => 1", tests=("assert(f() === 1)",), language="javascript"),
        Program("f = lambda: 2", tests=("assert f() == 1",)),
        Program("f = (", tests=("assert(f() === 1)",), language="javascript"),
    ]
    heard = {}
    outcomes = shared_sandbox.run(programs, heard.__setitem__)
    assert [outcome.verdict for outcome in outcomes] == [PASSED, WRONG, Verdict.SYNTAX_ERROR]
    assert heard == dict(enumerate(outcomes))


@pytest.mark.parametrize("language", ["javascript"])
def test_missing_lodash_is_named_with_its_install(run, shared_sandbox, monkeypatch):
    monkeypatch.setattr(shared_sandbox._runners.runner("javascript"), "_lodash", "")
    with pytest.raises(InputError, match="npm install lodash"):
        run("", *SHARED["javascript"])


def test_a_missing_toolchain_is_named_with_its_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with Sandbox(SandboxSettings(workers=1, allow_unconfined=True)) as sandbox:
        for language in TOOLS:
            with pytest.raises(InputError, match=r"There is no .* on PATH; install .*apt install"):
                sandbox.require([language])
