"""HumanEval's form, which BigCodeBench shares: the prompt is the beginning of the program."""

import re

from kcode.data.records import Record
from kcode.judging.assertions import parse


def opening(record: Record, entry_point: str, code: str) -> str:
    """The prompt, if it is Python that begins the function and `code` does not."""
    prompt, begins = record.get("complete_prompt", "prompt"), _definition(entry_point)
    if not (entry_point and isinstance(prompt, str)) or begins.search(code):
        return ""
    prompt = prompt.replace("\r\n", "\n")
    for ending in ("", " pass") if begins.search(prompt) else ():
        try:
            parse(prompt.rstrip() + ending, "the prompt")
        except ValueError:
            continue
        return prompt
    return ""


def helpers(opening: str, entry_point: str, tests: str) -> str:
    """What comes before the function, if the tests call some of it: a program must not swap that.

    >>> helpers("def g(): ...\\ndef f():", "f", "assert f() == g()")
    'def g(): ...\\n'
    """
    before = _definition(entry_point).split(opening)[0]
    names = re.findall(r"(?m)^def (\w+)", before)
    is_whole = not before.rstrip().rpartition("\n")[2].startswith("@")
    return before if is_whole and any(f"{name}(" in tests for name in names) else ""


def _definition(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?m)^(?:async )?def {re.escape(name)}\b")
