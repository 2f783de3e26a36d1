import json

import pytest
from scipy import stats

from kcode.errors import InputError
from kcode.execution.program import Outcome, Verdict
from kcode.judging.protocols import caveats
from kcode.judging.scoring import summarize

PASS, WRONG, SYNTAX = (
    Outcome(verdict, "", 0.0)
    for verdict in (Verdict.PASSED, Verdict.WRONG_ANSWER, Verdict.SYNTAX_ERROR)
)


def ks_of(summary):
    return [int(key[5:]) for key in summary if key.startswith("pass@") and key[5:].isdigit()]


def test_a_case_worked_by_hand():
    summary = summarize({"a": [PASS, WRONG], "b": [PASS, SYNTAX, WRONG, WRONG]})
    assert (summary["tasks"], summary["samples"]) == (2, 6)
    assert summary["pass@1"] == (1 / 2 + 1 / 4) / 2  # Not the 2 in 6 of pooled samples.
    assert summary["pass@2"] == pytest.approx((1 + 3 / 6) / 2)
    assert summary["parse_rate"] == 5 / 6
    assert summary["outcomes"] == {
        "passed": 2,
        "wrong_answer": 3,
        "error": 0,
        "syntax_error": 1,
        "timeout": 0,
        "out_of_memory": 0,
    }
    assert json.loads(json.dumps(summary)) == summary


def test_the_interval_counts_tasks_not_samples():
    summary = summarize({str(i): [PASS if i < 3 else WRONG] * 4 for i in range(20)})
    expected = stats.binomtest(3, 20).proportion_ci(method="wilson")
    assert summary["pass@1_interval"] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("n", "asked", "ks"),
    [(1, None, [1]), (7, None, [1, 5, 7]), (100, None, [1, 5, 10, 100]), (7, [3, 2], [1, 2, 3])],
)
def test_which_ks_are_reported(n, asked, ks):
    assert ks_of(summarize({"a": [PASS] * n, "b": [WRONG] * 200}, asked)) == ks


def test_tasks_whose_tests_share_the_programs_process_are_counted_and_named():
    shared = Outcome(Verdict.PASSED, is_shared=True)
    summary = summarize({"a": [shared, shared], "b": [PASS, WRONG], "c": [SYNTAX, shared]})
    assert summary["shared_tasks"] == 2
    assert caveats(summary)[0].startswith("Shared: the tests of 2 tasks ran in the program's")
    assert not caveats(summarize({"b": [PASS]}))


def test_an_empty_sample_is_not_counted_as_parsed():
    assert summarize({"a": [WRONG, WRONG]}, codes={"a": [" \n", "x = 1"]})["parse_rate"] == 0.5


@pytest.mark.parametrize(
    ("outcomes", "ks", "message"),
    [
        ({}, None, "no samples"),
        ({"a": [PASS], "b": []}, None, "task b has 0"),
        ({"a": [PASS] * 5, "b": [PASS] * 4}, [5], "pass@5 needs 5 samples.*task b has 4"),
        ({"a": [PASS]}, [0], "pass@0 is undefined"),
    ],
)
def test_an_undefined_score_is_refused(outcomes, ks, message):
    with pytest.raises(InputError, match=message):
        summarize(outcomes, ks)
