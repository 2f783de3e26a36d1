"""Records, prompts and answers in Java, JavaScript and C++. Own records here are model-written."""

import gzip
import json
import os
from pathlib import Path

import pytest

from kcode.data.records import Record
from kcode.environments.programs import prompts
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.records.reader import read_task
from kcode.errors import InputError
from kcode.execution.program import Case
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.tasks.mbpp.checks import signature_of, task_of
from kcode.tasks.mbpp.official import official_split
from kcode.tasks.mbpp.settings import TaskSettings

JAVA = {
    "language": "Java",
    "text": "Add.",
    "code": "class A {\n  static int add(int a, int b) {\n    return a + b;\n  }\n}",
    "tests": "assert A.add(1, 2) == 3;\nassert A.add(0, 0) == 0;\n",
}
CPP = {"lang": "C++", "text": "Echo.", "code": "int main() {}", "tests": [["a", "a"]]}
MBXP = {"java": "mbjp", "javascript": "mbjsp", "cpp": "mbcpp"}


def read(record):
    return read_task(Record(record, "line 1"))


def environment(prompt="signature"):
    return Functions(Sandbox(SandboxSettings()), form=prompts.NAMED[prompt])


def published(language):
    if not (data := os.environ.get("KCODE_TEST_DATA")):
        pytest.skip("set KCODE_TEST_DATA")
    with gzip.open(Path(data, "mbxp", f"{MBXP[language]}_release_v1.2.jsonl.gz")) as file:
        return [json.loads(line) for line in file]


def test_a_prompt_opens_the_function_and_its_last_brace_ends_it():
    task = read(JAVA)
    prompt = environment().prompt(task)
    assert prompt.text == (
        "/*\nAdd.\nassert A.add(1, 2) == 3;\n*/\nclass A {\n  static int add(int a, int b) {"
    )
    assert prompts.shown_tests(task, prompt.text) == [True, False]
    body = task.code.removeprefix(prompt.opening)
    assert (prompt.stop_rule(body[:-1]), prompt.stop_rule(body + "\nclass")) == (None, len(body))
    taught, solution = environment().demonstration(task, task.code)
    assert taught.text + solution == prompt.text + body


def test_named_prompts_name_the_language():
    task = read(JAVA)
    asked, reply = environment("chat").demonstration(task, task.code)
    assert asked.text == environment("chat").prompt(task).text
    assert "Write it in Java," in asked.text
    assert reply.startswith("```java\n")
    assert environment("prefix").prompt(task).text.startswith("Generate Java: Add.")


def test_a_script_may_have_a_main():
    task = read(CPP)
    assert (task.language, task.cases) == ("cpp", (Case("a", "a"),))
    assert "\nint main" not in environment("docstring").prompt(task).stops
    function = task_of(TaskSettings("One.", ("assert(f() == 1);",), language="cpp"))
    assert "\nint main" in environment("docstring").prompt(function).stops
    assert signature_of("int f()", "cpp") == "int f() {"


@pytest.mark.parametrize(
    ("language", "script", "check"),
    [
        ("cpp", "#include <cassert>\nint main() {\n%s\n  return 0;\n}", "assert(f(1) == 2);"),
        ("javascript", "const assert = require('assert');\n// Two.\n%s", "assert(f(1) === 2);"),
        (
            "java",
            "import java.util.*;\nclass T {\n public static void main(String[] a) {\n%s\n }\n}",
            "assert Objects.equals(A.f(1), 2);",
        ),
    ],
)
def test_a_script_of_plain_asserts_does_not_share_the_programs_process(language, script, check):
    record = {"language": language, "text": "Double."}
    assert read(record | {"tests": script % f"  {check}\n  {check}"}).tests == (check, check)
    assert read(record | {"tests": (other := script % f"reset();\n{check}")}).tests == (other,)


def test_a_method_is_put_in_the_class_that_the_tests_call():
    code = read(JAVA).program("import a.B;\nstatic int add(int a, int b) { return 0; }").code
    assert code == "import a.B; class A { \nstatic int add(int a, int b) { return 0; }\n}"


def test_an_unknown_language_is_named_only_if_the_record_is_not_python():
    assert read({"language": "en", "text": "One.", "tests": "assert f()"}).language == "python"
    with pytest.raises(InputError, match="'rust' is none of python, java, javascript, cpp"):
        read({"language": "rust", "text": "One.", "tests": "assert_eq!(f(), 1);"})


@pytest.mark.parametrize("language", MBXP)
def test_mbxp_is_read_with_every_check_and_none_in_the_text(language):
    for record in published(language)[::10]:
        task, number = read(record), int(record["task_id"].partition("/")[2])
        assert task.is_generated
        assert len(task.tests) == record["test"].count("throw ")
        assert task.text == record["description"]
        assert (official_split(task) == "test") == (11 <= number <= 510)
        if (body := record["canonical_solution"]) and language != "javascript":
            assert task.program(environment().read(task, body)).code == task.code


def test_mbxp_s_solutions_pass_and_one_that_exits_does_not():
    records = [record for name in MBXP for record in published(name)]
    ids = ["MBJP/88", "MBJP/325", "MBJSP/63", "MBJSP/88", "MBCPP/88"]
    tasks = [read(record) for record in records if record["task_id"] in ids]
    with Sandbox(SandboxSettings(workers=1, allow_unconfined=True)) as sandbox:
        try:
            outcomes = sandbox.run([task.program(task.code) for task in tasks])
        except InputError as error:
            pytest.skip(str(error))
    assert [outcome.detail for outcome in outcomes] == [
        "",
        "test 1: exited with status 0 before the tests had ended",
        *[""] * 3,
    ]
