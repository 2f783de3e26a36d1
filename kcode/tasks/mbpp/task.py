"""How a task is read from a record."""

from collections.abc import Sequence

from kcode.config.settings import flag
from kcode.data.records import Record
from kcode.environments.programs.task import ProgramTask
from kcode.judging.task_tests import read_tests
from kcode.tasks.mbpp.data_settings import DataSettings

# What each field may be called when its flag is not given. MBPP's own names come first.
FIELD_NAMES = {
    "text_field": ("text", "prompt", "description", "instruction", "question", "problem"),
    "code_field": ("code", "solution", "reference"),
    "tests_field": ("test_list", "tests", "test", "test_cases", "input_output"),
    "id_field": ("task_id", "id"),
    "setup_field": ("test_setup_code", "test_imports", "setup"),
    "split_field": ("split",),
}


def field_names(settings: DataSettings, setting: str) -> Sequence[str]:
    """The names to look for: the one that the flag gives, or else the usual ones."""
    chosen = getattr(settings, setting)
    return FIELD_NAMES[setting] if chosen is None else (chosen,)


def read_task(record: Record, task_id: str, settings: DataSettings) -> ProgramTask:
    def text_of(setting: str) -> str:
        return record.text(*field_names(settings, setting), flag=flag(setting))

    text = text_of("text_field")
    if not text.strip():
        raise record.error("the task's text is empty; describe the task, or remove it.")
    has_code = record.get(*field_names(settings, "code_field")) is not None
    code = text_of("code_field") if has_code else ""
    setup_names = field_names(settings, "setup_field")
    tests = record.require(*field_names(settings, "tests_field"), flag=flag("tests_field"))
    try:
        checks = read_tests(
            tests,
            # A table that serves both editions of MBPP has both columns, one of them empty.
            setup=next(filter(None, map(record.get, setup_names)), ""),
            reference=code,
            function=record.get("entry_point", "fn_name", "function_name"),
        )
    except ValueError as error:
        raise record.error(str(error)) from None
    reference = code if code.strip() else None
    return ProgramTask(
        task_id, text, reference, checks.setup, checks.tests, checks.cases, record.where
    )
