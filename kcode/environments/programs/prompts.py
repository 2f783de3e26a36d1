"""The text that a model is given for a task, and the text that it is taught to write."""

import ast
import bisect
import dataclasses
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence

from kcode.environments.programs import signatures
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.braced import assertions as braced_assertions
from kcode.execution.languages import LANGUAGES
from kcode.execution.program import Case
from kcode.judging.assertions import example_asserts, parse
from kcode.models.prompt_format import PromptFormat

# A model that was trained on whole files goes on to test or to use what it has written.
_AFTER_SOLUTION = ('\n"""', "\nassert", "\n```")
_AFTER_FUNCTION = LANGUAGES["python"].after_function

_STOPS = (*_AFTER_SOLUTION, *_AFTER_FUNCTION)

NAMED = {
    # InCoder's form, in which small causal models are usually scored.
    "docstring": PromptFormat('"""\n{text}\n{test}\n"""\n', _STOPS),
    # The same, and then the function's first line, whose argument names say what a test cannot.
    "signature": PromptFormat('"""\n{text}\n{test}\n"""\n{signature}', _STOPS),
    # The original's, with a test added so that the model can know the function's name.
    "prefix": PromptFormat("Generate Python: {text}\n{test}"),
    # A message to an instruction model.
    "chat": PromptFormat(
        "{text}\nWrite it in Python, in one code block. Example:\n{test}", chat=True
    ),
}
_FIELD = re.compile(r"\{(text|test|tests|signature)\}")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_LONGEST_EXAMPLE = 1000  # Characters.
_USUAL = 0.05  # A stop string in more of the solutions than this is how these solutions look.


def choose_format(
    prompt: str | None, own: PromptFormat | None, is_encoder_decoder: bool, chats: bool = False
) -> PromptFormat:
    """What `--prompt` names, or else the model's own format, or else that of its kind."""
    usual = NAMED["chat" if chats else "prefix" if is_encoder_decoder else "signature"]
    if prompt is None:
        return own or usual
    if prompt not in NAMED and "{text}" not in prompt:
        raise InputError(
            f"--prompt={prompt!r} is none of {', '.join(NAMED)}, and has no {{text}} for the task "
            "to go in. Give a template such as '# {text}'."
        )
    return NAMED.get(prompt) or dataclasses.replace(usual, template=prompt)


def fitted_format(prompt: PromptFormat, solutions: Sequence[str]) -> PromptFormat:
    """`prompt`, less the stop strings that would cut many of these training solutions short."""
    most = _USUAL * len(solutions)
    stops = [s for s in prompt.stop_strings if sum(s in code for code in solutions) <= most]
    return dataclasses.replace(prompt, stop_strings=tuple(stops))


def in_language(prompt: PromptFormat, language: str) -> PromptFormat:
    r"""A named template and its stop strings, for tasks in `language`. A user's own text stays.

    >>> in_language(NAMED["signature"], "cpp").template
    '/*\n{text}\n{test}\n*/\n{signature}'
    """
    if language == "python":
        return prompt
    own, template = LANGUAGES[language], prompt.template
    if template in (named.template for named in NAMED.values()):
        template = (
            template.replace('"""', "/*", 1).replace('"""', "*/").replace("Python", own.title)
        )
        template += "\n{signature}" * prompt.chat  # A test does not show the types.
    stops = [stop.replace('"""', "/*\n") for stop in prompt.stop_strings if stop in _AFTER_SOLUTION]
    return PromptFormat(template, (*stops, *own.after_function) if stops else (), prompt.chat)


def opening(prompt: PromptFormat, fields: Mapping[str, str]) -> str:
    """A signature at the very end of a prompt is the beginning of the program."""
    opens = prompt.template.endswith("{signature}") and not prompt.chat
    return fields["signature"] if opens else ""


def training_prompt(prompt: PromptFormat, task: ProgramTask) -> str:
    """The prompt without its opening, since a model is trained on whole solutions.

    Training on bodies alone, with imports moved inside them, made greedy outputs import for ever.
    """
    template = in_language(prompt, task.language).template
    return render(
        template if prompt.chat else template.removesuffix("{signature}"), fields_of(task)
    )


def stop_strings(
    prompt: PromptFormat, task: ProgramTask, is_opened: bool = False
) -> tuple[str, ...]:
    """An opened function ends where its body does, and a script has every right to print."""
    if is_opened:  # A braced one ends by a rule.
        return (*_STOPS, "\ndef ", "\n#") if task.language == "python" else ("\n```",)
    own = LANGUAGES[task.language].after_function
    return tuple(s for s in prompt.stop_strings if not (task.cases and s in own))


def fields_of(task: ProgramTask) -> dict[str, str]:
    """What a template's fields stand for. A task without examples shows its signature instead."""
    shown, signature = examples(task), signatures.signature(task)
    return {
        "text": task.text.replace("\r\n", "\n").strip(),
        "test": shown[0] if shown else signature,
        "tests": "\n".join(shown) or signature,
        "signature": signature,
    }


def shown_tests(task: ProgramTask, prompt: str) -> list[bool]:
    """For each test and then each case, whether a prompt holds all of it."""
    tests = _asserts(task) if "assert" in prompt else [[] for _ in task.tests]
    parts = [*tests, *([case_text(case)] for case in task.cases)]
    return [bool(own) and all(text in prompt for text in own) for own in parts]


def render(template: str, fields: Mapping[str, str]) -> str:
    r"""Fills in a template. Other braces stay, and so does whatever the fields themselves hold.

    A whole line that holds only an empty field is left out.

    >>> render("# {text} {}\n{test}\n", {"text": "Print {test}.", "test": ""})
    '# Print {test}. {}\n'
    """
    empty = {f"{{{name}}}" for name, value in fields.items() if not value}
    *lines, last = template.split("\n")
    lines = [*(line for line in lines if line not in empty), last]
    return _FIELD.sub(lambda match: fields[match[1]], "\n".join(lines))


def shortened(template: str, fields: Mapping[str, str], fits: Callable[[str], bool]) -> str:
    """The prompt with its examples cut until it fits, and after them its text."""
    fields = dict(fields)
    for name in "tests", "test", "text":

        def too_long(count: int, name: str = name) -> bool:
            return not fits(render(template, fields | {name: fields[name][:count]}))

        kept = bisect.bisect(range(len(fields[name]) + 1), False, key=too_long) - 1
        fields[name] = fields[name][: max(kept, 0)]
        if kept >= 0:
            return render(template, fields)
    raise InputError("The prompt's template alone is over --max-prompt-tokens; raise that.")


def normalized(code: str, docstrings: bool = True) -> str:
    r"""The same program in one layout, without comments. Code that does not parse is kept.

    >>> normalized("def f(x) :\r\n\treturn (x+1)  # next\r\n")
    'def f(x):\n    return x + 1\n'
    """
    try:
        tree = parse(code, "the solution")
        for node in () if docstrings else ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
        return ast.unparse(tree) + "\n"
    except (ValueError, RecursionError):
        return code


def continuing(opening: str, code: str, names: Collection[str]) -> str:
    r"""The program as one that goes on from an opening, which ends in a function among `names`.

    >>> continuing('def f(x):\n    "Halve."\n', "import math\ndef f(x): return x / 2", ["f"])
    'def f(x):\n    "Halve."\n    import math\n    return x / 2\n'
    """
    if code.lstrip().startswith(opening.strip()):
        return code.lstrip()
    try:
        nodes = parse(normalized(code, docstrings=False), "the solution").body
    except (ValueError, RecursionError):
        return code
    own = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in names]
    body = [node for node in nodes if node not in own] + (own[-1].body if own else [])
    lines = textwrap.indent("\n".join(map(ast.unparse, body)), "    ")
    return f"{opening.strip()}\n{lines}\n"


def case_text(case: Case) -> str:
    return f"Input:\n{case.stdin.rstrip()}\nOutput:\n{case.expected.rstrip()}"


def examples(task: ProgramTask) -> list[str]:
    """The cases and asserts that a prompt may show."""
    shown = task.examples
    if shown is None:
        shown = (*map(case_text, task.cases), *(one for own in _asserts(task) for one in own))
    return [example for example in shown if len(example) <= _LONGEST_EXAMPLE]


def _asserts(task: ProgramTask) -> list[list[str]]:
    """Those of each test, as its file has them."""
    find = example_asserts if task.language == "python" else braced_assertions.example_asserts
    return [find(test) for test in (task.written or task.tests)[: len(task.tests)]]
