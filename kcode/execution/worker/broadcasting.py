"""NumPy and `pytest.approx` find an empty array close to every number. Here it is close to none."""

from __future__ import annotations

import functools
import sys
from importlib import import_module
from typing import Any

_COMPARISONS = {
    "numpy": ("allclose", "isclose"),
    "numpy.testing": (
        *("assert_allclose", "assert_almost_equal", "assert_equal"),
        *("assert_array_almost_equal", "assert_array_equal"),
    ),
}


def refuse_empty(source: str) -> None:
    """Changes, for this process, the comparisons that the tests' `source` names."""
    if "approx" in source and (pytest := sys.modules.get("pytest")):
        scalar: Any = type(pytest.approx(0))
        equals = scalar.__eq__
        scalar.__eq__ = lambda self, other: getattr(other, "size", 1) != 0 and equals(self, other)
    if "numpy" not in source and "np." not in source:
        return
    for module, names in _COMPARISONS.items():
        for name in [name for name in names if name in source]:
            try:
                owner = import_module(module)
            except ImportError:  # The tests meet the same error.
                return
            setattr(owner, name, _strict(getattr(owner, name)))


def unless_emptied(result: Any, left: Any, right: Any) -> Any:
    """The result of `==` or `-`. If only one side is empty, an array that is false or NaN."""
    numpy = sys.modules.get("numpy")
    is_empty = numpy and isinstance(result, numpy.ndarray) and result.size == 0
    if numpy and is_empty and _is_empty(left) != _is_empty(right):
        return numpy.array([False if result.dtype == bool else numpy.nan])
    return result


def _strict(compare: Any) -> Any:
    @functools.wraps(compare)
    def strict(*arguments: Any, **keywords: Any) -> Any:
        if len({_is_empty(side) for side in arguments[:2]}) < 2:
            return compare(*arguments, **keywords)
        if compare.__name__.startswith("assert"):
            raise AssertionError("only one side is empty")
        return sys.modules["numpy"].False_

    return strict


def _is_empty(value: Any) -> bool:
    try:
        return bool(sys.modules["numpy"].size(value) == 0)
    except ValueError:  # Its rows differ in length.
        return False
