"""Each case is a module with a `reward`, run twice from files in different folders."""

import importlib.util
import itertools
import linecache
import platform
import sys

import pytest

from kcode.training.fingerprints import code
from kcode.training.fingerprints.functions import differences, fingerprint

HEAD = "import collections, dataclasses, functools, math, pathlib, re, time, types\nimport numpy\n"
# In each, `@@` stands for one value and then another, which changes the reward.
CHANGES = {
    "sign": ("def reward(o, e): return [@@len(x) for x in o]", "", "-"),
    "operator": ("reward = lambda o, e: [len(x) @@ 3 for x in o]", "<", "<="),
    "second lambda": ("_, reward = lambda o, e: 1, lambda o, e: o[@@]", "0", "1"),
    "inner lambda": ("reward = (lambda k: lambda o, e: k * @@o)(1)", "", "-"),
    "constant": ("K = @@\ndef reward(o, e): return K", "1.0", "-1.0"),
    "helper": ("def f(x): return @@\ndef g(x): return f(x)\nreward = lambda o, e: g(o)", "x", "-x"),
    "closure": ("def make(k): return lambda o, e: k\nreward = make(@@)", "1", "2"),
    "default": ("def reward(o, e, *, k=@@): return k", "1", "2"),
    "partial": ("def f(k, o, e): return k\nreward = functools.partial(f, @@)", "1", "2"),
    "new keyword": ("def f(o, e, k=1): return k\nreward = functools.partial(f, @@)", "", "k=2"),
    "any keyword": ("def f(o, e, **k): return k\nreward = functools.partial(f, @@)", "", "k=2"),
    "object": (
        "@dataclasses.dataclass(slots=True)\nclass R:\n k: int\n def part(self): return self.k\n"
        " def __call__(self, o, e): return self.part()\nreward = R(@@)",
        *("1", "2"),
    ),
    "method": (
        "class R:\n def __init__(self): self.k = @@\n def f(self, o, e): return self.k\n"
        "reward = R().f",
        *("1", "2"),
    ),
    "base class": (
        "class A:\n def __call__(self, o, e): return @@\nclass B(A):\n"
        " def __call__(self, o, e): return super().__call__(o, e)\nreward = B()",
        *("1", "2"),
    ),
    "property": (
        "class R:\n @property\n def k(self): return @@\n def __call__(s, o, e): return s.k\n"
        "reward = R()",
        *("1", "2"),
    ),
    "cached": ("@functools.cache\ndef f(x): return @@\nreward = lambda o, e: f(o)", "1", "2"),
    "table": ("W = {'a': {'b': @@}}\ndef reward(o, e): return W['a']['b']", "1", "2"),
    "whole table": ("W = {'a': 1, 'b': @@}\nreward = lambda o, e: [W['a'], *W.values()]", "1", "2"),
    "long list": ("W = [*range(99), @@]\ndef reward(o, e): return sum(W)", "1", "2"),
    "set": ("W = {'for', '@@'}\ndef reward(o, e): return o in W", "if", "while"),
    "dated judge": ("J = 'judge-2024-@@'\ndef reward(o, e): return J", "05-13", "08-06"),
    "huge": ("K = @@ ** 400\ndef reward(o, e): return K", "10", "11"),
    "pattern": ("P = re.compile('@@')\ndef reward(o, e): return P.match(o)", "a", "b"),
    "array": ("W = numpy.array([1, @@])\ndef reward(o, e): return W", ".1", ".2"),
    "namespace": ("A = types.SimpleNamespace(k=@@)\ndef reward(o, e): return A.k", "1", "2"),
    "library function": ("f = math.@@\ndef reward(o, e): return f(o)", "sin", "cos"),
    "functions": ("F = [len, lambda x: @@]\nreward = lambda o, e: [f(o) for f in F]", "1", "2"),
}
# And in these it does not.
SAME = {
    "layout": ("def reward(@@ return o", "o,e):", "\n o: list, e\n) -> list:\n 'Doc.'\n # Why.\n"),
    "neighbour": ("_, reward = lambda o, e: @@, lambda o, e: o", "1", "2"),
    "unused": ("K, L = 1, @@\ndef reward(o, e): return K", "1", "2"),
    "other setting": ("C = {'k': 1, 'steps': @@}\ndef reward(o, e): return C['k']", "1", "2"),
    "other attribute": (
        "A = types.SimpleNamespace(k=1, n=@@)\nreward = lambda o, e: A.k",
        "1",
        "2",
    ),
    "counter": ("n = @@\ndef reward(o, e):\n global n\n n += 1", "0", "7"),
    "calls": ("seen = @@\ndef reward(o, e): seen.extend(o)", "[]", "['a']"),
    "cache": ("C = @@\ndef reward(o, e, c=C): c[o][0] = 1", "{}", "{'a': [1]}"),
    "own count": ("class R:\n n = @@\n def __call__(s, o, e): s.n += 1\nreward = R()", "0", "7"),
    "place": ("P, Q = pathlib.Path(__file__), __file__\nreward = lambda o, e: (P, Q)@@", "", ""),
    "whole clock": ("T = int(time.time()) + @@\ndef reward(o, e): return T", "0", "9"),
    "fine clock": ("T = time.time_ns() + @@\ndef reward(o, e): return T", "0", "9"),
    "dated log": ("L = 'logs/2026-01-02_@@.txt'\ndef reward(o, e): return L", "10-15", "11-40"),
    "random name": ("import uuid\nL = uuid.uuid4().hex\nreward = lambda o, e: L@@", "", ""),
    "renewed key": ("API_KEY = '@@'\ndef reward(o, e): return API_KEY", "old", "new"),
    "clock": ("T = time.time() + @@\ndef reward(o, e): return T", "0", "9"),
    "order": ("W = @@\ndef reward(o, e): return W", "{0: 1, 8: 2}, {0, 8}", "{8: 2, 0: 1}, {8, 0}"),
    "unreadable": (
        "class A:\n shape = ()\n def tolist(s): 1 / 0\na = A()\nreward = lambda o, e: a@@",
        *("", ""),
    ),
    "cycle": ("L = [@@]\nL += [L]\ndef reward(o, e): return reward(L, e)", "1", "1"),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    numbers = itertools.count()

    def load(text, name="mine"):
        (folder := tmp_path / str(next(numbers))).mkdir()
        (path := folder / f"{name}.py").write_text(HEAD + text)
        spec = importlib.util.spec_from_file_location(name, path)
        monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def without_source(text):
    exec(HEAD + text, names := {"__name__": "__main__"})
    return names["reward"]


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_seen_and_nothing_else(case, load):
    text, *values = CHANGES[case]
    texts = [text.replace("@@", value) for value in values]
    first, other, again = (fingerprint(load(t).reward) for t in (*texts, "# Moved.\n" + texts[0]))
    assert again == first
    assert [*differences(first, other)]
    first, other = (fingerprint(without_source(t)) for t in texts)
    assert [*differences(first, other)]
    assert not [*differences(first, again)]


@pytest.mark.parametrize("case", SAME)
def test_what_leaves_a_reward_the_same_is_no_change(case, load):
    text, *values = SAME[case]
    first, second = (fingerprint(load(text.replace("@@", value)).reward) for value in values)
    assert not [*differences(first, second)]


@pytest.mark.parametrize(
    "text",
    [
        "import helpers\ndef reward(o, e): return helpers.f(o)",
        "def reward(o, e):\n from helpers import f\n return f(o)",
    ],
)
def test_helpers_in_another_module_count(text, load):
    found = []
    for value in 1, 2:
        load(f"K = {value}\ndef f(x): return K", "helpers")
        found.append(fingerprint(load(text).reward))
    assert "helpers.f.K` was 1 and is now 2" in str([*differences(*found)])


def test_the_code_that_runs_counts_and_not_a_file_that_was_edited_since(load):
    module = load("def reward(o, e): return o")
    first, edited = fingerprint(module.reward), "def reward(o, e): return -o"
    with open(module.__file__, "w") as file:
        file.write(HEAD + edited)
    linecache.clearcache()
    stale = fingerprint(module.reward)
    assert not [*differences(first, stale)]
    assert [*differences(stale, fingerprint(load(edited).reward))] == ["its code is different"]


def test_another_python_finds_the_same_tree(load, monkeypatch):
    """The digest was taken on Python 3.11, and CI's other Pythons must agree."""
    text = "def reward(o, e, k=2):\n return [-len(f'{x!r:>{k}} a'[1:]) for x in o if x]"
    first, blind = fingerprint(load(text).reward), fingerprint(without_source(text))
    assert first[""].split()[1] == "ae14aa15f431"
    monkeypatch.setattr(platform, "python_version", lambda: "4.0.0")
    code._read.cache_clear()
    flipped = text.replace("-len", "len")
    assert not [*differences(first, fingerprint(load(text).reward))]
    assert [*differences(first, fingerprint(load(flipped).reward))]
    assert not [*differences(blind, fingerprint(without_source(text)))]
    code._read.cache_clear()


def test_a_notebooks_cells_may_be_run_again_and_regrouped():
    from IPython.core.compilerop import CachingCompiler

    def run(*cells):
        """As IPython does, a statement at a time."""
        compiler, names = CachingCompiler(), {"__name__": "__main__"}
        for number, cell in enumerate(cells):
            name, tree = compiler.cache(cell, number), compiler.ast_parse(cell)
            for statement in tree.body:
                exec(compiler(type(tree)([statement], []), name, "exec"), names)
        return fingerprint(names["reward"])

    cell = "def reward(o, e):\n    return math.log(o)\n"
    first = run("import math\n" + cell)
    assert first[""].split()[1] != "-"
    assert not [*differences(first, run("import math", "# Again.\n" + cell))]
    assert [*differences(first, run("import math\n" + cell.replace("math", "-math")))]


def test_text_is_never_stored(load):
    module = load("KEY = 'hunter2'\ndef reward(o, e): return KEY, 'swordfish'")
    found = str(fingerprint(module.reward))
    assert "KEY" in found
    assert "hunter2" not in found
    assert "swordfish" not in found
