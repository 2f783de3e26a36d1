"""Calls that wait together are made together."""

import concurrent.futures
import threading
import time

import pytest

from kcode.api.batches import Batched


def called_at_once(calls):
    """Each call's future, and the batches made. The others arrive while the first is computed."""
    batches, started = [], threading.Event()

    def inverses(numbers):
        started.set()
        while not batches and len(batched._waiting) < len(calls) - 1:
            time.sleep(0.001)
        batches.append(sorted(numbers))
        return [1 / number for number in numbers]

    batched = Batched(inverses)
    with concurrent.futures.ThreadPoolExecutor(len(calls)) as pool:
        first = pool.submit(batched, calls[0])
        started.wait()
        return [first, *(pool.submit(batched, call) for call in calls[1:])], batches


def test_each_caller_gets_its_own_results_from_one_batch():
    futures, batches = called_at_once([[1], [2, 4], [], [5]])
    assert [future.result() for future in futures] == [[1], [0.5, 0.25], [], [0.2]]
    assert batches == [[1], [2, 4, 5]]


def test_an_error_reaches_only_its_caller():
    (_, before, bad, after), _ = called_at_once([[1], [2], [0], [4]])
    assert (before.result(), after.result()) == ([0.5], [0.25])
    with pytest.raises(ZeroDivisionError):
        bad.result()
