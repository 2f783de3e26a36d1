"""`--rl=rft` and repair, where the source's own behaviour is the only test."""

# ruff: noqa: F811  (`kcode` is a fixture)

import json

import pytest

from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from kcode.training import rounds
from tests.data.test_chat import chat_model
from tests.environments.translation.jdk import needs_jdk
from tests.rollouts.endpoint.stand_in import StandIn
from tests.tasks.mbpp.test_commands import read_rows, write_rows
from tests.tasks.translate.test_commands import JAVA, kcode  # noqa: F401

# For each Java expression, a first translation and one that has seen how that fails.
REPLIES = {
    "Math.max(12, 1) + 1": ["print(max(12, 1) + 1)  # Right."] * 2,
    "Math.max(40, 1) + 1": ["x = max(40, 1) + 1\nprint(len('ab') * 20 + 1)"] * 2,  # A constant.
    "Math.max(7, 1) / 2": ["print(max(7, 1) / 2)", "print(max(7, 1) // 2)"],
    "1 / 0": [],
}


def reply(request):
    [texts] = (texts for value, texts in REPLIES.items() if value in request.text)
    return f"```python\n{texts['fails with' in request.text]}\n```"


@needs_jdk
@pytest.mark.slow
def test_a_chat_model_learns_what_behaves_like_its_source(kcode, tmp_path, monkeypatch):
    def noting(*arguments, **others):
        lessons.append(example := demonstration(*arguments, **others))
        return example

    tokenizer = chat_model(tmp_path / "chat").tokenizer
    lessons, demonstration = [], rounds.demonstration
    monkeypatch.setattr(rounds, "demonstration", noting)
    rows = [{"id": value, "split": "train", "java": JAVA.format(value)} for value in REPLIES]
    rows += [{"id": s, "split": s, "java": JAVA.format(len(s))} for s in ("validation", "test")]
    flags = ["--model=chat", "--rl=rft", "--teacher=coder", "--src-lang=java", "--repair-turns=1"]
    flags += ["--data", write_rows(tmp_path / "sources.jsonl", rows), "--timeout=60"]
    flags += ["--max-steps=2", "--eval-steps=2", "--max-new-tokens=8", "--group-size=1"]
    with StandIn() as server:
        server.answer = reply
        result, _ = kcode(*flags, "--base-url", server.url)
    assert (result["steps"], result["validation_loss"]) == (2, None)
    assert not any("1 / 0" in request.text for request in server.requests)

    run = tmp_path / "runs/translate"
    assert {row["source_id"]: row["python"] for row in read_rows(run / "verified.jsonl")} == {
        "Math.max(12, 1) + 1": "print(max(12, 1) + 1)\n",
        "Math.max(7, 1) / 2": "print(max(7, 1) // 2)\n",
    }
    assert len(load_pairs(DataSettings(str(run / "verified.jsonl"), "java")).pairs) == 2
    texts = [
        tokenizer.decode([*one.context, one.first, *one.target[:-1]]) for one in lessons if one
    ]
    assert any(text.endswith("```python\nprint(max(12, 1) + 1)\n```") for text in texts)

    # It has kept its tokenizer and its direction, and needs no teacher to read its samples back.
    assert kcode()[0]["resumed_from_step"] == 2
    assert kcode("evaluate")[0]["src_lang"] == "java"
    onward = "--rl=dpo", f"--model={run}", "--data=sources.jsonl", "--output-dir=next", "--dry-run"
    assert kcode(*onward)[0]["settings"]["src_lang"] == "java"
    sizes = (
        json.loads((at / "config.json").read_text()) for at in (run / "model", tmp_path / "chat")
    )
    assert len({config["vocab_size"] for config in sizes}) == 1


@needs_jdk
def test_a_file_is_repaired_by_how_it_differs_from_its_source(kcode, tmp_path):
    (tmp_path / "A.java").write_text(JAVA.format("Math.max(7, 1) / 2"))
    with StandIn() as server:
        server.answer = reply
        flags = "--model=coder", "--base-url", server.url, "--repair-turns=3"
        result, _ = kcode("run", "A.java", *flags)
    assert (result["code"].strip(), result["equivalent"]) == ("print(max(7, 1) // 2)", True)
    assert len(server.requests) == result["candidates"] == 2
    assert "print(max(7, 1) / 2)" in server.requests[1].text
    assert "3.5" in server.requests[1].text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rl=rft --rounds=2", "--rounds does nothing with --rl=rft"),
        ("--rl=dpo --reward=tests", "use --rl=ppo or --rl=grpo"),
        ("--rl=rft --preset=original", "use tiny or quick or accelerator"),
        ("--rl=dpo --preset=tiny", "needs a model that translates already"),
        ("--teacher=big", "use --rl=rft"),
        ("--repair-turns=1", "use --rl=rft or --rl=dpo"),
    ],
)
def test_what_cannot_work_is_refused(flags, message, kcode):
    assert message in kcode(*flags.split(), status=2)[0]
