"""A record, in any form that a task file may have, as a task."""

from kcode.config.settings import flag
from kcode.data.records import Record
from kcode.environments.programs.records.fields import USUAL, Fields
from kcode.environments.programs.task import ProgramTask
from kcode.judging.task_tests import read_tests


def read_task(record: Record, fields: Fields = USUAL, needs_text: bool = True) -> ProgramTask:
    """Nothing is run. The id is empty if the record has none, and a bad record is an `InputError`.

    >>> read_task(Record({"tests": "assert f(1) == 2"}, "task 1"), needs_text=False).tests
    ('assert f(1) == 2',)
    """

    def text_of(setting: str) -> str:
        return record.text(*fields.names(setting), flag=flag(setting))

    text = text_of("text_field") if needs_text or record.has(*fields.names("text_field")) else ""
    if needs_text and not text.strip():
        raise record.error("the task's text is empty; describe the task, or remove it.")
    code = text_of("code_field") if record.get(*fields.names("code_field")) is not None else ""
    tests = record.require(*fields.names("tests_field"), flag=flag("tests_field"))
    try:
        checks = read_tests(
            tests,
            # A table that serves both editions of MBPP has both columns, one of them empty.
            setup=next(filter(None, map(record.get, fields.names("setup_field"))), ""),
            reference=code,
            function=record.get("entry_point", "fn_name", "function_name"),
        )
    except ValueError as error:
        raise record.error(str(error)) from None
    names = fields.names("id_field")
    task_id = record.key(*names) if record.has(*names) else ""
    reference = code if code.strip() else None
    return ProgramTask(
        task_id, text, reference, checks.setup, checks.tests, checks.cases, record.where
    )
