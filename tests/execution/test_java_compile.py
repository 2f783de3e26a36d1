"""What the warm compiler says of a program, held against the `javac` command."""

import re
import subprocess

import pytest

from kcode.execution.program import Compilation

OK = Compilation(True, None, "")

# Each is saved for `javac` as Sum.java.
PROGRAMS = {
    "valid": "package a.b;\npublic class Sum {\nvoid f() { var é = java.util.List.of(1); }\n}",
    "warnings only": "class A {\nvoid f(java.util.List l) { l.add(new Integer(1 / 0)); }\n}",
    "type error": 'class A {\nint x;\nint y = "1";\n}',
    "type error, then syntax error": 'class A {\nint y = "1";\nint x = ;\n}',
    "found late, on an early line": "class A {\nint f() { return g(); }\nMissing m;\n}",
    "missing return": "class A {\nint f(int n) {\nif (n > 0) return 1;\n}\n}",
    "flow error, then type error": 'class A {\nint f() { }\n}\nclass B {\nint y = "1";\n}',
    "cut short": "class A {\r\nvoid f() {\r\nint x = 1;\r\n\r\n",
    "two public classes": "public class Sum {}\n\npublic class Other {}",
    "found in writing the class": 'class A {\nString s() {\nreturn "' + "x" * 70_000 + '";\n}\n}',
    "module": "\nmodule a {}",
}

# The command's own entry point, once for each folder, in one JVM.
COMMAND = """
class Command { public static void main(String[] folders) throws Exception {
    var javac = java.util.spi.ToolProvider.findFirst("javac").get();
    for (var folder : folders)
        try (var log = new java.io.PrintWriter(folder + "/log", "UTF-8")) {
            int status = javac.run(log, log, "-encoding", "UTF-8", folder + "/Sum.java");
            System.out.println(status);
        }
} }
"""


@pytest.fixture(scope="module")
def by_javac(jdk, tmp_path_factory):
    """Whether each compiles, and the lowest line with an error, with that error's first line."""
    home = tmp_path_factory.mktemp("javac")
    (home / "Command.java").write_text(COMMAND)
    folders = [home / name for name in PROGRAMS]
    for folder in folders:
        folder.mkdir()
        (folder / "Sum.java").write_bytes(PROGRAMS[folder.name].encode())
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.language=en"]
    statuses = subprocess.check_output([jdk / "java", *options, "Command.java", *folders], cwd=home)
    found = {}
    for folder, status in zip(folders, statuses.split(), strict=True):
        log = (folder / "log").read_text("utf-8")
        errors = [(int(n), text) for n, text in re.findall(r"java:(\d+): error: (.*)", log)]
        found[folder.name] = status == b"0", *min(errors, key=lambda e: e[0], default=(None, ""))
    return found


@pytest.mark.parametrize("name", PROGRAMS)
def test_verdict_line_and_message_are_those_of_javac(java, by_javac, name):
    ok, line, message = by_javac[name]
    assert ok == (name in ("valid", "warnings only"))
    (result,) = java.compile("java", [PROGRAMS[name]])
    assert (result.ok, result.line) == (ok, line)
    # The command leaves the packages out of the names of types.
    assert result.message.replace("java.lang.", "").startswith(message)


def test_one_syntax_error_hides_no_error_of_another_program(java):
    """Given all these files at once, `javac` would stop after parsing."""
    sources = ["class A { int x = ; }", 'class B {\nint y = "1"; }', "class C {}"]
    results = java.compile("java", sources)
    assert [(each.ok, each.line) for each in results] == [(False, 1), (False, 2), (True, None)]


def test_no_class_is_known_to_another_program(java):
    sources = ["class Helper {}", "class Helper {}", "class A { Helper h; }"]
    first, same_name, *users = java.compile("java", [*sources, "class A { CompileWorker w; }"])
    assert first == same_name == OK
    assert [user.message.startswith("cannot find symbol") for user in users] == [True, True]


def test_any_text_gets_a_verdict(java):
    sources = ["", "\ufeffclass A {}", 'class A { String s = "\ud800"; }', "\0", '"}\n{"last": 1']
    assert [result.ok for result in java.compile("java", sources)] == [True] * 3 + [False] * 2
    assert java.compile("java", []) == []
