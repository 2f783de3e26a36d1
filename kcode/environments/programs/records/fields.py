"""What the fields of a task's record may be called."""

import dataclasses
from collections.abc import Mapping, Sequence

# What each field may be called when its flag is not given. MBPP's own names come first.
FIELD_NAMES = {
    "text_field": (
        *("text", "prompt", "description", "instruction", "question", "problem"),
        *("problem_description", "complete_prompt", "messages", "conversations"),
    ),
    "code_field": ("code", "solution", "reference", "canonical_solution", "solutions"),
    "tests_field": ("test_list", "tests", "test", "test_cases", "input_output", "test_code"),
    "id_field": ("task_id", "id", "problem_id", "question_id"),
    "setup_field": ("test_setup_code", "test_imports", "setup"),
    "split_field": ("split",),
}
PRELUDE = "prelude"
ENTRY_POINT = ("entry_point", "fn_name", "function_name")
LANGUAGE = ("programming_language", "language", "lang")


@dataclasses.dataclass(frozen=True)
class Fields:
    """The names that flags have chosen, by setting, as in `{"text_field": "ask"}`."""

    chosen: Mapping[str, str | None] = dataclasses.field(default_factory=dict)

    def names(self, setting: str) -> Sequence[str]:
        """The names to look for: the one that the flag gives, or else the usual ones."""
        name = self.chosen.get(setting)
        return FIELD_NAMES[setting] if name is None else (name,)


USUAL = Fields()
