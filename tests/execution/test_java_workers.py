"""Finding a JDK, keeping its compiler alive, and leaving nothing behind."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from kcode.errors import InputError
from kcode.execution.javac import Javac
from kcode.execution.program import Compilation, Run, Script, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.execution.workers import confined_pool

SETTINGS = SandboxSettings(workers=1, allow_unconfined=True)
OK = Compilation(True, None, "")
HELLO = Script("class A { public static void main(String[] a) { System.out.print(1); } }", ("",))
CRASHES = "class A { int x = " + "(" * 200_000 + "1" + ")" * 200_000 + "; }"
# The compiler follows every path up this hierarchy, and each level doubles them.
HANGS = "interface I0 {} interface J0 {}" + "".join(
    f"interface {name}{i + 1} extends I{i}, J{i} {{}}" for i in range(60) for name in "IJ"
)

OWNER = """
import sys
from kcode.execution.program import Script
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains

with Toolchains(SandboxSettings(workers=1, timeout=300, allow_unconfined=True), ["java"]) as java:
    print("open", flush=True)
    java.run("java", [Script(sys.argv[1], ("",))])
"""

PROCESSOR = """
import java.util.Set;
import javax.annotation.processing.*;
import javax.lang.model.element.TypeElement;

@SupportedAnnotationTypes("*")
public class Objector extends AbstractProcessor {
    public boolean process(Set<? extends TypeElement> types, RoundEnvironment round) {
        processingEnv.getMessager().printMessage(javax.tools.Diagnostic.Kind.ERROR, "it ran");
        return false;
    }
}
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where the workers of this test alone keep their folders, and so how they are found."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def processes(folder, word=""):
    """The workers and programs whose command lines name the folder, and the word."""
    lines = {p: " ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])}
    return [p for p, line in lines.items() if f"{folder}/kcode-sandbox-" in line and word in line]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result


def make_home(folder, **scripts):
    (folder / "bin").mkdir()
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return str(folder)


def refusal():
    with pytest.raises(InputError) as error, Toolchains(SETTINGS, ["java"]):
        pass
    assert "install a JDK, 11 or later (`apt install" in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("scripts", [{}, {"java": ""}], ids=["nothing", "a bare runtime"])
def test_a_missing_jdk_says_how_to_install_one(tmp_path, monkeypatch, scripts):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", make_home(tmp_path, **scripts) + "/bin")
    assert "no javac on PATH" in refusal()
    with Toolchains(SETTINGS, ["python"]) as python:
        assert python.compile("python", ["x = 1"]) == [OK]


def test_a_wrong_java_home_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert f"JAVA_HOME is {tmp_path}" in refusal()


def test_an_old_jdk_is_named_with_its_version(tmp_path, monkeypatch):
    """The script answers as OpenJDK 8 does."""
    script = """
        if [ "$1" = -version ]; then echo 'openjdk version "1.8.0_412"' >&2; exit; fi
        echo 'Unrecognized option: -Xlog:disable' >&2
        echo 'Error: A fatal exception has occurred. Program will exit.' >&2; exit 1
    """
    monkeypatch.setenv("JAVA_HOME", make_home(tmp_path, java=script, javac=""))
    assert f"{tmp_path}/bin/java is Java 8;" in refusal()


def test_a_runtime_without_the_compiler_module_is_refused(jdk, tmp_path, monkeypatch):
    script = f'exec {shlex.quote(str(jdk / "java"))} --limit-modules java.base "$@"'
    monkeypatch.setenv("JAVA_HOME", make_home(tmp_path, java=script, javac=""))
    assert f"did not start in {tmp_path}/bin/java" in refusal()


def test_a_jvm_that_does_not_load_is_not_blamed_on_python(tmp_path):
    with pytest.raises(InputError, match=r"libjvm.*install a JDK") as error:
        confined_pool(SETTINGS, str(tmp_path))
    assert "--python" not in str(error.value)


@pytest.mark.slow
def test_annotation_processors_do_not_run(jdk, tmp_path, monkeypatch):
    """The processor is on the class path of the compiler's own JVM, where `javac` finds it."""
    (tmp_path / "Objector.java").write_text(PROCESSOR)
    command = [jdk / "javac", "-J-XX:TieredStopAtLevel=1", "-cp", ".", "Objector.java"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (services := tmp_path / "META-INF/services").mkdir(parents=True)
    (services / "javax.annotation.processing.Processor").write_text("Objector")
    # From JDK 23 on, processing must be asked for, which naming a path for it does.
    control = subprocess.run([*command, "-processorpath", "."], cwd=tmp_path, capture_output=True)
    assert b"it ran" in control.stderr

    script = "exec " + shlex.join([str(jdk / "java"), "-cp", str(tmp_path)]) + ' "$@"'
    monkeypatch.setenv("JAVA_HOME", make_home(tmp_path, java=script, javac=""))
    with contextlib.closing(Javac(1)) as compiler:
        results = compiler.compile(["@Deprecated class A {}", "class A { Objector o; }"], False)
    assert results[0][0] == OK
    assert results[1][0].message.startswith("cannot find symbol")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        pytest.param(CRASHES, "the compiler crashed with StackOverflowError", id="crash"),
        pytest.param(
            HANGS, "the compiler used more than 10 s of CPU time", id="hang", marks=pytest.mark.slow
        ),
    ],
)
def test_a_program_that_stops_the_compiler_fails_alone(jdk, temporary, source, message):
    with contextlib.closing(Javac(1)) as compiler:
        (first,) = processes(temporary)
        results = compiler.compile(["class A {}", source, "class A {\nB b; }", "class A {}"], False)
        (second,) = processes(temporary)
    before, stopped, wrong, after = (compilation for compilation, _ in results)
    assert (before, stopped, after) == (OK, Compilation(False, None, message), OK)
    assert (wrong.ok, wrong.line) == (False, 2)
    assert first.pid != second.pid
    assert processes(temporary) == []


@pytest.mark.slow
def test_killed_workers_are_replaced_and_none_outlives_closing(jdk, temporary, caplog):
    with Toolchains(SETTINGS, ["java"]) as java:
        compiler, runner = processes(temporary)
        compiler.kill()
        runner.kill()
        assert java.run("java", [HELLO]) == [[Run(Verdict.PASSED, "", "1")]]
        assert len(processes(temporary)) == 2
    assert caplog.text.count("worker was lost") == 2
    assert (processes(temporary), list(temporary.iterdir())) == ([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="finds the program's folder through /proc")
@pytest.mark.parametrize("doing", ["running", pytest.param("compiling", marks=pytest.mark.slow)])
def test_nothing_is_left_after_the_owner_is_killed(jdk, temporary, doing):
    sleeper = """class A { public static void main(String[] a) throws Exception {
        new java.io.File("begun").createNewFile(); Thread.sleep(300_000); } }"""
    command = [sys.executable, "-c", OWNER, sleeper if doing == "running" else HANGS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as owner:
        try:
            assert owner.stdout.readline() == "open\n"
            (compiler,) = processes(temporary, "CompileWorker")
            idle = compiler.cpu_times().user

            def has_begun():
                if doing == "compiling":
                    return compiler.cpu_times().user > idle + 0.5
                return any(os.path.exists(f"/proc/{p.pid}/cwd/begun") for p in processes(temporary))

            assert eventually(has_begun)
        finally:
            owner.kill()
    assert owner.returncode == -signal.SIGKILL
    assert eventually(lambda: not processes(temporary))
    assert list(temporary.iterdir()) == []
