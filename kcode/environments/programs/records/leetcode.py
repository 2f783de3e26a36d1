"""LeetCodeDataset (Xia et al., arXiv 2504.14655), whose `prompt` is imports and helpers."""

from kcode.data.records import Record
from kcode.environments.programs.records.fields import Fields

_FIELDS = {"text_field": "problem_description", "code_field": "completion"}


def fits(record: Record) -> bool:
    return record.has("problem_description") and record.has("starter_code")


def fields_of(record: Record, fields: Fields) -> Fields:
    """`fields`, with this set's own names where no flag has chosen one."""
    own = {key: name for key, name in _FIELDS.items() if record.has(name)}
    return Fields(own | {key: name for key, name in fields.chosen.items() if name})


def helpers(record: Record) -> str:
    """Such as `ListNode` and `is_same_list`. The program and the tests each get their own."""
    return record.text("prompt") + "\n" if record.has("prompt") else ""
