"""HumanEval+ and MBPP+ (Liu et al., arXiv 2305.01210), as inputs alone and as scripts."""

import dataclasses
import json
import re

from kcode.data.records import Record
from kcode.environments.programs.task import ProgramTask
from kcode.judging.oracles import carried, reference
from kcode.judging.values import unpacked

_MBPP_PROMPT = re.compile(r'"""\n(.*)\n(assert [^\n]*)\n"""\n', re.DOTALL)

# How the arguments `a` of MBPP's tasks get back the types that JSON lost, by task number.
_RESTORED = {
    "map(tuple, a)": "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726 "
    "740 744 809",
    "[[*map(tuple, x)] for x in a]": "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780",
    "[(*map(tuple, x),) for x in a]": "259 401 445",
    "[[*map(tuple, a[0])], a[1]]": "75 413 444 753",
    "[tuple(a[0]), *a[1:]]": "250 307 405 446 617 720 763 808",
    "[a[0], tuple(a[1])]": "106 750",
    "[[set(x) if x and type(x) is list else {} for x in a[0]]]": "115",
    "[float(a[0]), complex(a[1])]": "124",
    "[complex(a[0])]": "252",
    "[tuple(tuple(x) if type(x) is list else x for x in a[0])]": "278",
    "[{key: tuple(x) for key, x in a[0].items()}, *a[1:]]": "722",
    "(t := lambda x: tuple(map(t, x)) if type(x) is list else x)(a)": "580 615 791",
}
# The tasks with more than one right answer. `x` is the answer, and `y` the reference's.
_RULES = {
    "set(x) == set(y)": "Mbpp/2 Mbpp/7 Mbpp/111 Mbpp/140 Mbpp/232 Mbpp/579 Mbpp/769",
    "(x if type(x) is bool else x is not None) == (y is not None)": "Mbpp/737 Mbpp/787 Mbpp/794",
    # The digits may be paired from the right, and the height may be the pyramid's own.
    "x == y or x == sum(abs(int(p) - int(q)) for p, q in zip(*(str(n).zfill(len(str(max(a)))) "
    "for n in a)))": "Mbpp/558",
    "x == y or x == round(a[0] ** 2 + 2 * a[0] * ((a[0] / 2) ** 2 + a[1] ** 2) ** 0.5)": "Mbpp/581",
    "abs(sum([c * float(x) ** n for n, c in enumerate(a[0])])) <= 1e-4": "HumanEval/32",
}
# Four of the published scripts check nothing, or fail every program.
_MENDED = {
    "        exact_match = exp == (out is not None)\n\n": (
        "        exact_match = exp == (out is not None)\n    assert exact_match\n"
    ),
    "assert _poly(*candidate(*inp), inp) <=": "assert abs(_poly(*inp, candidate(*inp))) <=",
}


def has_inputs(record: Record) -> bool:
    return record.find("base_input", "plus_input") is not None


def read_inputs(record: Record, task: ProgramTask) -> ProgramTask:
    """A test of the base inputs, and one of the others. They expect the reference's answers."""
    if not (task.code and task.entry_point.isidentifier()):
        raise ValueError("inputs alone need an `entry_point`, and a `canonical_solution` to run.")
    tests = []
    for name in "base_input", "plus_input":
        inputs = unpacked(record.get(name)) or []
        if not (isinstance(inputs, list) and all(isinstance(call, list) for call in inputs)):
            raise ValueError(f"`{name}` is not a list of lists of arguments; make it one.")
        tests += [_test(task.entry_point, json.dumps(inputs, default=str))] if inputs else []
    if not tests:
        raise ValueError("there are no inputs, so any program would pass; add some.")
    restore = _looked_up(_RESTORED, task.id.removeprefix("Mbpp/") * task.id.startswith("Mbpp/"))
    rule = _looked_up(_RULES, task.id)
    arguments = f"{task.code!r}, {task.entry_point!r}, {float(record.get('atol') or 0)}"
    arguments += f", lambda a: {restore or 'a'}, {rule and f'lambda x, y, a: {rule}'}"
    harness = f"{carried(reference, 'Reference')}_reference = _Reference({arguments})\n"
    task = dataclasses.replace(task, tests=tuple(tests), harness=harness, examples=())
    if parts := _MBPP_PROMPT.fullmatch(task.text):
        task = dataclasses.replace(task, text=parts[1], examples=(parts[2],))
    return dataclasses.replace(task, is_generated=True)


def is_script(test: object) -> bool:
    """Whether `test` is one of EvalPlus's, which holds the base tests too."""
    return isinstance(test, str) and bool(
        re.search(r"(?m)^def (?:assertion\(out, exp, atol\)|_poly\(xs: list, x: float\)):", test)
    )


def mended(script: str) -> str:
    for fault, right in _MENDED.items():
        script = script.replace(fault, right)
    return script


def _test(function: str, inputs: str) -> str:
    return (
        f"import kcode_tests\n_inputs = {inputs!r}\n"
        f"_answers = kcode_tests.map({function}, _reference.arguments(_inputs))\n"
        "for expected in _reference.expected(_inputs):\n    assert next(_answers) == expected\n"
    )


def _looked_up(table: dict[str, str], key: str) -> str | None:
    return next((found for found, keys in table.items() if key in keys.split()), None)
