"""APPS (Hendrycks et al., arXiv 2105.09938) and TACO (Li et al., arXiv 2312.14852)."""

import reprlib

from kcode.data.records import Record
from kcode.judging.values import unpacked

# What their solutions, and LeetCode's, take for granted.
PRELUDE = """\
import collections, functools, heapq, itertools, math, sys, time, bisect, fractions, random, re
from bisect import bisect_left, bisect_right, insort
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import cache, lru_cache, reduce
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, inf, log, log2, sin, sqrt, tan
from typing import Any, Dict, Iterable, Iterator, List, Optional, Set, Tuple, Union
sys.setrecursionlimit(600_000)
"""


def fits(record: Record) -> bool:
    """Whether the tests are an `input_output` of these sets, or one that is spelled like theirs."""
    tests = record.get("input_output")
    return isinstance(tests, str | dict) and (hides_tests(record) or "fn_name" in tests)


def hides_tests(record: Record) -> bool:
    """Their questions have examples of their own, and no model is shown the tests."""
    return record.find("problem_id", "solutions", "starter_code") is not None


def first_solution(record: Record, name: str) -> str:
    """Of a list of them, which may be JSON in a string, or empty."""
    solutions = unpacked(record.get(name)) or [""]
    if isinstance(solutions, str):
        return solutions
    if not (isinstance(solutions, list) and isinstance(solutions[0], str)):
        raise ValueError(f"`{name}` is {reprlib.repr(solutions)}; make it a list of programs.")
    return solutions[0]
