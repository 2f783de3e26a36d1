import pytest

from kcode.execution.program import Case

LONG = "9" * 6000


@pytest.mark.parametrize(
    ("output", "expected", "agrees"),
    [
        ("0.6666666666666666", "0.666666666667", True),
        ("0.667", "0.666666666667", False),
        ("YES 2 1e-7", "YES 2.000 0.0000001", True),
        ("-0.0", "0.0", True),
        ("1000000.5", "1000000.0", True),
        ("1000002.0", "1000000.0", False),
        ("nan", "0.5", False),
        ("1_0.5", "10.5", False),
        ("0.5 0.5", "0.5", False),
        ("NO 0.50", "YES 0.5", False),
        ("1000000000000000001", "1000000000000000000", False),
        ("2.0", "2", False),
        ("10", "1e1", False),
        ("1.0000000000000001e-07", "1e-07", True),
        ("10000000000000000.0", "1e+16", True),
        ("0.001", "1e-07", False),
        pytest.param(LONG, LONG, True, id="long"),
        pytest.param(LONG[:-1] + "8", LONG, False, id="long, wrong"),
        pytest.param("1" + LONG, LONG + ".0", False, id="too long for a float"),
    ],
)
def test_decimals_have_a_tolerance_and_integers_none(output, expected, agrees):
    assert (Case("", expected).mismatch(output) is None) == agrees
