import contextlib
import socket
import threading
from types import SimpleNamespace

import openai
import pytest

from kcode.data.infilling import with_sentinels
from kcode.data.tokenizer import Tokenizer
from kcode.models.hugging_face import build
from kcode.models.language_model import LanguageModel
from kcode.serving.server import answering
from kcode.serving.service import Service
from tests import toys
from tests.data.test_chat import TEMPLATE

KEY = "a-key-for-tests"


@pytest.fixture(scope="session")
def served_model():
    pipeline, config = Tokenizer.train(["def add(a, b):\n    return a + b"], toys.VOCAB).contents
    tokenizer = with_sentinels(Tokenizer(pipeline, config | {"chat_template": TEMPLATE}), True)
    sizes = {"vocab_size": tokenizer.vocab_size, "max_position_embeddings": 128}
    return LanguageModel(build(toys.SMALL["small"] | sizes, "small", 0), tokenizer, (2,))


@pytest.fixture(scope="session")
def service(served_model):
    return Service(served_model, "toy", rows=4, context=128, max_queue=28)


@contextlib.contextmanager
def listening(service, key):
    with socket.create_server(("127.0.0.1", 0)) as listener, answering(service, listener, key):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def decoding(service):
    thread = threading.Thread(target=service.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        service.stop()
        thread.join()


@pytest.fixture
def server(service):
    with (
        listening(service, KEY) as url,
        decoding(service),
        openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, timeout=60) as client,
    ):
        yield SimpleNamespace(url=url, client=client)
