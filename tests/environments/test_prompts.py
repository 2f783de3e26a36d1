import pytest

from kcode.environments.programs import prompts, signatures
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.program import Case
from kcode.judging.extraction import Completion

CODE = "def helper(x): pass\ndef add(a, b=1):\n    return a + b\ndef unused(): pass"
DOCSTRING = prompts.NAMED["docstring"]


def task(tests=(), cases=(), code=CODE):
    return ProgramTask("1", " Add {test} up.\r\n", code, "", tests, cases, "here")


def test_the_docstring_form_is_incoders():
    fields = prompts.fields_of(task(("assert add(1,2)==3", "assert add(0)==1")))
    assert (
        prompts.render(DOCSTRING.template, fields)
        == '"""\nAdd {test} up.\nassert add(1,2)==3\n"""\n'
    )
    assert fields["tests"] == "assert add(1,2)==3\nassert add(0)==1"
    assert fields["signature"] == "def add(a, b=1):"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            task(("def test():\n    assert add(1) == 2\nassert add(2)", "test()")),
            "assert add(1) == 2",
        ),
        (task(("numpy.testing.assert_equal(add(1), 2)",)), "def add(a, b=1):"),
        (task(cases=(Case("1 2\n", "3\n"),)), "Input:\n1 2\nOutput:\n3"),
    ],
    ids=["script", "no assert", "pairs"],
)
def test_every_kind_of_test_gives_an_example(given, shown):
    assert prompts.fields_of(given)["test"] == shown


def test_shortening_cuts_the_example_first_and_keeps_the_template():
    fields = {"text": "abcdef", "test": "123456", "tests": "", "signature": ""}

    def within(limit):
        return prompts.shortened("<{text}|{test}>", fields, lambda text: len(text) <= limit)

    assert [within(11), within(7)] == ["<abcdef|12>", "<abcd|>"]
    with pytest.raises(InputError, match="template alone"):
        within(2)


def test_stop_strings_give_way_to_what_solutions_need():
    assert "\nprint" in prompts.stop_strings(DOCSTRING, task(("assert add(1)",)))
    assert "\nprint" not in prompts.stop_strings(DOCSTRING, task(cases=(Case("", "1"),)))
    solutions = ["import re\nclass A: pass"] * 3 + ["x = 1\nif x: pass"] + ["pass"] * 20
    kept = prompts.fitted_format(DOCSTRING, solutions).stop_strings
    assert set(DOCSTRING.stop_strings) - set(kept) == {"\nclass"}


def test_a_template_needs_the_text():
    assert prompts.choose_format("# {text}", None, False).stop_strings == DOCSTRING.stop_strings
    with pytest.raises(InputError, match="'incoder' is none of docstring, signature, prefix"):
        prompts.choose_format("incoder", None, False)


def test_a_prompt_that_ends_in_the_signature_is_continued_by_one_function():
    template = prompts.NAMED["signature"].template
    given = task(("assert set(add(1)) == {2}",), code=f"import re\n{CODE}\nprint(add(1))")
    fields = prompts.fields_of(given)
    assert prompts.render(template, fields).endswith('== {2}\n"""\ndef add(a, b=1):')
    assert prompts.opening(prompts.NAMED["signature"], fields) == "def add(a, b=1):"
    assert prompts.opening(DOCSTRING, fields) == ""
    trained = prompts.training_prompt(prompts.NAMED["signature"], given)
    assert trained == prompts.render(DOCSTRING.template, fields)


@pytest.mark.parametrize(
    ("given", "signature"),
    [
        (task(("def check(x): assert x\ncheck(len(add(1)))",), code=None), "def add("),
        (task(("assert add(helper(1))",)), ""),
        (task(("assert Node(1)",), code="class Node: pass"), ""),
        (task(cases=(Case("", "1"),)), ""),
    ],
    ids=["no reference", "two functions", "a class", "a script"],
)
def test_only_a_task_of_one_function_is_opened(given, signature):
    template = prompts.NAMED["signature"].template
    assert signatures.signature(given) == signature
    assert prompts.render(template, prompts.fields_of(given)).endswith(f'\n"""\n{signature}')


def test_a_task_whose_text_begins_the_program_is_taught_the_sample_and_not_its_reference():
    text = 'def half(x):\n    """Halve it."""\n'
    task = ProgramTask("1", text, f"{text}    return x / 2\n", opening=text, entry_point="half")
    environment = Functions(None, form=prompts.NAMED["signature"])
    for sample in f"{text}    return 0.5 * x\n", "def half(x): return (0.5*x)  # Whole.":
        kept = environment.tidied(task, Completion(sample))
        prompt, target = environment.demonstration(task, kept)
        assert (prompt.text, target) == (text.strip(), "\n    return 0.5 * x\n")
