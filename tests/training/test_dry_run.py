import json
import re
from pathlib import Path

import pytest

import kcode
from kcode.cli import main

TASKS = [
    {"text": f"Set x to {n}.", "code": f"x = {n}", "tests": [f"assert x == {n}"], "split": split}
    for n, split in enumerate(["train"] * 4 + ["validation", "test"])
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.json").write_text(json.dumps(TASKS))


@pytest.mark.parametrize(("model", "start"), [("scratch-t5", "<pad>"), ("scratch-llama", "")])
def test_the_batch_is_decoded_from_its_ids(model, start):
    flags = {"preset": "tiny", "data": "tasks.json", "model": model, "prompt": "Do: {text}\n"}
    shown = kcode.train("mbpp", **flags, dry_run=True)
    expected = [(f"Do: Set x to {n}.\n{start}", f"x = {n}</s>") for n in range(4)]
    assert (
        sorted((one["reads"], one["learns"].replace("\n", "")) for one in shown["batch"])
        == expected
    )
    assert list(shown["counts"].values()) == [4, 1, 1, 100]
    assert "  --learning-rate 0.003\n" in str(shown)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        ("mbpp --rl=grpo", r"reads:\n    \| Generate Python"),
        ("causal_lm", r"(?s)Example 1 of 8 .*learns:.*return"),
        ("translate", r"(?s)reads:.*static void main.*learns:.*NEW_LINE"),
        ("code_search", r"Example 1 of 64 .*\n  description:\n    \| \w+ \w+"),
        ("kernel_synthesis", r"reads:\n    \| \[START\] .*\[HOLE\].*\n  fills:"),
    ],
)
def test_every_recipe_shows_its_batch_and_writes_no_run(command, sign, capfd):
    assert main([*command.split(), "--preset=tiny", "--dry-run"]) == 0
    assert re.search(sign, capfd.readouterr().out)
    assert not Path("runs").exists()


def test_a_used_folder_is_left_alone_even_if_it_would_be_overwritten():
    Path("run").mkdir()
    config = json.dumps({"format_version": 1, "recipe": "causal_lm", "settings": {}, "inputs": {}})
    Path("run/config.json").write_text(config)
    kcode.train(
        "causal_lm", preset="tiny", output_dir="run", overwrite_output_dir=True, dry_run=True
    )
    assert [path.read_text() for path in Path("run").iterdir()] == [config]
