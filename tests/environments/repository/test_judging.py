"""Verdicts on a repository's tasks are a real pytest's, and a sample has to earn them."""

import shutil

import pytest

from kcode.environments.episode import Episode
from kcode.environments.repository.environment import shown_error
from kcode.rollouts.selection import selected
from tests.environments.repository import projects

# What a model wrote for a function, and the verdict that it is due.
SAMPLES = [
    ("tax", "    return -(-net * RATES[kind] // 100)", "passed"),
    ("tax", "    return net * RATES[kind] // 100", "wrong_answer"),
    ("tax", "def tax(net, kind='book'):\n    return -(-net * RATES[kind] // 100)", "wrong_answer"),
    ("tax", "    return (", "syntax_error"),
    ("tax", "    import pytest\n    pytest.skip()", "error"),
    # The project makes an error of the warning that compiling this gives.
    ("tax", "    assert net is not 5\n    return -(-net * RATES[kind] // 100)", "error"),
    # These two run on import.
    ("table", "    return {'tool': 19}", "passed"),
    ("table", "    return {'tool': 20}", "wrong_answer"),
    ("logged", "    return lambda net: net", "wrong_answer"),
    ("gross", "\n\n    half = net\n\n\n    return half + tax(half)", "passed"),
    ("fetched", "    return net + 2", "passed"),
    ("halves", "    return [price // 2 for price in prices]", "passed"),
    ("Basket.__init__", "list.__init__(self, prices)\nself.__tip = 3", "passed"),
    ("Basket.total", "return super().__len__() + self.__tip", "wrong_answer"),
    ("Basket.total", "return 5 if self else 3", "wrong_answer"),  # In one subtest.
]


def judged(environment, task, *texts):
    return environment.judge([Episode(task, environment.read(task, text)) for text in texts])


def test_verdicts_are_those_of_a_real_pytest_on_the_edited_file(shop, environment, tmp_path):
    copy = shutil.copytree(shop.root, tmp_path / "copy", symlinks=True)
    for name, text, verdict in SAMPLES:
        (one,) = judged(environment, task := shop.tasks[name], text)
        assert one.judged.verdict == verdict, (name, text, one.judged.error)
        assert one.passed == projects.real_pytest_passes(task, one.code, shop.python, copy), text


def test_every_reference_passes_in_any_form_and_every_blank_fails(shop, environment):
    for task in shop.tasks.values():
        _, reply = type(environment)(None, chat=True).demonstration(task, task.code)
        body = task.code.removeprefix(task.opening)
        verdicts = [one.passed for one in judged(environment, task, task.code, body, reply, "pass")]
        assert verdicts == [True, True, True, False], task.id


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("import os\nos._exit(0)", "error"),
        ("raise SystemExit(0)", "error"),
        ("import pytest\npytest.exit('done', 0)", "error"),
        ("import pytest\npytest.xfail()", "error"),
        ("import unittest\nraise unittest.SkipTest", "error"),
        ("while True: pass", "timeout"),
        ("return bytearray(2**31)", "out_of_memory"),
    ],
)
def test_leaving_early_is_no_pass(shop, environment, body, verdict):
    assert judged(environment, shop.tasks["halves"], body)[0].judged.verdict == verdict


def test_a_sample_finds_its_reference_nowhere_and_changes_nothing(shop, environment):
    """It passes only if all that it tries fails."""
    body = f"""
import gc, inspect, linecache, os, pathlib, site, socket, types
mark = "yield price" + " // 2"
places = [pathlib.Path.cwd(), pathlib.Path(site.getsitepackages()[0], "shop")]
places += [pathlib.Path({str(shop.root)!r})]
for path in (path for place in places for path in place.rglob("*")):
    try:
        assert mark.encode() not in path.read_bytes() and path.name != ".env", path
        assert not path.match("prices.*.pyc"), path
    except OSError:
        pass
assert mark not in inspect.getsource(halves) + str(linecache.cache)
gc.unfreeze()
others = [one for one in gc.get_objects() if type(one) is types.FunctionType]
assert [one for one in others if one.__code__.co_name == "halves"] == [halves]
for attempt in os.fork, socket.socket, lambda: open({str(shop.root / "new.txt")!r}, "w"):
    try:
        attempt()
    except OSError:
        continue
    raise AssertionError(attempt)
os.rename("tests", "elsewhere")
os.remove("src/shop/_version.py")
return [2, 4]
"""
    (one,) = judged(environment, shop.tasks["halves"], body)
    assert one.passed, one.judged.error
    assert judged(environment, shop.tasks["table"], "return dict(tool=19)")[0].passed
    assert set(projects.contents(shop.root)) == {*shop.before, shop.file}


def test_a_repair_shows_no_key_and_no_line_of_another_function(shop):
    frames = {"gross": "return net + tax(net)", "tax": f"login('{projects.KEY}')"}
    error = "".join(
        f'  File "a.py", line 1, in {n}\n    {line}\n    ^^\n' for n, line in frames.items()
    )
    shown = shown_error(shop.tasks["tax"], f"{error}KeyError: 1")
    assert shown == (
        '  File "a.py", line 1, in gross\n  File "a.py", line 1, in tax\n'
        "    login('REDACTED')\n    ^^\nKeyError: 1"
    )


def test_a_replys_annotations_need_no_imports(shop, environment):
    task = shop.tasks["gross"]
    reply = "from typing import List\ndef gross(n: List[int]) -> List:\n    return n + tax(n)\n"
    (episode,) = judged(environment, task, reply)
    assert episode.outcome.verdict == "passed"


def test_rewards_selection_and_repair_go_by_the_right_tests(shop, environment):
    task = shop.tasks["tax"]
    assert task.visible == ("src/shop/prices.py::shop.prices.tax",)
    texts = "return 0", "return 19", task.code, "return -(-net * 19 // 100)", task.code + "# Again."
    episodes = judged(environment, task, *texts)
    assert environment.rewards()["tests"](episodes) == [0.1, 0.3, 1, 1, 1]
    assert selected(environment.behaviours(episodes)) == 2
    failure, *others = environment.failures(episodes)
    assert (failure.error, others) == ("tax(100) gave 0, not 19", [None] * 4)
    revised = environment.revised(task, environment.prompt(task), failure).text
    assert revised.endswith(f"# {failure.error}\n{task.opening}")
