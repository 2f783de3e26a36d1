"""Expected values that come from running a reference, and EvalPlus's rules for comparing them."""

from __future__ import annotations

import copy
import json
import reprlib
import sys
from collections.abc import Callable, Iterator

TYPE_CHECKING = False  # Importing `typing` would cost every run some milliseconds.
if TYPE_CHECKING:
    from typing import Any

    Rule = Callable[[Any, Any, Any], bool]  # Of an answer, the reference's, and the arguments.


class Reference:
    """The function `name` of `source`.

    Args:
        atol: the tolerance. If it is 0, an answer of floats has 1e-6.
        restore: gives a call's arguments the types that JSON lost.
        rule: decides in place of the usual comparison.
    """

    def __init__(
        self, source: str, name: str, atol: float, restore: Callable[[Any], Any], rule: Rule | None
    ) -> None:
        names: dict[str, Any] = {}
        exec(source, names)
        self.function, self._restore, self.atol, self.rule = names[name], restore, atol, rule

    def arguments(self, inputs: str) -> list[Any]:
        """Those of each call, from JSON."""
        return [tuple(self._restore(call)) for call in json.loads(inputs)]

    def expected(self, inputs: str) -> Iterator[Expected]:
        return (Expected(self, arguments) for arguments in self.arguments(inputs))


class Expected:
    """Equal to the answers that are right for some arguments.

    The reference runs only for an answer that the sandbox does not know to be its own.
    """

    __array_ufunc__ = None

    def __init__(self, reference: Reference, arguments: Any) -> None:
        self._reference, self._arguments = reference, arguments
        self._values: list[Any] = []

    def __eq__(self, answer: Any) -> bool:
        value = answer if sys.modules["kcode_tests"].is_references(answer) else self._value()
        if rule := self._reference.rule:
            return bool(rule(answer, value, self._arguments))
        if value == answer:
            return True
        is_sequence = isinstance(value, (list, tuple))
        are_floats = all(isinstance(item, float) for item in (value if is_sequence else [value]))
        if not (atol := self._reference.atol or 1e-6 * are_floats):
            return False
        return type(answer) is type(value) and _is_close(answer, value, atol)

    def __repr__(self) -> str:
        return f"{reprlib.repr(self._value())} (for {reprlib.repr(self._arguments)})"

    def _value(self) -> Any:
        self._values = self._values or [self._reference.function(*copy.deepcopy(self._arguments))]
        return self._values[0]


def _is_close(answer: Any, value: Any, atol: float) -> bool:
    """As EvalPlus asks of NumPy, whose import would take longer than most tasks.

    >>> _is_close([1e9 + 99, 0.0], [1e9, 1e-6], 1e-6), _is_close([1.0], [1.0, 1.0], 1e-6)
    (True, False)
    """
    if isinstance(value, (list, tuple)):
        is_alike = isinstance(answer, (list, tuple)) and len(answer := [*answer]) == len(value)
        return is_alike and all(map(_is_close, answer, value, [atol] * len(value)))
    if not all(isinstance(each, (int, float, complex)) for each in (answer, value)):
        return False
    return bool(answer == value or abs(answer - value) <= atol + 1e-7 * abs(value) < float("inf"))
