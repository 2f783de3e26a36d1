"""What a model is shown of a repository, how its answer is read, and how it learns."""

import json

import pytest

import kcode
from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Task, Turn
from kcode.environments.repository.copies import without_tasks
from kcode.environments.repository.environment import RepositoryEnvironment
from kcode.environments.repository.task_file import read_task_file
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from tests import toys
from tests.environments.repository import projects

PLAIN = RepositoryEnvironment(None)
MEAN = Task("", "", "    def mean(self, xs):\n        n = len(xs)\n        return sum(xs) / n\n")


def body_of(task):
    return task.code.removeprefix(task.opening).strip()


def test_no_prompt_shows_its_own_body_a_key_or_in_training_a_held_out_body(shop, tmp_path):
    """Also where the held-out rows have been taken out of the file."""
    lines = [line for line in shop.file.read_text().splitlines(True) if '"split": "train"' in line]
    (tmp_path / "train.jsonl").write_text("".join(lines))
    held_out = shop.read.split("validation") + shop.read.split("test")
    for task in [*shop.read.split("all"), *read_task_file(tmp_path / "train.jsonl").split("all")]:
        shown = (prompt := PLAIN.prompt(task)).text + prompt.suffix
        assert prompt.text.endswith(task.opening)
        assert projects.KEY not in shown
        hidden = {task, *held_out} if task not in held_out else {task}
        hidden |= {shop.tasks["mean"], shop.tasks["average"]} if "len(" in task.code else set()
        assert {one for one in shop.tasks.values() if body_of(one) not in shown} == hidden


@pytest.mark.parametrize("room", [40, 150, 400])
def test_a_prompt_is_cut_to_the_budget_from_its_far_parts(shop, room):
    model, task = toys.toy_model("small"), shop.tasks["Basket.receipt"]
    policy = EnginePolicy(model, DecodingSettings(max_new_tokens=1), 0, Budget(room))
    text = model.tokenizer.decode(ids := policy.encode(task, PLAIN.prompt(task)))
    assert room / 2 <= len(ids) <= room
    assert text.endswith(task.opening)
    assert ("class Basket(list):\n" in text, "import asyncio\n" in text) == (room > 40, room > 40)


def test_a_model_with_sentinels_reads_the_code_after_the_function(shop, monkeypatch):
    model, task, asked = toys.toy_model("small"), shop.tasks["halves"], []
    monkeypatch.setattr(type(model), "sentinels", "some")
    monkeypatch.setattr(model, "encode_infill", lambda *given: asked.append(given) or [1])
    policy = EnginePolicy(model, DecodingSettings(max_new_tokens=1), 0, Budget(200))
    assert policy.encode(task, PLAIN.prompt(task)) == [1]
    ((prefix, suffix, room, path),) = asked
    assert (prefix.endswith(task.opening), room, path) == (True, 200, "src/shop/prices.py")
    assert "def note(text):" in suffix


def test_an_output_ends_with_the_body(shop):
    task = shop.tasks["Basket.total"]
    body = '\n        a = """\ndef x\n""" + (\n1)\n# Low.\n        return a'
    output = f"{body}\n\n    # Next.\n    def other(self):\n"
    cut = (prompt := PLAIN.prompt(task)).stop_rule(output)
    assert prompt.stop_rule(output[:cut] + "\n    ") is None
    code = PLAIN.extract(task, Turn(prompt, (), (), output[:cut], "stop_string"))
    assert code == f"{task.opening}{body}\n"


def test_a_reply_gives_its_function_with_what_that_needs(shop):
    reply = (
        "Here:\n```python\nimport os, operator\nimport re\nRATES = {}\nTIP = 3\n\nclass Basket:\n"
        '  def total(self) -> int:\n    "Mine."\n    return operator.add(sum(self), TIP or RATES)\n'
        "\nprint(Basket().total())\n```\nThat is all."
    )
    assert PLAIN.read(shop.tasks["Basket.total"], reply) == (
        "    @property\n    def total(self):\n        import os, operator\n        TIP = 3\n"
        "        return operator.add(sum(self), TIP or RATES)\n"
    )


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (
            'print "old"\n@cached(\n  1,\n)\ndef avg(me, v: list):\n  """Doc."""\n'
            "  # How many.\n  k: int = len(\nv)\n  return (sum(v)/k)\n\n# Next.\nB = 2\n",
            'print "old"\n\n# Next.\nB = 2\n',
        ),
        (
            f"class A:\r\n{MEAN.code}B = 2".replace("xs)\n", "xs)\r\n"),
            "class A:\r\n    pass\nB = 2",
        ),
        (f"Use:\n```\n{MEAN.code}```\n", "Use:\n```\n    pass\n```\n"),
        (MEAN.code.replace("sum", "max"), None),
        (MEAN.code.replace("sum(xs)", "sum(self)"), None),
    ],
)
def test_copies_are_taken_out_of_any_text_and_nothing_else_is(text, left):
    assert without_tasks(text, [MEAN]) == (text if left is None else left)


@pytest.mark.slow
def test_a_model_learns_from_them(shop, tmp_path):
    """It is scored on what it was taught, which is all that a toy model can write."""
    rows = [json.loads(line) for line in shop.file.read_text().splitlines()]
    kept = [row for row in rows if row["name"] in ("gross", "Basket.total", "tax")]
    for row, split in zip(kept, ["validation", "train", "train"], strict=True):
        row["split"] = split
    (data := tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))
    toys.toy_model("small").save(tmp_path / "base")
    taught = {"max_steps": 150, "eval_steps": 150, "learning_rate": 0.01, "lora_rank": 0}
    result = kcode.train(
        "mbpp",
        **taught,
        model=str(tmp_path / "base"),
        data=str(data),
        output_dir=str(tmp_path / "run"),
        split="train",
        max_prompt_tokens=48,
        max_new_tokens=48,
        workers=1,
    )
    assert (result["before"]["pass@1"], result["pass@1"]) == (0, 1)
