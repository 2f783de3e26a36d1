import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from kcode.cli import catalog, main
from kcode.config.command_line import read_flags
from kcode.config.settings import flag
from kcode.tasks.mbpp.commands import VERBS
from kcode.training.defaults import Flags

RECIPE_FOLDER = Path(__file__).parents[2] / "recipes"

LAUNCH = """
import contextlib, io, json, runpy, sys

before, (_, recipe, commands), endings = set(sys.modules), sys.argv, []
for command in json.loads(commands):
    sys.argv[1:] = command.split()
    try:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            runpy.run_path(recipe, run_name="__main__")
    except SystemExit as end:
        endings.append((end.code, errors.getvalue()))
print(json.dumps([endings, [name.split(".")[0] for name in set(sys.modules) - before]]))
"""

CONTRADICTIONS = {
    "mbpp": ("evaluate --num-beams=2 --temperature=1", "does not sample"),
    "causal_lm": ("generate text --file=text.py", "both given"),
    "translate": ("evaluate --num-samples=2 --temperature=1", "does nothing here"),
    "code_search": ("train --process-id=1", "together"),
    "kernel_synthesis": ("train --hole-deviation=2", "without --hole-mean"),
}

# What `Verb.check` or the settings refuse, besides an empty `--output-dir`.
REFUSED = {
    "mbpp": {
        "train --fp16 --precision=float32": "contradicts",
        "train --rl=ppo --reward=speed": "--reward=speed is not known",
        "train --rl=ppo --lora-rank=0": "trains adapters",
        "train --rl=grpo --group-size=1": "compares the rollouts",
        "train --rl=grpo --group-size=3 --rollouts=4": "does not divide",
        "train --lora-rank=0 --lora-alpha=4": "does nothing while all weights",
        "train --rl=grpo --batch-size=4": "is for supervised training",
        "evaluate --split=best": "--split=best is not known",
        "evaluate --prompt=incoder": "is none of",
        "generate x --test=assert((": "--test: ",
        "generate x --signature=f((": "is not one",
    },
    "causal_lm": {
        "train --bf16 --precision=float32": "contradicts",
        "train --batch-size=2 --gradient_accumulation_steps=2": "both set the batch",
        "evaluate --model=a --k=5": "--k=5 needs 5 samples",
        "evaluate --model=a --split=train": "only a test split",
        "evaluate --model=a --block-size=8": "does nothing on HumanEval",
        "evaluate --model=a --data=starter --k=5": "does nothing on a corpus",
    },
    "translate": {
        "train --reward=speed": "--reward=speed is not known",
        "train --rounds=0 --baseline-steps=0": "there is nothing to do",
        "train --model=a --model-path=b": "both name the model",
        "evaluate --model=a --model-path=b": "both name the model",
        "evaluate --split=best": "--split=best is not known",
        "run a.py --model=a --model-path=b": "both name the model",
        "run a.py --dest-lang=python": "is in python already",
        "run a.txt --src-lang=java --dest-lang=java": "are both java",
    },
    "code_search": {
        "train --data=a --data_path=b": "both name the data",
        "train --loss=infonce --margin=1": "does nothing with --loss=infonce",
        "train --reload-from=1 --lstm-dims=3": "does nothing to a trained model",
        "train --reload-from=1 --model=a": "are two models",
        "train --model=JointEmbeder --max-tokens=8": "does nothing to the joint embedder",
        "evaluate --model=JointEmbeder": "random weights",
        "index --model=JointEmbeder": "random weights",
        "index --index=": "is not a local folder",
        "index --vocabularies=a": "does nothing without --reload-from",
        "query x --language=cobol": "--language=cobol is not known",
    },
    "kernel_synthesis": {
        "train --hidden-size=30 --heads=4": "an even multiple",
        "train --filler=causal --max-predictions=2": "is for --filler=bert",
        "train --filler=causal --mask-prob=0.5": "is for --filler=bert",
        "train --filler=bert --directed=grewe --pack": "add --no-pack",
        "corpus --split-seed=1": "splits nothing",
        "features": "Give the file",
        "search": "Give a --target",
        "search --target=speed=3": "is not a feature",
        "search --target=comp=3 --header=a.h": "--header is for",
        "search --target=comp=3 --start=nearest --prompt=[HOLE]": "does not use --prompt",
        "explore --labeller=cost-model --timing-runs=2": "does nothing with the cost-model",
    },
}
SLOW = {"jax", "jaxlib", "keras", "orbax", "tensorflow_datasets", "torch"}

# For each recipe that has `score`, a record of its data and an output that passes.
SCORED = {
    "mbpp": (
        {"task_id": 1, "text": "Set x.", "code": "x = 1", "test_list": ["assert x == 1"]},
        '{"task_id": 1, "completion": "x = 1"}',
    ),
    "causal_lm": (
        {"task_id": "a", "prompt": "def f():", "entry_point": "f"}
        | {"test": "def check(f): assert f() == 1"},
        '{"task_id": "a", "completion": " return 1"}',
    ),
    "translate": (
        {"java": "class C { }", "python": "print(1)", "tests": [["", "1"]], "split": "test"},
        '{"id": 1, "prediction": "print(1)"}',
    ),
}


def given(*arguments, verb="train"):
    return read_flags(VERBS[verb].settings, arguments, "kcode", "")


def test_flags_as_people_type_them():
    assert given() == {}
    assert given("--stop=--", "--data=--") == {"stop": ["--"], "data": "--"}
    assert given(
        "--max_steps", "3", "--learning-rate=1e-3", "--remat=false", "--shard_weights"
    ) == {
        "max_steps": 3,
        "learning_rate": 1e-3,
        "remat": False,
        "shard_weights": True,
    }
    assert given("--lora_targets", "q_proj, v_proj", "--k=1,5", "--stop=a,b", "--stop", "c") == {
        "lora_targets": ["q_proj", "v_proj"],
        "k": [1, 5],
        "stop": ["a,b", "c"],
    }
    assert given("--test", "assert f(1, 2)", "Use --max_steps.", verb="generate") == {
        "test": ["assert f(1, 2)"],
        "task": "Use --max_steps.",
    }


@pytest.mark.parametrize("verb", VERBS)
def test_help_lists_every_flag_once(verb, capfd):
    assert main(["mbpp", "--backend", "jax", "--json", verb, "--help"]) == 0
    names = [field.name for _, field in VERBS[verb].settings.leaves()]
    text = capfd.readouterr().out.lower().replace("-", "_")
    assert f"kcode mbpp {verb}" in text
    assert len(set(names)) == len(names)
    assert all(name in text for name in names)


@pytest.mark.parametrize("recipe", catalog.recipes())
def test_presets_name_only_real_settings(recipe):
    home = "settings" if recipe == "mbpp" else "presets"
    presets = importlib.import_module(f"kcode.tasks.{recipe}.{home}").PRESETS
    kind = catalog.verbs(recipe)["train"].settings
    for name in presets:
        assert Flags(recipe, kind, presets, {}, afresh=True).values(name)["preset"] == name
    with pytest.raises(ValueError, match=r"names \['steps'\]"):
        Flags(recipe, kind, {"tiny": {"steps": 1}}, {}, afresh=True).values("tiny")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mbp", "mbp is not a command; use causal_lm"),
        ("mbpp evalute", "evalute is not a verb"),
        ("mbpp --backend=torch", "--backend=torch is not known; use jax"),
        ("mbpp --max-step 3", "did you mean --max-steps"),
        ("mbpp --max-steps many", "--max-steps: invalid int value: 'many'"),
        ("mbpp --batch-size 0", "--batch-size=0 is out of range"),
        ("mbpp --learning-rate nan", "give a finite number"),
        ("mbpp --process-id 1", "Give --coordinator, --num-processes and --process-id together"),
        ("mbpp evaluate --k 5", "--k=5 needs 5 samples"),
        ("mbpp generate", "Say what to write"),
        ("mbpp score", "Give --samples"),
    ],
)
def test_a_bad_flag_is_one_line_and_status_2(arguments, message, capfd):
    assert main(arguments.split()) == 2
    output, errors = capfd.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


def launched(recipe, commands, folder):
    """Each command's status and errors, and the installed packages that any of them imported."""
    script = [sys.executable, "-c", LAUNCH, RECIPE_FOLDER / f"{recipe}.py", json.dumps(commands)]
    done = subprocess.run(script, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    endings, imported = json.loads(done.stdout.splitlines()[-1])
    return endings, {name for name in imported if name[0] != "_"} - sys.stdlib_module_names


@pytest.mark.parametrize("recipe", catalog.recipes())
def test_help_and_flag_errors_import_nothing_slow(recipe, tmp_path):
    contradiction, refusal = CONTRADICTIONS[recipe]
    cases = [("--help", 0, ""), ("no-such-verb", 2, "is not a verb"), (contradiction, 2, refusal)]
    for name, verb in importlib.import_module(f"kcode.tasks.{recipe}.commands").VERBS.items():
        fields = [field for _, field in verb.settings.leaves()]
        bounded = next(f.name for f in fields if "at least" in f.metadata["bounds"])
        needed = [f"--{f.name}=1" for f in fields if f.name in ("samples", "predictions")]
        cases += [
            (f"{name} --help", 0, ""),
            (f"{name} --no-such-flag", 2, "is not known"),
            (f"{name} {flag(bounded)}=-9 {' '.join(needed)}", 2, "is out of range"),
        ]
    endings, imported = launched(recipe, [command for command, _, _ in cases], tmp_path)
    for (command, status, message), ending in zip(cases, endings, strict=True):
        assert ending[0] == status, command
        assert message in ending[1], command
    assert {"kcode"} <= imported <= {"kcode", "rich", "attr"}  # Some releases of rich use attrs.

    refused = REFUSED[recipe] | {"train --output-dir=": "--output-dir is empty"}
    endings, imported = launched(recipe, list(refused), tmp_path)
    for (command, message), (status, errors) in zip(refused.items(), endings, strict=True):
        assert status == 2, command
        assert message in errors, command
    assert not imported & {*SLOW, "matplotlib", "sklearn"}


def test_a_flag_that_may_suit_a_preset_or_a_used_folder_passes_the_check():
    for command in [
        "mbpp train --batch-size=4",
        "mbpp train --reward=tests --rollouts=6",
        "code_search train --margin=1 --miner=model",
        "kernel_synthesis train --hidden-size=64 --pretrain-steps=3 --max-predictions=2",
    ]:
        recipe, name, *flags = command.split()
        verb = importlib.import_module(f"kcode.tasks.{recipe}.commands").VERBS[name]
        pkgutil.resolve_name(verb.check)(read_flags(verb.settings, flags, "kcode", ""))


@pytest.mark.parametrize("recipe", ["mbpp", "causal_lm", "translate"])
def test_score_runs_to_its_end_without_jax(recipe, tmp_path):
    data, sample = SCORED[recipe]
    (tmp_path / "data.jsonl").write_text(json.dumps(data))
    (tmp_path / "out.jsonl").write_text(sample)
    flags = "--src-lang=java --predictions" if recipe == "translate" else "--samples"
    command = f"score --data=data.jsonl --workers=1 --allow-unconfined {flags}=out.jsonl"
    [(status, errors)], imported = launched(recipe, [command], tmp_path)
    assert status == 0, errors
    (judged,) = tmp_path.glob("runs/*/evaluations/1/samples.jsonl")
    assert '"passed"' in judged.read_text()
    assert not imported & SLOW


def test_the_recipe_is_the_same_program():
    recipe = RECIPE_FOLDER / "mbpp.py"
    commands = [recipe, "--help"], ["-m", "kcode", "mbpp", "--help"]
    first, second = (subprocess.check_output([sys.executable, *command]) for command in commands)
    assert first == second != b""


def test_doctor_fails_an_interpreter_that_is_not_there(capfd):
    assert main(["doctor", "--python=/no/such/python"]) == 1
    assert "FIX  network" in capfd.readouterr().out
