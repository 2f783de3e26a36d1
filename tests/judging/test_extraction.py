import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.judging.extraction import extract_code, fenced
from kcode.judging.overlap import found_in


@pytest.mark.parametrize(
    ("reply", "code", "ended"),
    [
        ("x = 1", "x = 1", False),
        ("Here:\n```Python\nx = 1\n```\nIt sets", "x = 1\n", True),
        ("```python\nx = 1", "x = 1", False),
        ("It is: ```python\nx = 1\n```\nHope it helps.", "x = 1\n", True),
        ("```python\nx = 1```\nHope it helps.", "x = 1", True),
        ("```\r\nx = 1\r\n```\r\n", "x = 1\r\n", True),
        ("```py\nf(1)\n```\nwhere\n```py\ndef f(x): 1\n```", "def f(x): 1\n", True),
        ("```text\ndef no(): 1\n```\n```python\nx\n```", "x\n", True),
        ("1. Do:\n   ```python\n   if x:\n       y\n   ```", "if x:\n    y\n", True),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''\n", True),
    ],
)
def test_the_program_in_a_reply_that_was_cut_off(reply, code, ended):
    found = extract_code(reply, ended=False)
    assert (found, found.ended) == (code, ended)


@given(st.lists(st.sampled_from(["x", "```", "  y = '`'", "~~~", "````py"]), max_size=6))
def test_what_is_fenced_comes_back(lines):
    code = "\n".join(["a", *lines, ""])
    assert extract_code(fenced(code)) == code


ADD = "def add(a, b):\n    return a + b\n"
DRAFT = "def add(a, b):\n    return 0\n"
USES = "def add(a, b):\n    return both([a, b])\n"
BOTH = "def both(x):\n    return sum(x)\n"


def talk(*codes, label="python"):
    return "".join(f"Now this:\n```{label}\n{code}```\n" for code in codes) + "That's it."


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>\n{talk(DRAFT)}\n</think>\n{talk(ADD)}",
        f"<think>\n```python\n{DRAFT}Hm, it's 'wrong'</think>{ADD}",
        f"{talk(DRAFT)}</think>```python\n{ADD}```",
        f"{talk(ADD)}\n<think>\n```python\n{DRAFT}```",
        f"<think>\nEasy.\n```python\n{ADD}```\n",
        f"[THINK]{talk(DRAFT)}[/THINK]{ADD}",
        f"<reasoning>\n{DRAFT}</reasoning>\n<answer>{ADD}</answer>",
        f"<|channel|>analysis<|message|>{talk(DRAFT)}<|end|><|channel|>final<|message|>{ADD}",
        f"analysis{talk(DRAFT)}assistantfinal{ADD}",
        f"{ADD}</s>",
        f"\ufeff{ADD}",
        f"[PYTHON]\n{ADD}[/PYTHON]",
        talk(DRAFT, ADD),
        talk("def other(): 1\n", ADD, "def another(): 2\n"),
        talk(ADD, "print(add(1, 2))\n", "from solution import *\ndef test_add(): add(1, 2)\n"),
        talk(ADD, "def add(a, b):\n", "def add(a, b):\n    ...\n", "return a + b\n"),
        talk(f"{ADD}x = int(input())\ny = add(x, 1)\nassert y == 0\nprint(y)\n"),
        talk(f"{ADD}if __name__ == '__main__':\n    unittest.main()\n"),
        talk(f"{ADD}>>> add(1, 2)\n3\n"),
        talk(ADD, label="py3"),
        talk(ADD) + "\n" + talk(DRAFT, label="text"),
        f"Sure, here it is.\n{ADD}It adds them (as you asked).\n- a: a number",
        f"Sure, use this: {ADD}add(1, 2) gives 3.",
        f"Here:\n    {ADD.replace('    ', '        ')}Done!",
        f"{ADD}```\nUse it so:\n```python\nprint(add(1, 2))\n```",
        f"```python\n{ADD}Hope this helps!",
        f"```python\n{DRAFT}No, rather:\n```python\n{ADD}```",
        f"```python {ADD}```",
        f"```{ADD}```Explanation: it adds.",
        f"{talk(ADD)}\nOr:\n```python\ndef add(a, b):\n    return (a",
    ],
)
def test_the_answer_is_found(reply):
    assert extract_code(reply, names=["add"]) == ADD
    assert extract_code(reply.replace("\n", "\r\n"), names=["add"]) == ADD.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "text",
    [
        f"{ADD}print(add(1, 2))\n",
        f'''"""\n{talk(DRAFT)}</think>\n"""\n{ADD}''',
        f"{ADD}\ndef cut_off(",
        "I cannot help with that.",
        f"<think>\n{talk(ADD)}\nBut wait",
        f"<think>\n{talk(ADD)}\n</think>\nI give up.",
        "",
    ],
)
def test_a_program_is_left_alone_and_so_is_a_reply_without_an_answer(text):
    assert extract_code(text, names=["add"]) == text


TABLE = "table = {}\nfor n in range(9):\n    table[n] = n\n"
LOOKS_UP = "def add(a, b):\n    return table[math.floor(a)] + b\n"
QUOTES = 'def add(a, b):\n    """So:\n    ```python\n    f\n    ```\n    """\n    a("</think>")\n'


@pytest.mark.parametrize(
    ("codes", "program"),
    [
        ([BOTH + "print(both(None))\n", "crash()\n", USES], BOTH + USES),
        ([BOTH + DRAFT, USES], BOTH + USES),
        ([USES, BOTH], BOTH + USES),
        (["def both(x): 0\n", BOTH + USES], BOTH + USES),
        (["def both(x): 0\n" + USES, BOTH], BOTH + USES),
        (
            ["import os\nimport math\n", TABLE, LOOKS_UP, "table = 1\n"],
            f"import math\n{TABLE}{LOOKS_UP}",
        ),
        (["from math import *\n", "a = crash()\n", ADD], f"from math import *\n{ADD}"),
        ([f"{LOOKS_UP}{TABLE}add = cache(add)\n"], f"{LOOKS_UP}{TABLE}add = cache(add)\n"),
        ([f"{ADD}def main(): print(add(1, 2))\nmain()\n"], f"{ADD}def main(): print(add(1, 2))\n"),
        (["class Node: x = 1\n", ADD], f"class Node: x = 1\n{ADD}"),
        ([f"{BOTH}{USES}sum = add(1, 2)\n", "sum = 3\n"], BOTH + USES),
        ([f"{LOOKS_UP}{TABLE}range(1)\n"], f"{LOOKS_UP}{TABLE}range(1)\n"),
        ([ADD, DRAFT], DRAFT),
        ([QUOTES], QUOTES),
    ],
)
def test_an_answer_gets_what_it_needs_from_other_blocks_and_no_more(codes, program):
    assert extract_code(talk(*codes), names=["add", "Node", "range"]) == program


HEAD = "import math\n\n"
OPENING = f'{HEAD}def add(a, b):\n    """Adds."""\n'
BODY = "    c = a + b\n    return c\n"


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        (BODY, OPENING + BODY),
        ("  return (", OPENING + "  return ("),
        (ADD, HEAD + ADD),
        (OPENING + BODY, OPENING + BODY),
        (talk(ADD), HEAD + ADD),
        (talk(BODY, "print(add(1, 2))\n"), OPENING + BODY),
        (talk("c = a + b\nreturn c\n"), OPENING + BODY),
        (f"{BODY}```\nIt adds.", OPENING + BODY),
        (f"The body is:\n{BODY}It adds.", OPENING + BODY),
        (talk(BOTH, "    return both(a)\n"), f"{BOTH}{OPENING}    return both(a)\n"),
        (f"from __future__ import x\n{ADD}", f"from __future__ import x\n{HEAD}{ADD}"),
    ],
)
def test_a_body_continues_its_prompt_and_a_function_gets_its_imports(reply, program):
    assert extract_code(reply, names=["add"], opening=OPENING) == program


def test_a_script_is_the_last_code_that_reads_its_input():
    script, solve = "print(both(map(int, input().split())))\n", "def solve():\n    print(input())\n"
    reply = talk("print(input())\n", BOTH, script, "print(both([1]))\n") + "\n```\n3\n```"
    assert extract_code(reply, is_script=True) == BOTH + script
    assert extract_code(talk(solve, "solve()\n"), is_script=True) == f"{solve}solve()\n"


@pytest.mark.parametrize(
    ("language", "helper", "answer", "example", "program"),
    [
        (
            "cpp",
            "#include <vector>\ntemplate <class T>\nT both(T a, T b)\n{\n  return a + b; // }\n}\n",
            'int add(int a, int b) {\n  return both(a, b) + sizeof("}");\n}\n',
            "int main() {\n  cout << add(1, 2);\n}\n",
            None,
        ),
        (
            "javascript",
            "const both = (a, b) => a + b\n",
            "function add(a, b) {\n  return both(a, b) + `}`.split(/[{']/).length\n}\n",
            "const sum = add(1, 2);\nconsole.log(sum);\n",
            None,
        ),
        (
            "java",
            "import java.util.*;\nstatic int[] both(int a) { return null; }\n",
            "class Add {\n  static int add(int a) { return both(a)[0]; }\n}\n",
            "class Main {\n  public static void main(String[] a) { Add.add(1); }\n}\n",
            "import java.util.*;\nclass Add {\n  static int add(int a) { return both(a)[0]; }\n"
            "static int[] both(int a) { return null; }\n\n}\n",
        ),
    ],
)
def test_other_languages(language, helper, answer, example, program):
    def found(reply):
        return extract_code(reply, language=language, names=["add"])

    draft = answer.replace("both", "wrong")
    reply = talk(helper, draft, answer + example, example, label=language)
    assert found(f"{reply}\n{talk(DRAFT)}") == (program or helper + answer)
    assert found(f"Here's the code:\n{answer}It's short.").strip() == answer.strip()
    assert found(f"<think>{draft}</think>{answer}") == answer
    body = "return a;\n}\n"
    assert found(talk(body, "add(1, 2);\n", label=language)) == body
    for text in helper + answer + example, body:
        assert found(text) == text


@pytest.mark.parametrize("language", ["python", "java", "javascript", "cpp"])
@given(
    parts=st.lists(
        st.sampled_from(
            [
                *"\n\n\r ;{}()'`#",
                "```",
                "```\n",
                '"""',
                "<think>",
                "</think>",
                ADD,
                BODY,
                "int add()",
                "class A",
                "It is.",
            ]
        ),
        max_size=12,
    ),
    opening=st.sampled_from(["", OPENING]),
    is_script=st.booleans(),
)
def test_any_text_gives_some_program(language, parts, opening, is_script):
    text = "".join(parts)
    code = extract_code(
        text, language=language, names=["add"], opening=opening, is_script=is_script
    )
    assert code.ended


def test_a_long_passage_is_found_whatever_its_white_space():
    long = "Return the sum of the squares of the odd numbers in a list of integers."
    passages = {"text": [long, None], "inside": [long[5:]], "short": ["x + y"], "no": [long[::-1]]}
    texts = ["x + y", f"def f():\r\n\t'''{long.replace(' odd ', '  odd' + chr(10))}'''"]
    assert found_in(iter(texts), passages) == ["text", "inside"]
