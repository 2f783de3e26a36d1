"""Values as a table's cell spells them, and as a test's source does."""

import ast
import decimal
import json
import math
import re
from typing import Any

from kcode.judging.assertions import parse

_MOST_DIGITS = 4300  # Python converts no more between text and an integer.
_STRING = r"'(?:[^'\\\n]|\\.)*+'|" + r'"(?:[^"\\\n]|\\.)*+"'


def unpacked(value: Any) -> Any:
    """A table's cell holds a list or an object as text, as JSON, NumPy or Python spells it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for load in (json.loads, _long_json, _python_value):
            try:
                return load(value.strip())
            except (ValueError, TypeError, RecursionError):
                continue  # A script may open with a bracket too, and is checked as one.
    return value


def integer(digits: str) -> int | decimal.Decimal:
    """For `json`'s `parse_int`. A very long one is a `Decimal`, which takes linear time to make."""
    return int(digits) if len(digits) <= _MOST_DIGITS else decimal.Decimal(digits)


def source(value: Any) -> str:
    """As `repr`, which spells infinity as a name that no program has, and refuses long integers.

    >>> source({"inf": (math.inf,), 2: [None]})
    "{'inf': (float('inf'),), 2: [None]}"
    """
    if isinstance(value, float) and not math.isfinite(value):
        return "-" * (value < 0) + f"float('{abs(value)}')"
    if isinstance(value, decimal.Decimal):
        return f"{'float' if value.as_tuple().exponent else 'int'}('{value}')"
    if isinstance(value, int) and value.bit_length() > 3 * _MOST_DIGITS:
        return hex(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{source(k)}: {source(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(source, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(source, value))}{',' * (len(value) == 1)})"
    return repr(value)


def _long_json(text: str) -> Any:
    return json.loads(text, parse_int=integer)


def _python_value(text: str) -> Any:
    # NumPy writes a list of strings without commas, and Python would join those into one.
    if re.fullmatch(rf"\[\s*+(?:(?:{_STRING})\s*+)++\]", text):
        text = f"[{', '.join(re.findall(_STRING, text))}]"
    return ast.literal_eval(parse(text, "the list", mode="eval"))
