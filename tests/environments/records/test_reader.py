import pytest

from kcode.data.records import Record
from kcode.environments.programs.records.fields import Fields
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.program import Case, Program
from tests.tasks.mbpp.task_files import row

TEXT, CODE, TEST, SETUP = "Return 1.", "def f():\r\n\treturn 1 ", "assert f() == one", "one = 1"


def read(fields, **flags):
    return read_task(Record(fields, "here"), Fields(flags))


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (("text", "code", "test_list", "test_setup_code"), {}),
        (("prompt", "code", "test_list", "test_imports"), {}),
        (("Instruction", "Solution", "Test Cases", "Setup"), {}),
        ("abcd", {"text_field": "a", "code_field": "b", "tests_field": "c", "setup_field": "d"}),
    ],
)
def test_fields_by_their_usual_names_or_by_flag(names, flags):
    task = read(dict(zip(names, [TEXT, CODE, [TEST], SETUP], strict=True)), **flags)
    assert task == ProgramTask("", TEXT, CODE, SETUP, (TEST,), (), "here", names=("f",))
    assert task.program("x") == Program("x", SETUP, (TEST,), names=("f",), reference=CODE)


def test_a_flag_wins_over_a_usual_name():
    assert read(row(1, better="Other."), text_field="better").text == "Other."


def test_the_setup_is_the_first_that_is_filled():
    assert read(row(1, test_setup_code="", test_imports=["import re"])).setup == "import re"


@pytest.mark.parametrize("code", [..., None, "", " \n"])
def test_a_reference_is_optional(code):
    assert read(row(1, code=code)).code is None


def test_pairs_go_to_the_entry_point_or_else_to_standard_input():
    fields = row(1, code=..., test_list=[["a", "b"]])
    assert read(fields | {"entry_point": "g"}).tests == ("assert g('a') == 'b'",)
    assert read(fields | {"entry_point": ""}).program("x").cases == (Case("a", "b"),)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": ...}, "no field `text`; it has task_id, code, test_list.*--text-field"),
        ({"text": " "}, "the task's text is empty"),
        ({"code": ["x"]}, r"`code` is \['x'\]; make it a string.*--code-field"),
        ({"test_list": ...}, "no field `test_list`.*--tests-field"),
        ({"test_list": []}, "there are no tests"),
    ],
)
def test_a_bad_task_is_named(fields, message):
    with pytest.raises(InputError, match=f"^here: {message}"):
        read(row(1, **fields))
