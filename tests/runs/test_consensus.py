import os
import socket
from contextlib import contextmanager

import pytest

from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.consensus import Consensus
from tests.runs.checkpoints.scenarios import save, whole_steps
from tests.training.kill_points import result, start


@contextmanager
def pair(function, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [
        start(f"runs.checkpoints.scenarios.{function}", *arguments, port, i, env={"no_proxy": "*"})
        for i in (0, 1)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("pair")
    with Checkpoints(path, keep_last=1) as checkpoints:
        save(checkpoints, 1)
    return path


@pytest.fixture(scope="module")
def seen(folder):
    with pair("one_of_two", folder) as processes:
        first, second = map(result, processes)
    return lambda key: [first.get(key), second.get(key)]


def test_one_process_needs_no_coordinator():
    assert Consensus().each(lambda: 3) == [3]
    assert Consensus().first(lambda: None) is None
    with pytest.raises(ZeroDivisionError):
        Consensus().first(lambda: 1 / 0)


def test_both_processes_get_the_results(seen):
    assert seen("each") == [[0, 10], [0, 10]]
    assert seen("first") == ["from 0", "from 0"]


def test_each_process_works_on_its_own_whole_groups(seen):
    assert seen("shared") == [["a0", "b0", "c1", "d1", "e1", "f1"]] * 2
    assert seen("too_few") == [[7], [7]]


def test_one_failure_is_raised_in_both_with_its_exit_status(seen):
    first, second = seen("bad_input")
    assert first.startswith("InputError: Process 1 failed: --rate=inf")
    assert second.startswith("InputError: --rate=inf")


def test_a_result_that_cannot_be_sent_does_not_leave_the_other_waiting(seen):
    assert seen("not_json")[1].startswith("KcodeError: Process 0 failed")


def test_checkpoints_pass_from_one_process_to_two_and_back(seen, folder):
    assert seen("resumed") == [{"step": 1, "rows": [32]}] * 2
    assert whole_steps(folder) == [1, 2]


def test_a_save_that_fails_in_one_process_fails_in_both(seen):
    assert all("model/kernel is no longer finite" in text for text in seen("non_finite"))
    assert all("Cannot save step 3" in text and "File too large" in text for text in seen("full"))


def test_damage_to_one_share_sends_both_back(seen, folder):
    assert seen("after_damage") == [{"step": 2, "rows": [32]}] * 2
    assert sorted(os.listdir(folder)) == ["1", "2", "damaged-3"]


@pytest.mark.slow
def test_a_process_does_not_wait_for_ever_for_a_dead_one():
    with pair("outlive_the_other") as (survivor, _):
        _, errors = survivor.communicate(timeout=120)
    assert survivor.returncode != 0
    assert "heartbeat" in errors
