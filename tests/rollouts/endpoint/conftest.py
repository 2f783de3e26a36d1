import contextlib

import pytest
import tenacity

from kcode.rollouts.endpoint import server as client
from tests.rollouts.endpoint.stand_in import StandIn


@pytest.fixture
def start(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(client, "BACKOFF", tenacity.wait_none())
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(StandIn())


@pytest.fixture
def server(start):
    return start()
