"""The server, through OpenAI's own client and plain HTTP, against `generate`."""

import concurrent.futures
import gc
import json
import re
import signal
import socket
import time
from pathlib import Path

import openai
import pytest
import requests

from kcode.cli import main
from kcode.decoding.scheduler import Generation
from kcode.decoding.text_model import TextModel
from tests import processes, toys
from tests.serving.conftest import KEY, decoding, listening

# OpenAI has retired its own models for completions, which are what editors ask for.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HEADERS = {"Authorization": f"Bearer {KEY}"}
PROMPTS = [f"def add{n}(a, b):\n" + "    x = '</s>'\n" * (n % 4) + "    " for n in range(16)]
NEW = 30
GREEDY = {"model": "toy", "temperature": 0, "max_tokens": NEW}


@pytest.fixture(scope="module")
def generate(served_model):
    model = TextModel(served_model)
    return lambda prompts, **flags: model.generate(prompts, max_new_tokens=NEW, **flags)


def post(url, path, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return requests.post(url + path, data, headers=HEADERS | headers, timeout=60)


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_sixteen_clients_get_what_generate_writes_while_others_hang_up(server, service, generate):
    create, suffix = server.client.completions.create, "\n\nprint(add(1, 2))\n" * 9
    wanted = generate(PROMPTS[:8]) + generate(PROMPTS[8:], suffix=suffix)

    def ask(number):
        asked = GREEDY | {"prompt": PROMPTS[number], "suffix": suffix if number >= 8 else None}
        with create(**asked | {"max_tokens": 100}, stream=True) as abandoned:
            next(abandoned)
        if number % 2:
            return "".join(chunk.choices[0].text for chunk in create(**asked, stream=True))
        return create(**asked).choices[0].text

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(16))) == wanted
    assert len(set(wanted)) > 8
    soon(lambda: service.scheduler.is_idle)
    gc.collect()
    # The last one of each thread may still be in a variable.
    assert sum(type(one) is Generation for one in gc.get_objects()) <= 4


def test_samples_with_a_seed_are_those_of_generate_and_without_one_differ(server, generate):
    asked = {"model": "toy", "prompt": PROMPTS[:1] * 2, "n": 3, "max_tokens": NEW, "top_p": 0.9}
    reply = server.client.completions.create(**asked, seed=7)
    wanted = generate(PROMPTS[:1] * 2, temperature=1.0, top_p=0.9, num_samples=3, seed=7)
    assert [(one.index, one.text) for one in reply.choices] == list(enumerate(wanted))
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    unseeded = [server.client.completions.create(**asked).choices for _ in range(2)]
    assert unseeded[0] != unseeded[1]


def test_no_part_of_a_stop_string_or_of_a_character_is_streamed(server, served_model):
    bias = {str(i): 100 for i in served_model.tokenizer.encode("xé")}
    asked = {"model": "toy", "prompt": "a", "max_tokens": 100, "logit_bias": bias, "seed": 0}
    asked |= {"temperature": 2, "frequency_penalty": 2}
    (whole,) = server.client.completions.create(**asked).choices
    assert "é" in whole.text[:60]
    stop = whole.text[60:66]
    options = {"stop": [stop], "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = server.client.completions.create(**asked, **options)
    assert "".join(one.choices[0].text for one in chunks) == whole.text[: whole.text.index(stop)]
    assert len(chunks) > 3
    assert (whole.finish_reason, chunks[-1].choices[0].finish_reason) == ("length", "stop")
    assert (last.choices, last.usage.prompt_tokens) == ([], 1)


def test_chat(server, served_model, generate):
    create, message = server.client.chat.completions.create, {"role": "user", "content": "Add </s>"}
    (wanted,) = generate(message["content"], chat=True)
    assert create(**GREEDY, messages=[message]).choices[0].message.content == wanted
    with server.client.chat.completions.stream(**GREEDY, messages=[message]) as stream:
        (choice,) = stream.until_done().current_completion_snapshot.choices
    assert (choice.message.role, choice.message.content) == ("assistant", wanted)
    parts = {"role": "user", "content": [{"type": "text", "text": "Again"}]}
    reply = create(**GREEDY, messages=[message, {"role": "assistant", "content": "b"}, parts])
    encode = served_model.tokenizer.encode
    ids = [1, *encode('\n"user" Add </s>'), 2, *encode("\n>b"), 2, *encode('\n"user" Again'), 2]
    same = server.client.completions.create(**GREEDY, prompt=ids + encode("\n>"))
    assert reply.choices[0].message.content == same.choices[0].text


def test_infill_as_llama_vim_asks_for_it(server, generate):
    body = {"input_prefix": "def f(a):\n", "prompt": "    ret", "input_suffix": "\nf(1)\n"}
    body |= {"top_k": 40, "samplers": ["top_k", "infill"], "stop": [], "t_max_prompt_ms": 500}
    body |= {"grammar": "", "logit_bias": []}
    assert post(server.url, "/infill", body | {"n_predict": 0}).json()["content"] == ""
    reply = post(server.url, "/infill", body | {"n_predict": NEW})
    (wanted,) = generate("def f(a):\n    ret", suffix="\nf(1)\n")
    assert '"content":"' in reply.text
    assert reply.json()["content"] == wanted
    assert reply.json()["tokens_cached"] == reply.json()["tokens_evaluated"] - 1
    events = post(server.url, "/infill", body | {"n_predict": NEW, "stream": True}).text
    events = [json.loads(one.removeprefix("data: ")) for one in events.split("\n\n")[:-1]]
    assert "".join(one["content"] for one in events) == wanted
    assert [one["stop"] for one in events] == [False] * (len(events) - 1) + [True]
    extra = {"input_extra": [{"filename": "a", "text": "b = 1\n"}], "n_predict": 1}
    assert (
        post(server.url, "/infill", body | extra).json()["tokens_evaluated"]
        > 6 + reply.json()["tokens_evaluated"]
    )


def test_infill_stops_where_the_indentation_does_or_once_its_time_is_up(server, served_model):
    bias = dict.fromkeys(map(served_model.tokenizer.token_id, "ĊĠx"), 100)
    body = {"input_prefix": "", "input_suffix": "", "logit_bias": bias, "n_predict": 60}
    body |= {"frequency_penalty": 2, "temperature": 2, "seed": 1}
    whole, indented, timed = (
        post(server.url, "/infill", body | more).json()["content"]
        for more in ({}, {"n_indent": 1}, {"t_max_predict_ms": 1e-9})
    )
    assert indented == whole[: whole.index("\nx")]
    assert timed == whole[: whole.index("\n")]


ASKED, CHAT = {"prompt": "a"}, "/v1/chat/completions"
BAD = [
    (b"{", None),
    (b"[1]", None),
    (b'{"prompt": "\xff"}', None),
    (b'{"prompt": "\\ud800"}', None),
    (b"[" * 10**5, None),
    (b'{"prompt": "a", "temperature": NaN}', "temperature"),
    ({}, "prompt"),
    *[({"prompt": one}, "prompt") for one in ([], [[]], [10**30], [-1], [True], 3, "a " * 200)],
    *[(ASKED | {"n": one}, "n") for one in (0, 129, "many")],
    ({"prompt": ["a", "b"], "n": 65}, "n"),
    (ASKED | {"max_tokens": -2}, "max_tokens"),
    (ASKED | {"stop": [1]}, "stop"),
    (ASKED | {"logprobs": 0}, "logprobs"),
    (ASKED | {"best_of": 2}, "best_of"),
    (ASKED | {"logit_bias": {"999": 1}}, "logit_bias"),
    ({"prompt": [5], "suffix": "a"}, "prompt"),
]


def test_a_bad_request_gets_openais_error_and_the_server_goes_on(server):
    for body, param in BAD:
        reply = post(server.url, "/v1/completions", body)
        error = reply.json()["error"]
        assert (reply.status_code, error["param"]) == (400, param), body
        assert error["type"] == "invalid_request_error"
    for status, path, body in [
        (413, "/v1/completions", {"prompt": "a" * 2**20}),
        (404, "/v1/embeddings", {}),
        (405, "/v1/models", {}),
        (400, "/infill", {"input_prefix": "a"}),
        (400, CHAT, {"messages": []}),
        (400, CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
        (400, CHAT, {"messages": [{"role": "user", "content": "a"}], "tools": [{}]}),
    ]:
        reply = post(server.url, path, body)
        assert (reply.status_code, list(reply.json())) == (status, ["error"]), path
    with pytest.raises(openai.BadRequestError) as refusal:
        server.client.completions.create(model="toy", prompt=[5] * 128)
    assert refusal.value.code == "context_length_exceeded"
    reply = server.client.completions.create(**GREEDY, prompt=[5] * 127, stop=None, echo=True)
    assert (reply.usage.completion_tokens, reply.choices[0].text[:127]) == (1, "#" * 127)
    assert [one.id for one in server.client.models.list()] == ["toy"]


def test_what_the_model_could_not_be_fed_is_refused(server, served_model, monkeypatch):
    monkeypatch.setattr(served_model.chat, "conversation", lambda messages: [])
    assert (
        post(server.url, CHAT, {"messages": [{"role": "system", "content": "a"}]}).status_code
        == 400
    )
    monkeypatch.setattr(served_model.tokenizer, "vocab_size", 1000)  # As Gemma 3's has one more.
    for body in {"prompt": [999]}, ASKED | {"logit_bias": {"999": 1}}:
        assert post(server.url, "/v1/completions", body).status_code == 400


def test_a_key_is_demanded_and_web_pages_are_refused(server, service):
    def status(url, **headers):
        return requests.get(f"{url}/v1/models", headers=headers, timeout=60).status_code

    for wrong in "", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", "Bearer é":
        assert status(server.url, Authorization=wrong) == 401
    assert requests.get(f"{server.url}/health", timeout=60).ok
    assert status(server.url, **HEADERS, Host="models.example") == 200  # Behind a proxy.
    assert status(server.url, **HEADERS, Origin="https://pages.example") == 403
    with listening(service, key="") as url:
        assert status(url) == status(url, Origin=url) == status(url, Host="localhost:1") == 200
        for origin in "null", "http://localhost:3000", "https://pages.example":
            assert status(url, Origin=origin) == 403
        for host in "pages.example:8012", "localhost.pages.example", "[":
            assert status(url, Host=host, Origin=f"http://{host}") == 403


def test_a_full_queue_answers_429_until_clients_hang_up(service, monkeypatch):
    body, fed = json.dumps(ASKED | {"stream": False}), []
    raw = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with listening(service, key="") as url:
        address = "127.0.0.1", int(url.rpartition(":")[2])
        clients = [socket.create_connection(address) for _ in range(4 + 28)]
        for client in clients:
            client.sendall((raw + body).encode())
        soon(lambda: service._arrivals.qsize() == len(clients))
        reply = post(url, "/v1/completions", ASKED)
        assert (reply.status_code, reply.json()["error"]["type"]) == (429, "rate_limit_error")
        for client in clients:
            client.close()
        soon(lambda: service._taken == 0)
        run = service.scheduler.passes.run
        monkeypatch.setattr(service.scheduler.passes, "run", lambda *a: fed.append(a) or run(*a))
        with decoding(service):
            assert post(url, "/v1/completions", ASKED | {"max_tokens": 1}).ok
    assert [len(spans) for spans, *_ in fed] == [1]


def test_the_command_serves_until_it_is_stopped(served_model, tmp_path):
    served_model.save(tmp_path / "mine")
    flags = f"--model={tmp_path}/mine", "--port=0", "--decode-batch-size=4", "--json"
    with processes.command("serve", *flags, env={"KCODE_API_KEY": KEY}) as process:
        log = Path(process._streams[1].name)
        soon(lambda: "Serving" in log.read_text() or process.poll() is not None)
        url = re.search(r"Serving mine at (http://127.0.0.1:\d+)/v1", log.read_text())[1]
        assert post(url, "/v1/completions", ASKED, Authorization="").status_code == 401
        assert post(url, "/v1/completions", ASKED | {"temperature": 0}).json()["choices"][0]["text"]
        process.send_signal(signal.SIGTERM)
        output, errors = process.communicate()
    assert (process.returncode, json.loads(output)["requests"]) == (130, 1)
    assert KEY not in errors + output
    assert "Traceback" not in errors


def test_what_cannot_be_served_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("KCODE_API_KEY", raising=False)
    toys.toy_model("small-flan").save(tmp_path / "t5")
    toys.toy_model("gpt2").save(tmp_path / "gpt2")
    gpt2 = f"--model={tmp_path}/gpt2"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, message in [
            ([], "Give --model"),
            ([gpt2, "--host=0.0.0.0"], "Set KCODE_API_KEY"),
            ([gpt2, f"--port={taken.getsockname()[1]}"], "another --port"),
            ([gpt2, "--port=0", "--context=129"], "over the model's 128 positions"),
            ([f"--model={tmp_path}/t5", "--port=0"], "only causal models"),
        ]:
            assert main(["serve", *flags]) == 2
            assert message in capsys.readouterr().err
