import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from kcode.cli import RECIPES, main
from kcode.flags import read_flags
from kcode.settings import flag
from kcode.tasks.mbpp.commands import VERBS
from kcode.tasks.mbpp.settings import PRESETS, TrainSettings

RECIPE_FOLDER = Path(__file__).parents[1] / "recipes"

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

# For each recipe that has `score`, a record of its data and an output that passes.
SCORED = {
    "mbpp": (
        {"task_id": 1, "text": "Set x.", "code": "x = 1", "test_list": ["assert x == 1"]},
        '{"task_id": 1, "completion": "x = 1"}',
    ),
    "causal_lm": (
        {"task_id": "a", "prompt": "def f():", "entry_point": "f", "test": "check = callable"},
        '{"task_id": "a", "completion": " pass"}',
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


def test_presets_name_only_real_settings():
    names = {field.name for _, field in TrainSettings.leaves()}
    assert all(set(preset) <= names for preset in PRESETS.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mbp", "mbp is not a command; use mbpp"),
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


@pytest.mark.parametrize("recipe", RECIPES)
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
    assert not imported & {"jax", "jaxlib", "keras", "orbax", "tensorflow_datasets", "torch"}


def test_the_recipe_is_the_same_program():
    recipe = RECIPE_FOLDER / "mbpp.py"
    commands = [recipe, "--help"], ["-m", "kcode", "mbpp", "--help"]
    first, second = (subprocess.check_output([sys.executable, *command]) for command in commands)
    assert first == second != b""


def test_doctor(capfd):
    status = main(["doctor", "--json"])
    report = json.loads(capfd.readouterr().out)
    assert status == (0 if report["ok"] else 1)
    assert {"jax", "keras", "network", "file writes"} <= {f["name"] for f in report["findings"]}
    assert main(["doctor", "--python=/no/such/python"]) == 1
    assert "FIX  network" in capfd.readouterr().out
