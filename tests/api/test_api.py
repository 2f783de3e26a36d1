import json
import shlex
import shutil
from pathlib import Path

import keras
import optax
import pytest

import kcode
from kcode.cli import _read, catalog, main
from kcode.config.command import Result, Verb
from kcode.decoding.engine import Engine, Output
from tests.stored.test_formats import STORED

TASK = {"task_id": 1, "text": "Set x.", "code": "x = 1", "test_list": ["assert x == 1"]}
HOSTILE = "<script>[red]\x1b[2J\x1b]0;x\x07"
SMALL = {"preset": "tiny", "model": STORED / "base", "max_steps": 2, "limit": 2}
SMALL |= {"data": "twelve.jsonl"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.jsonl").write_text(json.dumps(TASK))
    with open("twelve.jsonl", "w") as file:
        for n, split in enumerate(["train", "validation", "test"] * 4):
            tests = [f"assert f({x}) == {x + n}" for x in range(4)]
            row = {"text": f"Add {n}.", "code": f"def f(x): return x + {n}", "tests": tests}
            print(json.dumps(row | {"split": split}), file=file)


def test_score_takes_programs_or_a_file_and_agrees_with_the_command(capfd):
    programs = ["x = 1", "x = 2", "x ="]
    results = kcode.score("mbpp", {1: programs}, data=Path("tasks.jsonl"), k=(1, 3))
    assert (results["pass@1"], results["pass@3"]) == (pytest.approx(1 / 3), 1)
    assert [row["verdict"] for row in results.rows] == ["passed", "wrong_answer", "syntax_error"]
    assert not Path("runs").exists()
    rows = [json.dumps({"task_id": 1, "completion": code}) for code in programs]
    Path("out.jsonl").write_text("\n".join(rows))
    from_file = kcode.score("mbpp", "out.jsonl", data="tasks.jsonl", k="1,3")
    assert from_file["outcomes"] == results["outcomes"]
    capfd.readouterr()
    assert main(["mbpp", "score", "--data=tasks.jsonl", "--samples=out.jsonl", "--k=1,3"]) == 0
    assert capfd.readouterr().out == f"{from_file}\n"


def test_translations_are_scored_from_ordinary_source():
    pair = {"java": "class C { }", "python": "print(1)", "tests": [["", "1"]], "split": "test"}
    Path("pairs.jsonl").write_text(json.dumps(pair))
    programs = {1: "if True:\n    print(1)\n"}
    assert kcode.score("translate", programs, data="pairs.jsonl", src_lang="java")["pass_rate"] == 1


def test_search_gives_the_hits_of_the_command(monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "search", "search"))
    hits = kcode.search("deletes the lines of a file", index="index", model="model")
    expected = json.loads(Path("expected.json").read_text())["plain"]
    assert [[hit["path"], hit["line"], hit["name"]] for hit in hits] == [e[:3] for e in expected]


def test_what_a_model_writes_stays_text_on_the_terminal(monkeypatch, capfd):
    code = f"raise ValueError('{HOSTILE}')"
    monkeypatch.setattr(Engine, "generate", lambda *_: [[Output([], code, "stop_id")]])
    flags = f"--model={STORED / 'base'}", "--prompt=docstring", "--max-new-tokens=2"
    assert main(["mbpp", "generate", "Set x.", "--test=assert x == 1", *flags]) == 0
    output, errors = capfd.readouterr()
    assert output == r"raise ValueError('<script>[red]\x1b[2J\x1b]0;x\x07')" + "\n"
    assert "<script>[red]" in errors
    assert "\x1b" not in errors
    results = kcode.run(
        "mbpp generate", task="x", model=STORED / "base", prompt="docstring", max_new_tokens=2
    )
    assert (results["code"], f"{results}\n") == (code, output)


def test_keywords_are_flags_and_text_stays_text(monkeypatch):
    monkeypatch.setattr(Verb, "run", lambda self, call: Result(call.given, ""))
    Path("a.toml").write_text("seed = 3\ntop_k = 5")
    given = kcode.run("mbpp generate", task="--top_k", stop=("a,b",), config="a.toml", top_k=2)
    assert given == {"task": "--top_k", "stop": ["a,b"], "seed": 3, "top_k": 2}
    given = kcode.train("kernel-synthesis", optimizer="muon", remat=False, data=None)
    assert given == {"optimizer": "muon", "remat": False}
    given = kcode.train("mbpp", reward=["tests=2", lambda *_: [], lambda *_: []])
    assert given["reward"] == ["tests=2", f"{__name__}:<lambda>", f"{__name__}:<lambda>_2"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kcode.train("mbp"), "mbp is not a command"),
        (lambda: kcode.run("doctor now"), "has no verbs"),
        (lambda: kcode.score("code_search", {}), "score is not a verb"),
        (lambda: kcode.train("mbpp", max_step=1), "did you mean --max-steps"),
        (lambda: kcode.train("mbpp", max_steps=0.5), "invalid int"),
        (lambda: kcode.train("mbpp", model=object()), "export_to"),
        (lambda: kcode.train("causal_lm", reward=len), "--reward is not known"),
        (lambda: kcode.train("mbpp", optimizer=keras.optimizers.SGD()), "one of Optax's"),
        (
            lambda: kcode.train("mbpp", optimizer=optax.sgd, weight_decay=0),
            "--weight-decay does no",
        ),
        (
            lambda: kcode.train("mbpp", optimizer=optax.sgd(1), learning_rate=1),
            "-rate does nothing",
        ),
        (lambda: kcode.train("mbpp", callbacks=[print]), "no keras.callbacks.Callback"),
        (lambda: kcode.train("mbpp", optimizer=keras.optimizers.SGD), "one of Optax's"),
        (lambda: kcode.train("mbpp", reward={}), "reward is empty"),
        (lambda: kcode.train("mbpp", model="a.keras"), "export_to"),
        (lambda: kcode.score("mbpp", {1: 2}, data="tasks.jsonl"), "^Program 1: "),
        (lambda: kcode.load_model(STORED / "base").generate([[1]]), "must be a string"),
        (lambda: kcode.load_model(STORED / "base").generate("a", seed=None), "whole number"),
        (lambda: kcode.load_model("none.keras"), "cannot be read"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_written(call, message):
    with pytest.raises(kcode.InputError, match=message):
        call()
    assert not Path("runs").exists()


def test_every_verb_has_examples_in_its_help_that_parse(capfd):
    for recipe in catalog.recipes():
        for name, verb in catalog.verbs(recipe).items():
            assert main([recipe, name, "--help"]) == 0
            assert f"kcode {recipe} {name} {verb.examples[0]}\n" in capfd.readouterr().out
            for example in verb.examples:
                verb.settings.from_flat(
                    verb.implied(_read([recipe, name, *shlex.split(example)])[2])
                )


@pytest.mark.slow
def test_a_reward_and_an_optimizer_of_ones_own_serve_reinforcement_learning():
    seen, rates = [], []

    def length(outputs, tasks):
        seen.extend(
            (len(text), text.ended, t.id, t.text, t.code, t.tests)
            for text, t in zip(outputs, tasks, strict=True)
        )
        return list(map(len, outputs))

    def frozen(schedule):
        rates.append(float(schedule(0)))
        return optax.set_to_zero()

    flags = SMALL | {"rl": "ppo", "rollouts": 4, "max_new_tokens": 4, "rl_learning_rate": 0.5}
    results = kcode.train("mbpp", reward={length: 2}, optimizer=frozen, **flags)
    first = json.loads(Path("runs/mbpp/metrics.jsonl").read_text().splitlines()[0])
    assert first["reward"] == 2 * first[f"reward/{__name__}:length"] > 0
    assert seen
    assert rates[-1] == 0.5
    assert results["validation_loss"] == pytest.approx(
        results["before"]["validation_loss"], rel=1e-6
    )
    with pytest.raises(kcode.InputError, match="the optimizer has changed"):
        kcode.train("mbpp", reward={length: 2}, **flags)
    assert kcode.train("mbpp", reward={length: 2}, optimizer=frozen, **flags)["steps"] == 2
    with pytest.raises(kcode.InputError, match="the optimizer has changed"):
        kcode.train("mbpp", reward={length: 2}, optimizer=optax.sgd, **flags)
    with pytest.raises(kcode.InputError, match="an optimizer of its own"):
        kcode.train("mbpp", config="runs/mbpp/config.json", reward={length: 2}, output_dir="new")
    assert "an optimizer that the command" in Path("runs/mbpp/model/README.md").read_text()


@pytest.mark.slow
def test_a_model_card_has_the_command_that_repeats_the_run_and_its_scores(capfd):
    kcode.train("mbpp", **SMALL, max_new_tokens=4, lora_rank=2, stop="```", output_dir="first")
    results = kcode.train("mbpp", output_dir="first", max_new_tokens=5, device="cpu")
    card = Path("first/model/README.md").read_text()
    assert Path("first/adapter/README.md").read_text().endswith(card.partition("## Command")[2])
    assert "Scored on: twelve.jsonl, test, 2 tasks" in card
    losses = results["before"]["validation_loss"], results["validation_loss"]
    assert "| validation_loss | {:.4g} | {:.4g} |".format(*losses) in card
    assert "Started from: base\n" in card
    with pytest.raises(kcode.InputError, match="an adapter alone"):
        kcode.load_model("first/adapter")
    command = card.split("````")[1]
    assert "--device" not in command
    assert "--model=base " in command
    assert main([*shlex.split(command)[1:], "--output-dir=again", f"--model={SMALL['model']}"]) == 0
    for name in "model/model.safetensors", "adapter/adapter_model.safetensors", "samples.jsonl":
        assert Path("again", name).read_bytes() == Path("first", name).read_bytes()
