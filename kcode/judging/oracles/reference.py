"""Expected values that come from running a reference, and EvalPlus's rules for comparing them."""

from __future__ import annotations

import json
import reprlib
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
        self._function, self._restore, self.atol, self.rule = names[name], restore, atol, rule

    def arguments(self, inputs: str) -> list[Any]:
        """Those of each call, from JSON."""
        return [tuple(self._restore(call)) for call in json.loads(inputs)]

    def expected(self, inputs: str) -> Iterator[Expected]:
        for kept, used in zip(self.arguments(inputs), self.arguments(inputs)):  # noqa: B905
            yield Expected(self, kept, self._function(*used))


class Expected:
    """Equal to the answers that are right for some arguments."""

    __array_ufunc__ = None

    def __init__(self, reference: Reference, arguments: Any, value: Any) -> None:
        self._reference, self._arguments, self._value = reference, arguments, value

    def __eq__(self, answer: Any) -> bool:
        value = self._value
        if rule := self._reference.rule:
            return bool(rule(answer, value, self._arguments))
        if value == answer:
            return True
        is_sequence = isinstance(value, (list, tuple))
        are_floats = all(isinstance(item, float) for item in (value if is_sequence else [value]))
        if not (atol := self._reference.atol or 1e-6 * are_floats):
            return False
        if type(answer) is not type(value) or (is_sequence and len(answer) != len(value)):
            return False
        import numpy

        return bool(numpy.allclose(answer, value, rtol=1e-7, atol=atol))

    def __repr__(self) -> str:
        return f"{reprlib.repr(self._value)} (for {reprlib.repr(self._arguments)})"
