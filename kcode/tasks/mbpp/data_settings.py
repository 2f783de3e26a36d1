"""The flags that say where the tasks are, how their fields are named and how they are split."""

from kcode.config.settings import Settings, setting
from kcode.data.splits import check_fractions


class DataSettings(Settings):
    # Free, because a resumed run compares the data's fingerprint instead of its path.
    data: str = setting(
        "starter",
        "tally, starter, practice, mbpp, mbpp-sanitized, a task file, or a folder of them.",
        sticky=True,
    )
    text_field: str | None = setting(None, "The field that describes a task (text, prompt, ...).")
    code_field: str | None = setting(None, "The field of the solution (code, solution, ...).")
    tests_field: str | None = setting(None, "The field of the tests (test_list, tests, ...).")
    id_field: str | None = setting(None, "The field of the id (task_id, id; else the position).")
    setup_field: str | None = setting(None, "The field of code run before the tests (setup, ...).")
    split_field: str | None = setting(None, "The field that names a task's split (split).")
    validation_fraction: float = setting(
        0.1, "The share held out for validation, where no split is given.", at_least=0, below=1
    )
    test_fraction: float = setting(
        0.1, "The share held out for testing, where no split is given.", at_least=0, below=1
    )
    split_seed: int = setting(0, "Draws the split, where none is given.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fractions(self.validation_fraction, self.test_fraction)
