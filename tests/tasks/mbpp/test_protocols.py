"""Instruction models, published protocols, and what is flagged beside a score."""

import json

import pytest

from kcode.config.command import Call
from kcode.decoding.engine import Engine, Output
from kcode.models.prompt_format import PromptFormat
from kcode.models.sources import locate
from kcode.tasks.mbpp.commands import VERBS
from tests.data.test_chat import chat_model
from tests.data.tokenizer_folders import edit_json
from tests.tasks.mbpp.test_commands import kcode, read_rows, task_rows, write_rows  # noqa: F401


@pytest.mark.slow
def test_an_instruction_model_is_trained_rewarded_and_scored_in_its_template(kcode, tmp_path):  # noqa: F811
    chat_model(tmp_path / "base")
    data = "--data", write_rows(tmp_path / "t.jsonl", task_rows()), "--text-field=ask"
    sizes = "--lora-rank=0", "--learning-rate=0.01", "--max-steps=150", "--eval-steps=150"
    result, _ = kcode("--model=base", *data, *sizes, "--prompt={text}", "--max-new-tokens=48")
    assert (result["pass@1"], len(result["seen_in_training"])) == (1, 4)
    assert PromptFormat.load(locate("runs/mbpp")).chat
    row = read_rows(tmp_path / "runs/mbpp/samples.jsonl")[0]
    assert row["completion"] == "def f(x):\n    return x + 1\n"
    assert row["reply"] == f"```python\n{row['completion']}```"
    begun, _ = kcode("generate", "dbl", "--signature=f(x)")
    assert begun["code"] == "def f(x):\n    return x * 2\n"

    rl = "--rl=grpo", "--max-steps=1", "--rollouts=8", "--rollout-temperature=0.1"
    kcode("--model=runs/mbpp", *data, *rl, "--rollout-tokens=48", "--output-dir=rl")
    assert read_rows(tmp_path / "rl/metrics.jsonl")[0]["reward"] == 1
    assert "Contaminated" in VERBS["evaluate"].run(Call({"model": "runs/mbpp", "limit": 1})).text


def test_protocols_fix_the_prompt_and_samples_go_to_evalplus_and_back(
    real_data,
    kcode,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    path, seen = real_data / "mbpp/mbpp.jsonl", []
    tasks = {row["task_id"]: row for row in map(json.loads, path.read_text("utf-8").splitlines())}
    tokenizer = chat_model(tmp_path / "base").tokenizer
    edit_json(tmp_path / "base/config.json", max_position_embeddings=8192)

    def generate(engine, requests, advance):
        seen.append((engine.settings, requests[0], tokenizer.decode(requests[0].prompt)))
        return [[Output([], tasks[11]["code"], "stop_string")] * engine.settings.num_samples]

    def shot(number):
        tests = "\n".join(tasks[number]["test_list"])
        return (
            f"You are an expert Python programmer, and here is your task: {tasks[number]['text']} "
            f"Your code should pass these tests:\n\n{tests}\n[BEGIN]\n"
        )

    monkeypatch.setattr(Engine, "generate", generate)
    flags = "evaluate", "--model=base", "--data", path, "--limit=1"
    result, _ = kcode(*flags, "--protocol=three-shot")
    assert (result["protocol"], result["of_tasks"], result["pass@1"]) == ("three-shot", 500, 1)
    settings, request, prompt = seen.pop()
    assert prompt == "".join(f"{shot(n)}{tasks[n]['code']}\n[DONE]\n\n" for n in (2, 3, 4)) + shot(
        11
    )
    assert (settings.temperature, request.stop_strings) == (0, ("[DONE]",))

    kcode(*flags, "--protocol=bigcode", "--num-samples=2")
    settings, request, prompt = seen.pop()
    assert prompt == f'"""\n{tasks[11]["text"]}\n{tasks[11]["test_list"][0]}\n"""\n'
    assert (settings.temperature, len(request.prompt) + request.most_tokens) == (0.2, 512)

    exported = tmp_path / "runs/mbpp/evaluations/1/evalplus.jsonl"
    assert read_rows(exported) == [{"task_id": "Mbpp/11", "solution": tasks[11]["code"]}]
    assert kcode("score", "--data", path, "--samples", exported)[0]["pass@1"] == 1


@pytest.mark.parametrize(
    ("flag", "message"), [("--prompt=chat", "fixes --prompt"), ("--data=starter", "is for MBPP")]
)
def test_a_protocol_refuses_what_would_change_it(flag, message, kcode):  # noqa: F811
    assert message in kcode("evaluate", "--model=m", "--protocol=bigcode", flag, status=2)[0]
