import shutil
import statistics

import pytest

from kcode.environments.translation.forms import to_one_line, to_source
from kcode.execution.program import Script
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.starter import starter_pairs
from kcode.tasks.translate.starter.printers import as_java, as_python
from kcode.tasks.translate.starter.tree import UnfitError, output_of

WORDS = 'input def elif else while range len abs min max and or not True False [ // % //= *= != "'


@pytest.fixture(scope="module")
def starter():
    return load_pairs(DataSettings())


def test_the_pairs_never_change(starter):
    assert starter.sizes() == "4000 train, 200 validation, 400 test"
    assert starter.fingerprint == "0e44409fb1829a70"


def test_fewer_training_pairs_leave_the_held_out_ones_alone(starter):
    small = load_pairs(DataSettings(starter_pairs=10))
    assert small.split("test") == starter.split("test")
    assert small.split("validation") == starter.split("validation")
    assert small.split("train") == starter.split("train")[:10]


def test_no_program_occurs_twice(starter):
    for language in ("id", "java", "python"):
        assert len({getattr(pair, language) for pair in starter.pairs}) == 4600


def test_programs_are_short_and_of_many_shapes(starter):
    lengths = [len(pair.java.split()) - pair.java.count('"') for pair in starter.pairs]
    assert 60 <= statistics.median(lengths) <= 70
    assert max(lengths) <= 110
    shapes = {
        tuple("_" if len(word) < 3 and word.isalnum() else word for word in pair.python.split())
        for pair in starter.pairs
    }
    assert len(shapes) > 3000


def test_each_input_gives_another_output(starter):
    for pair in starter.pairs:
        outputs = {check.accepted for check in pair.checks}
        assert len(outputs) == len(pair.checks)
        assert len(outputs) in ((2, 3) if "input" in pair.python else (1,))
        assert all(output.strip() for (output,) in outputs)


def test_programs_are_spelled_as_a_users_source_would_be(starter):
    for pair in starter.pairs[:300]:
        for language, line in (("java", pair.java), ("python", pair.python)):
            assert to_one_line(to_source(line, language), language) == line


def test_a_program_worked_by_hand():
    n, i, one = ("name", "n"), ("name", "i"), ("value", 1)
    step = ("set", "n", "-", ("op", "*", ("op", "+", i, one), ("value", 2)))
    program = (
        ("let", "int", "n", ("read",)),
        ("range", "i", one, ("value", 3), (step,)),
        ("print", ("op", "//", n, ("value", 4))),
    )
    assert as_python(program) == (
        "n = int ( input ( ) ) NEW_LINE for i in range ( 1 , 3 ) : NEW_LINE "
        "INDENT n -= ( i + 1 ) * 2 NEW_LINE DEDENT print ( n // 4 ) NEW_LINE"
    )
    assert as_java(program).endswith(
        "int n = sc . nextInt ( ) ; for ( int i = 1 ; i < 3 ; i ++ ) { n -= ( i + 1 ) * 2 ; } "
        "System . out . println ( n / 4 ) ; } }"
    )
    assert output_of(program, [19]) == "2\n"
    with pytest.raises(UnfitError):  # -1 / 4 is 0 in Java and -1 in Python.
        output_of(program, [9])


@pytest.mark.slow
@pytest.mark.parametrize("language", ["java", "python"])
def test_programs_with_every_feature_pass_their_checks(language):
    if language == "java" and not shutil.which("javac"):
        pytest.skip("install a JDK")
    pairs = starter_pairs(1)
    sample = {next(pair for pair in pairs if word in pair.python.split()) for word in WORDS.split()}
    sample = sorted(sample | set(pairs[:8]))
    scripts = [
        Script(to_source(getattr(pair, language), language), tuple(c.stdin for c in pair.checks))
        for pair in sample
    ]
    with Toolchains(SandboxSettings(), [language]) as toolchains:
        results = toolchains.run(language, scripts)
    for pair, runs in zip(sample, results, strict=True):
        assert [(run.output,) for run in runs] == [check.accepted for check in pair.checks], pair
