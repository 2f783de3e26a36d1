"""Has a model complete HumanEval's functions, plainly or by a published protocol."""

import re
from collections.abc import Sequence

from kcode.console import progress_bar
from kcode.decoding.engine import Engine, Output, Request, key_of
from kcode.decoding.settings import DecodingSettings
from kcode.judging.extraction import extract_code
from kcode.models.language_model import LanguageModel
from kcode.tasks.causal_lm.humaneval import Sample, Task
from kcode.tasks.causal_lm.protocols import FUNCTION_ENDS, PROGRAM_ENDS, PROTOCOLS

_MESSAGE = "Complete this Python function. Reply with all of it in one code block.\n\n```python\n"
_EVALPLUS_MESSAGE = (
    "Please provide a self-contained Python script that solves the following problem in a markdown "
    "code block:\n```\n"
)
_EVALPLUS_REPLY = (
    "Below is a Python script with a self-contained function that solves the problem and passes "
    "corresponding tests:\n```python\n"
)


def solve(
    model: LanguageModel,
    tasks: Sequence[Task],
    protocol: str | None,
    chat: bool,
    decoding: DecodingSettings,
    seed: int,
) -> list[Sample]:
    """`num_samples` programs for each task, in order."""
    is_evalplus, form = protocol == "evalplus", PROTOCOLS.get(protocol or "")
    total = form.total_tokens if form else None

    def opening(task: Task) -> str:
        return task.prompt.strip() + "\n" * is_evalplus

    def request(task: Task) -> Request:
        if not chat:
            ids, stops = model.encode_prompt(opening(task)), form.stops if form else FUNCTION_ENDS
        elif is_evalplus:
            ids = model.chat.prompt(f"{_EVALPLUS_MESSAGE}{opening(task)}```\n", _EVALPLUS_REPLY)
            stops = (*PROGRAM_ENDS, "\n```\n")
        else:
            ids, stops = model.chat.prompt(f"{_MESSAGE}{opening(task)}\n```"), ()
        return Request(
            ids,
            key=key_of(task.id),
            stop_strings=decoding.stop or stops,
            most_tokens=total and max(1, total - len(ids)),
            continues=not chat or is_evalplus,
        )

    def sample(task: Task, output: Output) -> Sample:
        text = output.text.replace("\t", "    ") if is_evalplus else output.text
        if not chat:
            code = opening(task) + text
        elif is_evalplus:
            code = extract_code(f"```python\n{text}")
        else:
            code = _whole(task, extract_code(text, dedent=False))
        return Sample(task, str(code), {"text": output.text, "ended_by": output.ended_by})

    with progress_bar("writing", len(tasks) * decoding.num_samples) as advance:
        written = Engine(model, decoding, seed).generate([request(t) for t in tasks], advance)
    return [sample(task, one) for task, own in zip(tasks, written, strict=True) for one in own]


def _whole(task: Task, code: str) -> str:
    """A reply may be a body alone, or a function without the prompt's imports and helpers."""
    if re.search(rf"^def {task.entry_point}\b", code, re.MULTILINE):
        return task.prompt.rpartition(f"def {task.entry_point}")[0] + code
    return f"{task.prompt.rstrip()}\n{code}"
