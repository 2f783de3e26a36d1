"""`run` and `evaluate` with a local instruction model, whose replies follow a script."""

from kcode.decoding.engine import Engine, Output
from tests.data.test_chat import chat_model
from tests.environments.translation.jdk import needs_jdk
from tests.tasks.mbpp.test_commands import write_rows
from tests.tasks.translate.test_commands import JAVA, kcode, pair_rows  # noqa: F401  (a fixture)


@needs_jdk
def test_a_local_chat_model_is_sampled_on_ordinary_source(kcode, tmp_path, monkeypatch):  # noqa: F811
    tokenizer, asked = chat_model(tmp_path / "chat").tokenizer, []
    (tmp_path / "A.java").write_text(source := JAVA.format("Math.max(12, 1) + 1") + " // Mine.")

    def answer(greedy, *sampled):
        def generate(engine, requests, _):
            asked.append(tokenizer.decode(requests[0].prompt))
            texts = (
                (sampled * 7)[: engine.settings.num_samples]
                if engine.settings.temperature
                else [greedy]
            )
            cut = [text[: requests[0].stop_rule(text)] for text in texts]
            return [[Output([], text, "stop_string") for text in cut] for _ in requests]

        monkeypatch.setattr(Engine, "generate", generate)

    right, flags = "print(max(12, 1) + 1)  # Yours.\n", ["--model=chat", "--max-new-tokens=20"]
    answer("print(13)", "", "print(", f"{right}```\nOr:\n```python\nprint(0)\n```")
    result, messages = kcode("run", "A.java", *flags)
    assert result == {"code": right, "compiles": True, "equivalent": True, "candidates": 8}
    assert "Candidate 4 of 8 compiles" in messages
    assert "they agree 2 of 2 times" in messages
    assert source in asked[0]
    assert asked[0].endswith("```python\n")

    answer(right)
    assert kcode("run", "A.java", *flags)[0] == result | {"candidates": 1}

    answer("```", "# I cannot.")
    assert "wrote no translation" in kcode("run", "A.java", *flags, status=1)[0]

    answer("print(3)")
    data = write_rows(tmp_path / "pairs.jsonl", pair_rows())
    result, _ = kcode("evaluate", *flags, "--src-lang=java", "--data", data)
    assert (result["pass_rate"], "println(1 + 2)" in asked[-1]) == (0.5, True)
