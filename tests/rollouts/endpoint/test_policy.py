"""What an endpoint is sent, what is made of its answers, and what is kept."""

import base64
import logging
import threading
import traceback
from pathlib import Path

import pytest

from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Prompt, Task
from kcode.errors import InputError, KcodeError
from kcode.rollouts.endpoint import server as client
from kcode.rollouts.endpoint.policy import connected
from kcode.rollouts.endpoint.settings import EndpointSettings

KEY = "sk-Zq81/xWv7Lm+Pd02TtYyUu55"
CHAT = Prompt("Write.", chat=True)


def write(url, *prompts, model="coder", seed=0, **flags):
    prompts, flags = prompts or [CHAT], {"base_url": url, "concurrency": 1} | flags
    settings = EndpointSettings.from_flat(flags), model, DecodingSettings.from_flat(flags)
    with connected(*settings, seed, "out") as policy:
        tasks = [Task(str(number), "") for number in range(len(prompts))]
        return [turn for turns in policy.write(tasks, prompts) for turn in turns]


def numbered(count):
    return [Prompt(f"task {number}", chat=True) for number in range(count)]


def stored():
    return "".join(path.read_text() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_a_message_and_a_plain_prompt_each_go_their_own_way(server, ending):
    write(server.url + ending, CHAT, Prompt("def f(", stops=("\n#",)), max_new_tokens=9)
    shared = {"model": "coder", "max_tokens": 9, "temperature": 0}
    assert [(one.path, one.body) for one in server.requests] == [
        ("/v1/chat/completions", shared | {"messages": [{"role": "user", "content": "Write."}]}),
        ("/v1/completions", shared | {"prompt": "def f(", "stop": ["\n#"]}),
    ]
    assert "Authorization" not in server.requests[0].headers


def test_an_output_is_cut_at_stops_that_the_server_was_not_sent_or_ignored(server):
    server.answer = {"text": "x): 1 F then A", "finish_reason": "length"}
    started = Prompt("#", start="def A(", stops=tuple("ABCDEF"))
    turns = write(server.url, started, Prompt("a", stop_rule=lambda text: 2), Prompt("b"))
    assert [(turn.text, turn.ended_by) for turn in turns] == [
        ("def A(x): 1 ", "stop_string"),
        ("x)", "stop_string"),
        ("x): 1 F then A", "length"),
    ]
    assert (server.requests[0].text, server.requests[0].body["stop"]) == ("#def A(", list("ABCD"))
    assert write(server.url, started, stop=["1"])[0].text == "def A(x): "


def test_the_beginning_of_a_reply_is_asked_for_and_not_added(server):
    (turn,) = write(server.url, Prompt("Write.", chat=True, opening="```python\ndef f(a):"))
    assert server.requests[0].text.endswith("```python\ndef f(a):")
    assert turn.prompt.opening + turn.text == "ok"


@pytest.mark.parametrize(
    ("content", "reason", "text", "warning"),
    [
        ("x = 1", None, "x = 1", ""),
        ([{"type": "thinking"}, {"type": "text", "text": "x = 1"}], "stop", "x = 1", ""),
        (None, "length", "", "--max-new-tokens"),
        (None, "content_filter", "", "content filter"),
    ],
)
def test_reasoning_is_no_part_of_an_output(server, caplog, content, reason, text, warning):
    message = {"content": content, "reasoning_content": "x = 2"}
    server.answer = {"message": message, "finish_reason": reason}
    (turn,) = write(server.url)
    assert (turn.text, turn.ended) == (text, reason != "length")
    assert warning in caplog.text if warning else not caplog.text


def test_samples_are_asked_for_at_once_and_come_back_in_order(server):
    together = threading.Barrier(3, timeout=60)
    server.answer = lambda request: together.wait() * "" + f"{request.text} {request.body['seed']}"
    turns = write(server.url, *numbered(2), num_samples=3, temperature=0.8, concurrency=3)
    assert [turn.text[:6] for turn in turns] == ["task 0"] * 3 + ["task 1"] * 3
    assert len({turn.text[6:] for turn in turns}) == len(server.requests) == 6


@pytest.mark.parametrize(
    "setback",
    [
        (429, {"error": {"message": "Slow down."}}),
        (503, "Loading", {"Retry-After": "soon"}),
        (500, ""),
        None,
        (200, '{"choices": [', {"Content-Length": 99}),
        (200, '{"choices": ['),
        (200, {"error": {"message": "The provider failed."}}),
        {"message": {"content": "def f("}, "finish_reason": "abort"},
        {"message": {"content": None}, "finish_reason": None},
    ],
    ids=str,
)
def test_a_setback_is_tried_again_and_never_becomes_an_output(server, setback):
    server.answer = setback
    with pytest.raises(KcodeError) as failure:
        write(server.url)
    assert (failure.value.exit_status, len(server.requests), stored()) == (1, client.TRIES, "")
    server.script, server.answer = [setback] * 2, "ok"
    assert write(server.url)[0].text == "ok"


def test_a_silent_server_is_asked_again(server):
    server.script = [server.hang]
    assert write(server.url, request_timeout=0.5)[0].text == "ok"


def test_it_waits_as_long_as_it_is_told_within_reason(server):
    class Clock(threading.Event):
        def wait(self, seconds):
            waits.append(seconds)

    waits, server.script = [], [(429, "", {"Retry-After": 17})] * 10
    asked = client.Server(EndpointSettings(server.url))
    with asked.opened():
        assert (asked.complete({"prompt": "a"}, Clock()).text, waits) == ("ok", [17] * 10)
        server.answer = 429, "Come back tomorrow.", {"Retry-After": 9000}
        with pytest.raises(KcodeError, match=r"tomorrow.*9000 seconds"):
            asked.complete({"prompt": "a"}, Clock())


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": {"message": "Over the context."}}), "Task 0: .* 400: Over the context"),
        ((401, {"error": "Who?"}), r"401: .*Who\?.* OPENAI_API_KEY"),
        ((404, "Not Found"), "404: Not Found.* /v1"),
        ((200, "<html>Welcome</html>"), "not answer in JSON"),
    ],
)
def test_a_refusal_ends_it_at_once_with_the_cause(server, answer, cause):
    server.answer = answer
    with pytest.raises(InputError, match=cause):
        write(server.url, *numbered(5))
    assert len(server.requests) == 1


def test_a_server_that_is_not_running_is_not_waited_for(server, caplog):
    server.shutdown()
    server.server_close()
    with pytest.raises(KcodeError, match=r"Cannot reach .* refused"):
        write(server.url)
    assert "again" not in caplog.text


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("seed", 'Unknown name "seed"'),
        ("stop", "stop: at most 1 item"),
    ],
)
def test_a_field_that_a_server_refuses_is_not_sent_again(server, field, message):
    server.answer = lambda request: (400, message) if field in request.body else "a;b"
    turns = write(server.url, Prompt("a", stops=(";", "#")), num_samples=2, temperature=1)
    assert ([turn.text for turn in turns], len(server.requests)) == (["a", "a"], 3)
    assert 256 in server.requests[-1].body.values()


def test_the_model_may_be_left_out_only_if_there_is_one(server):
    write(server.url, model=None)
    write(server.url, model="unlisted")
    assert [one.body["model"] for one in server.requests] == ["coder", "unlisted"]
    server.models.append("other")
    with pytest.raises(InputError, match=r"2 models \(coder, other\); give --model"):
        write(server.url, model=None)


def test_it_goes_on_after_a_failure_and_a_torn_line_and_asks_for_nothing_twice(server):
    server.script, server.answer = ["a", "b", (401, "")], lambda request: request.text
    with pytest.raises(InputError, match="2 of 4 replies are kept"):
        write(server.url, *numbered(4))
    (file,) = Path("out/replies").iterdir()
    file.write_bytes(file.read_bytes() + b'\n{"request": "12')
    for _ in range(2):
        assert [one.text for one in write(server.url, *numbered(4))] == [
            "a",
            "b",
            "task 2",
            "task 3",
        ]
    assert [one.text[-1] for one in server.requests] == list("01223")


def test_a_reply_is_reused_only_for_the_same_request(start):
    server, other = start(), start()
    usual = {"temperature": 0.5, "concurrency": 2}
    changes = [{}, {"model": "b"}, {"seed": 1}, {"temperature": 0.6}, {"top_p": 0.9}]
    changes += [{"max_new_tokens": 5}, {"num_samples": 2}]
    for count, change in enumerate(changes, 1):
        write(server.url, **usual | change)
        assert len(server.requests) == count, change
    for url, prompt in [(f"{server.url}?deployment=b", CHAT), (server.url, Prompt("Write."))]:
        write(url, prompt, **usual)
    write(other.url, **usual)
    write(server.url, temperature=0.5, request_timeout=99)
    assert (len(server.requests), len(other.requests)) == (len(changes) + 2, 1)


def test_the_key_goes_to_the_given_server_alone(start, monkeypatch, tmp_path):
    server, elsewhere = start(), start()
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    monkeypatch.setenv("http_proxy", elsewhere.url.removesuffix("/v1"))
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    server.answer = 307, "", {"Location": f"{elsewhere.url}/chat/completions"}
    with pytest.raises(InputError, match=f"redirects to {elsewhere.url}"):
        write(server.url)
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert (elsewhere.requests, elsewhere.listings) == ([], 0)


@pytest.mark.parametrize("place", ["environment", "user", "query"])
def test_no_part_of_a_key_is_stored_or_shown(server, monkeypatch, caplog, place):
    caplog.set_level(logging.DEBUG)
    quoted = KEY.replace("/", "%2F").replace("+", "%2B")
    basic = base64.b64encode(f"me:{KEY}".encode()).decode()
    url = server.url + f"?key={quoted}" * (place == "query")
    url = url.replace("//", f"//me:{quoted}@") if place == "user" else url
    monkeypatch.setenv("OPENAI_API_KEY", KEY * (place == "environment"))

    def echo(status):
        forms = f"{KEY} {quoted} {KEY[:14]}... {KEY[:7]}****{KEY[-4:]}"
        return lambda request: (status, {"detail": f"{request.path} {request.headers} {forms}"})

    shown = [str(EndpointSettings(url).flat())]
    for server.answer in echo(401), echo(500), None, (302, "", {"Location": f"/{KEY}"}):
        with pytest.raises(KcodeError) as failure:
            write(url)
        shown += traceback.format_exception(failure.value)
    server.answer = f"key = '{KEY}'"
    assert write(url)[0].text == "key = 'REDACTED'"
    sent = f"{server.requests[0].path} {server.requests[0].headers['Authorization']}"
    assert {"environment": f"Bearer {KEY}", "user": f"Basic {basic}", "query": quoted}[
        place
    ] in sent
    everything = "".join([*shown, caplog.text, stored()])
    assert [part for part in ("Zq81", "xWv7", "Uu55", basic[8:20]) if part in everything] == []


def test_a_placeholder_key_does_not_change_a_program(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "EMPTY")
    server.answer = "EMPTY = []"
    assert write(server.url)[0].text == "EMPTY = []"


@pytest.mark.parametrize(
    "url", ["", "localhost:8000/v1?k=Zq81", "http://me:Zq81/x@127.0.0.1", "http://me:1#Zq81@[::1"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="--base-url is not") as failure:
        EndpointSettings(url)
    assert "Zq81" not in "".join(traceback.format_exception(failure.value))
