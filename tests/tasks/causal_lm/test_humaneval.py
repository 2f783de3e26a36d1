"""HumanEval's data and scores, and what each protocol asks of a model."""

import dataclasses
import gzip
import json

import pytest

from kcode.config.command import Call
from kcode.decoding.engine import Engine, Output
from kcode.environments.programs.humaneval import HumanEval
from kcode.errors import InputError
from kcode.tasks.causal_lm import builder, humaneval
from kcode.tasks.causal_lm.commands import VERBS
from tests import toys
from tests.data.test_chat import chat_model
from tests.tasks.mbpp.test_builder import server  # noqa: F401  (a fixture)
from tests.tasks.mbpp.test_commands import write_rows

PROMPT = '\nimport math\n\n\ndef f(x):\n    """Root."""\n'
CHECK = "def check(f):\n    assert f(4) == 2"
TASK = {"task_id": "HumanEval/0", "prompt": PROMPT, "entry_point": "f", "test": CHECK}


@pytest.fixture(scope="module")
def published(real_data):
    path = real_data / "humaneval/HumanEval.jsonl.gz"
    return path, [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


@pytest.mark.slow
def test_all_solutions_pass_in_either_form_and_no_empty_body_does(published, kcode, tmp_path):
    path, rows = published
    samples = [
        {"task_id": row["task_id"], **sample}
        for row in rows
        for sample in (
            {"solution": row["prompt"] + row["canonical_solution"]},
            {"completion": row["canonical_solution"]},
            {"completion": "    pass"},
        )
    ]
    flags = "score", "--data", path.parent, "--samples", write_rows(tmp_path / "s.jsonl", samples)
    result, _ = kcode(*flags, "--timeout=60")
    assert (result["data"], result["tasks"], result["outcomes"]["passed"]) == (
        "HumanEval",
        164,
        328,
    )
    assert (result["pass@1"], result["pass@3"]) == (pytest.approx(2 / 3), 1)
    assert "Partial" not in HumanEval(None).table({"": result}, "", "")
    part, _ = kcode(*flags, "--limit=2")
    assert "Partial: 2 of 164 tasks" in HumanEval(None).table({"": part}, "", "")


def test_the_builder_gives_the_published_tasks(published, server, monkeypatch, tmp_path):  # noqa: F811
    server.files["/HumanEval.jsonl.gz"] = published[0].read_bytes()
    url = f"http://127.0.0.1:{server.server_port}/HumanEval.jsonl.gz"
    monkeypatch.setattr(builder, "DOWNLOAD", dataclasses.replace(builder.DOWNLOAD, url=url))
    named, local = (humaneval.load_benchmark(d, tmp_path) for d in ("HumanEval", str(published[0])))
    assert (list(named.tasks.items()), named.name) == (list(local.tasks.items()), "HumanEval")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"task_id": "HumanEval/164", "completion": ""}, "is not in HumanEval"),
        ({"task_id": 3, "code": ""}, "no field `completion`; it has task_id, code"),
    ],
)
def test_bad_samples_are_named(row, message, published, kcode, tmp_path):
    samples = write_rows(tmp_path / "s.jsonl", [row])
    assert message in kcode("score", "--data", published[0], "--samples", samples, status=2)[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [("My tasks,\ntask_id,entry_point\n", "remove any rows above"), ("task_id\n", "not humaneval")],
)
def test_a_table_without_tasks_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        humaneval.load_benchmark(str(tmp_path / "a.csv"), None)


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """What a model is asked, and the program that comes of its answering `text`."""

    def ask(model, protocol, text):
        requests = []
        answer = [[Output([], text, "stop_id")]]
        monkeypatch.setattr(Engine, "generate", lambda _, new, __: requests.extend(new) or answer)
        given = {"model": str(tmp_path / "base"), "data": write_rows(tmp_path / "t.jsonl", [TASK])}
        given |= {"output_dir": str(tmp_path / "out"), "workers": 1}
        given |= {"protocol": protocol} if protocol else {}
        (row,) = VERBS["evaluate"].run(Call(given)).rows
        assert row["text"] == text
        return requests[0], model.tokenizer.decode(requests[0].prompt), row["solution"]

    return ask


def test_a_base_model_under_each_protocol(asked, tmp_path):
    (model := toys.toy_model("llama")).save(tmp_path / "base")
    request, prompt, code = asked(model, "bigcode", "\n\treturn 1")
    assert (prompt, code) == (PROMPT.strip(), f"{PROMPT.strip()}\n\treturn 1")
    assert len(request.prompt) + request.most_tokens == 512
    request, prompt, code = asked(model, "evalplus", "\treturn 1")
    assert (prompt, code) == (PROMPT.lstrip(), f"{PROMPT.lstrip()}    return 1")
    assert "\nimport " in request.stop_strings


def test_an_instruction_model_may_reply_with_a_function_or_a_body(asked, tmp_path):
    model, body = chat_model(tmp_path / "base"), "    return math.sqrt(x)\n"
    _, prompt, code = asked(model, None, f"Sure.\n```python\ndef f(x):\n{body}```\nDone.")
    assert (PROMPT.strip() in prompt, code) == (True, f"\nimport math\n\n\ndef f(x):\n{body}")
    assert asked(model, None, f"```\n{body}```")[2] == PROMPT + body
    request, prompt, code = asked(model, "evalplus", "def f(x): 1\n```")
    assert prompt.endswith("passes corresponding tests:\n```python\n")
    assert (code, "\ndef " in request.stop_strings) == ("def f(x): 1\n", False)
