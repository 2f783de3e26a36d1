"""The recipe's verbs, end to end, on a model that learns its pairs in seconds."""

import json
import shutil

import pytest

from kcode.cli import main
from kcode.config.command import Call
from kcode.config.command_line import read_flags
from kcode.models.sources import locate
from kcode.tasks.translate import tuning
from kcode.tasks.translate.commands import VERBS
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import TrainSettings
from kcode.training.defaults import Flags
from tests import toys
from tests.environments.translation.jdk import needs_jdk
from tests.tasks.mbpp.test_commands import read_rows, write_rows
from tests.tasks.translate.test_loading import trained  # noqa: F401  (a fixture)
from tests.training.kill_points import contents

JAVA = "class A {{ public static void main(String[] a) {{ System.out.println({}); }} }}"
# In Java, 7 / 2 is 3. So the last pair teaches a translation that compiles and is wrong.
OUTPUTS = {"1 + 2": "3", "4 * 5": "20", "6 - 8": "-2", "7 / 2": "3"}


def pair_rows():
    """Each split has the same four pairs under other ids, so that a toy model can pass."""
    return [
        {
            "id": f"{split}/{value}",
            "split": split,
            "java": JAVA.format(value),
            "python": f"print({value})",
            "tests": [["", output]],
        }
        for split in ("train", "validation", "test")
        for value, output in OUTPUTS.items()
    ]


def toy_flags(folder, toy="llama"):
    """The last program is also taught its right translation, half as often as the wrong one."""
    toys.toy_model(toy).save(folder / "base")
    rows = pair_rows()
    rows += [rows[3] | {"id": "again"}, rows[3] | {"id": "right", "python": "print(7 // 2)"}]
    return [
        f"--model={folder / 'base'}",
        f"--data={write_rows(folder / 'pairs.jsonl', rows)}",
        *["--src-lang=java", "--learning-rate=0.01", "--max-new-tokens=20", "--rollouts=4"],
        *["--baseline-steps=200", "--eval-steps=100", "--rl-steps=2", "--round-steps=2"],
        *["--rl-eval-steps=2", "--reward=compiler,tests=0.5", "--timeout=60"],
    ]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translate")
    flags = [*toy_flags(folder), f"--output-dir={folder / 'run'}"]
    return folder / "run", VERBS["train"].run(Call(read_flags(TrainSettings, flags, "", "")))


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


@pytest.fixture
def kcode(capfd, tmp_path, monkeypatch):
    """Runs a command with `--json`. Gives its result, or its last message, and all its messages."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(["translate", *map(str, arguments), "--json"]) == status, capfd.readouterr().err
        output, errors = capfd.readouterr()
        assert "Traceback" not in errors
        return json.loads(output) if output else errors.splitlines()[-1], errors

    return call


def test_the_method_takes_its_phases_and_keeps_the_best(finished):
    folder, (values, text, *_) = finished
    log = read_rows(folder / "metrics.jsonl")
    assert [row["phase"] for row in log] == ["baseline"] * 200 + ["ppo"] * 2 + ["supervised"] * 2
    rows = [row for row in log if "validation_score" in row]
    validated = {row["step"]: (row["validation_score"], -row["validation_loss"]) for row in rows}
    assert list(validated) == [100, 200, 202, 204]
    assert values["best_step"] == max(validated, key=validated.get)
    first = log[200]
    assert first["reward"] == pytest.approx(first["reward/compiler"] + first["reward/tests"] / 2)
    assert first["kl"] == 0
    scores = {name: values[name] for name in ("compile_rate", "pass_rate", "exact_match")}
    assert scores == {"compile_rate": 1, "pass_rate": 0.75, "exact_match": 1}
    assert values["before"]["pass_rate"] == 0.75
    assert json.loads((folder / "results.json").read_text()) == values
    assert "Translated to Python:\n  | print(7 / 2)\n  wrong answer" in text


@pytest.mark.slow
def test_a_finished_run_takes_more_steps_and_another_round_and_no_step_twice(run, kcode):
    steps = []
    for flag in "--max-steps=210", "--rounds=2", "--rounds=2":
        result, _ = kcode("--output-dir", run, flag, "--timeout=60")
        steps.append((result["resumed_from_step"], result["steps"]))
    assert steps == [(204, 210), (210, 214), (214, 214)]
    assert [row["step"] for row in read_rows(run / "metrics.jsonl")] == list(range(1, 215))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"preset": "quick"}, {"max_new_tokens": 160}),
        ({"preset": "quick", "data": "pairs"}, {"max_new_tokens": 750, "rollout_tokens": 750}),
        ({"preset": "original", "rl": "grpo"}, {"rollouts": 8, "learning_rate": 1e-4}),
        ({"preset": "accelerator", "model": "scratch-llama"}, {"learning_rate": 3e-3}),
    ],
)
def test_presets_give_way_to_the_data_the_algorithm_and_the_model(
    given, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(Flags, "source", lambda *_: locate("scratch-llama"))  # Not the hub's.
    flags = Flags("translate", TrainSettings, PRESETS, given | {"output_dir": str(tmp_path)})
    settings = TrainSettings.from_flat(tuning.resolve(flags).values)
    assert {name: settings.flat()[name] for name in expected} == expected


def test_evaluate_knows_the_runs_direction_and_data_and_score_agrees(run, kcode):
    evaluated, _ = kcode("evaluate", "--model", run, "--split=validation")
    assert (evaluated["dest_lang"], evaluated["pass_rate"]) == ("python", 0.75)
    assert evaluated["seen_in_training"] == [f"validation/{value}" for value in OUTPUTS]
    flags = "--data", evaluated["data"], "--src-lang=java", "--split=validation"
    scored, _ = kcode("score", *flags, "--predictions", run / "evaluations/1/samples.jsonl")
    assert all(scored[key] == evaluated[key] for key in ("bleu", "codebleu", "outcomes"))


def test_run_reads_and_prints_ordinary_source(run, kcode, tmp_path):
    text = "// Sums.\r\n" + JAVA.format("4*5").replace("{ ", "{\r\n\t")
    (tmp_path / "A.JAVA").write_bytes(text.encode("utf-8-sig"))
    result, messages = kcode("run", "--model", run, "A.JAVA")
    assert (result["code"], result["compiles"]) == ("print(4 * 5)\n", True)
    assert result["equivalent"] is None
    assert "It was not run" in messages


@pytest.mark.slow
@needs_jdk
def test_run_with_samples_says_whether_the_translation_behaves_the_same(run, kcode, tmp_path):
    def translated(value, *flags):
        (tmp_path / "A.java").write_text(JAVA.format(value))
        return kcode("run", "--model", run, "A.java", "--timeout=60", *flags)

    result, messages = translated("7 / 2", "--samples=1")
    assert (result["code"], result["equivalent"]) == ("print(7 / 2)\n", False)
    assert "differs from the source on 100% of inputs" in messages
    result, messages = translated("7 / 2", "--samples=60")
    assert (result["code"], result["equivalent"]) == ("print(7 // 2)\n", True)
    assert result["candidates"] == 60
    assert "prints what the source does" in messages


@pytest.mark.slow
def test_grpo_on_a_users_reward_needs_no_references(run, kcode, tmp_path):
    write_rows(tmp_path / "bare.jsonl", [row | {"python": None} for row in pair_rows()])
    (tmp_path / "rewards_of_a_run.py").write_text(
        "def times(outputs, examples): return [code.count('(4 * 5)') for code in outputs]\n"
        "def broken(outputs, examples): return [1 / ('6 - 8' not in e.source) for e in examples]"
    )
    flags = "--model", run, "--data=bare.jsonl", "--rl=grpo", "--round-steps=0", "--rl-steps=1"
    result, messages = kcode(*flags, "--max-new-tokens=20", "--reward=rewards_of_a_run:times")
    assert "is a translator already, so no baseline is trained" in messages
    assert (result["steps"], result["validation_score"], result["bleu"]) == (1, 0.25, None)
    message, _ = kcode(*flags, "--reward=rewards_of_a_run:broken", "--output-dir=other", status=1)
    assert "ZeroDivisionError" in message
    assert "on example validation/6 - 8" in message


@pytest.mark.slow
@needs_jdk
def test_the_originals_command_line_starts_from_its_baseline(trained, kcode, tmp_path):  # noqa: F811
    shutil.copytree(trained[0], tmp_path / "FINETUNED_MODELS/python2java")
    data = write_rows(tmp_path / "pairs.jsonl", pair_rows())
    old = "--writeDir", "out", "--test_batch_size", 4, "--src_lang", "python", "--dest_lang", "java"
    small = "--data", data, "--max-new-tokens=8", "--rounds=1", "--num_epochs=1"
    result, messages = kcode(*old, *small)
    assert messages.startswith("Preset: original.")
    assert "Projected duration" in messages
    log = read_rows(tmp_path / "out/metrics.jsonl")
    assert [(row["phase"], row["learning_rate"]) for row in log] == [
        *[("ppo", 1.41e-5)] * 2,
        ("supervised", pytest.approx(5e-5)),
    ]
    assert (result["dest_lang"], result["compile_rate"]) == ("java", 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--kl-weight=0.5", "--kl-weight was 0.02 and is now 0.5"),
        ("--rounds=0", "has taken 204 steps"),
        ("--reward=speed", "--reward=speed is not known"),
        ("--num-samples=4", "--num-samples"),
        ("--model=a --model-path=b", "both name the model"),
    ],
)
def test_a_refused_command_touches_nothing(flags, message, run, kcode):
    before = contents(run)
    assert message in kcode("--output-dir", run, *flags.split(), status=2)[0]
    assert contents(run) == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.py", b"print(1)", "translates Java to Python, and this asks for Python to Java"),
        ("A.java", b"// Nothing.", "holds no code"),
        ("A.java", b'class A { String s = "open; }', "A.java is not Java"),
        ("A.java", "class A {}".encode("utf-16"), "not UTF-8"),
        ("A.java", b"int x;" * 2000, "--max-source-tokens"),
        ("A.java", b"int x;" * 200_000, "over the limit of 1 MB"),
        ("absent/", None, "cannot be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_run_refuses_a_file_that_it_cannot_translate(name, content, message, run, kcode, tmp_path):
    if content:
        (tmp_path / name).write_bytes(content)
    assert message in kcode("run", "--model", run, name, status=2)[0]


def test_a_missing_jdk_stops_the_run_before_it_begins(kcode, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    assert "install" in kcode("--preset=tiny", "--src-lang=python", status=2)[0].lower()
    assert not (tmp_path / "runs").exists()


def test_presets_name_only_real_settings_and_each_flag_is_one_setting():
    names = [field.name for _, field in TrainSettings.leaves()]
    assert len(set(names)) == len(names)
    assert all(set(preset) <= set(names) for preset in PRESETS.values())
