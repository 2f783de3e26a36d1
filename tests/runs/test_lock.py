import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from etils import epath

from kcode.errors import InputError, KcodeError
from kcode.runs import lock
from kcode.runs.lock import Lock
from tests.training.kill_points import start


def hold(folder):
    Lock(epath.Path(folder)).acquire()
    print("held", flush=True)
    sys.stdin.read()


@pytest.fixture
def holder(tmp_path):
    with start("runs.test_lock.hold", tmp_path) as process:
        assert process.stdout.readline() == "held\n"
        yield process
        process.kill()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lock, "_GRACE_SECONDS", 0.1)


@contextmanager
def held(folder):
    claim = Lock(epath.Path(folder))
    try:
        claim.acquire()
        yield claim
    finally:
        claim.release()


def on_each_wait(monkeypatch, action):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (action(), sleep(seconds)))


def test_a_second_run_is_refused_and_told_who_has_the_folder(tmp_path, holder, impatient):
    before = os.listdir(tmp_path)
    message = f"in use by process {holder.pid} on this machine. Stop that run, or pass another"
    with pytest.raises(InputError, match=message), held(tmp_path):
        pass
    assert os.listdir(tmp_path) == before


@pytest.mark.parametrize("state", ["collected", "zombie", "still dying"])
def test_a_killed_run_leaves_no_lock(tmp_path, holder, monkeypatch, state):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3600)  # Waiting for it would never end.
    if state == "still dying":
        on_each_wait(monkeypatch, holder.kill)
    else:
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | (os.WNOWAIT if state == "zombie" else 0))
    with held(tmp_path):
        (claim,) = os.listdir(tmp_path)
    assert lock.CLAIM.fullmatch(claim)["pid"] == str(os.getpid())
    assert os.listdir(tmp_path) == []


def test_a_reused_process_id_holds_nothing(tmp_path):
    with held(tmp_path):
        own = lock.CLAIM.fullmatch(os.listdir(tmp_path)[0])
    stale = tmp_path / f".lock-{own['machine']}-{own['pid']}-{int(own['started']) + 60}-00"
    stale.touch()
    with held(tmp_path):
        assert not stale.exists()


def test_of_runs_that_arrive_together_one_gets_the_folder(tmp_path, monkeypatch, impatient):
    claims, barrier = [Lock(epath.Path(tmp_path)) for _ in range(3)], threading.Barrier(3)
    collided, beat = set(), Lock._beat

    def beat_together(self):
        if self in collided:
            return beat(self)
        collided.add(self)
        barrier.wait(60)
        beat(self)
        return barrier.wait(60)

    monkeypatch.setattr(Lock, "_beat", beat_together)
    with ThreadPoolExecutor(3) as threads:
        attempts = [threads.submit(claim.acquire) for claim in claims]
    for claim in claims:
        claim.release()
    outcomes = sorted(type(attempt.exception()).__name__ for attempt in attempts)
    assert outcomes == ["InputError", "InputError", "NoneType"]


def test_a_live_run_on_another_machine_keeps_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    with held(tmp_path) as first:
        monkeypatch.setattr(lock, "_machine", lambda: "0")
        claim = next(tmp_path.iterdir())

        def until_it_beats():
            seen = claim.read_bytes()
            for _ in range(6000):
                if claim.read_bytes() != seen:
                    break
                threading.Event().wait(0.01)

        on_each_wait(monkeypatch, until_it_beats)
        with pytest.raises(InputError, match=f"in use by process {os.getpid()} "), held(tmp_path):
            pass
        first.check()


def test_a_silent_run_on_another_machine_loses_the_folder_and_learns_it(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Lock, "_keep_beating", lambda self: None)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "kcode")
    with held(tmp_path) as suspended:
        monkeypatch.setattr(lock, "_machine", lambda: "0")
        with held(tmp_path) as successor:
            successor.check()
            with pytest.raises(KcodeError, match="lost its lock"):
                suspended.check()
    assert "Waiting up to 0.1 seconds" in caplog.text
