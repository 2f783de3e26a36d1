"""The recipe's verbs, end to end, on a model that learns its tasks in seconds."""

import json
import shutil

import pytest

from kcode.cli import main
from kcode.config.command import Call
from kcode.tasks.mbpp.commands import VERBS
from tests import toys
from tests.tasks.mbpp import task_files
from tests.training.kill_points import contents

BODIES = {"inc": "x + 1", "dbl": "x * 2", "neg": "-x", "sqr": "x * x"}
ANSWERS = {"inc": 6, "dbl": 10, "neg": -5, "sqr": 25}


def task_rows():
    """Each split has the same four functions under other ids, so that a toy model can pass."""
    return [
        {
            "name": f"{split}/{name}",
            "split": split,
            "ask": name,
            "code": f"def f(x):\r\n\treturn {body}",
            "tests": [f"assert f(5) == {ANSWERS[name]}"],
        }
        for split in ("train", "validation", "test")
        for name, body in BODIES.items()
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run folder, the flags that made it, and its result."""
    folder = tmp_path_factory.mktemp("mbpp")
    toys.toy_model("llama").save(folder / "base")
    given = {
        "model": str(folder / "base"),
        "data": write_rows(folder / "tasks.jsonl", task_rows()),
        "text_field": "ask",
        "id_field": "name",
        "prompt": "{text}\n",
        "targets": "stored",
        "lora_rank": 0,
        "learning_rate": 0.01,
        "max_steps": 120,
        "eval_steps": 60,
        "max_new_tokens": 32,
    }
    result = VERBS["train"].run(Call(given | {"output_dir": str(folder / "run")}))
    return folder / "run", given, result


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


@pytest.fixture
def kcode(capfd, tmp_path, monkeypatch):
    """Runs a command with `--json`. Gives its result, or its last message, and all its messages."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(["mbpp", *map(str, arguments), "--json"]) == status, capfd.readouterr().err
        output, errors = capfd.readouterr()
        assert "Traceback" not in errors
        assert bool(output) == (status == 0)
        return json.loads(output) if output else errors.splitlines()[-1], errors

    return call


def test_training_learns_and_reports(finished):
    folder, _, (values, text, *_) = finished
    assert (values["steps"], values["resumed_from_step"], values["tasks"]) == (120, 0, 4)
    assert (values["before"]["pass@1"], values["pass@1"]) == (0, 1)
    assert values["validation_loss"] < 0.1 < 5 < values["before"]["validation_loss"]
    assert values["train_loss"] < 0.5
    assert json.loads((folder / "results.json").read_text()) == values
    assert f"<td>{values['pass@1']:.3f} <small>" in (folder / "report.html").read_text()
    for name in "report.html", "model/README.md":
        assert "4 of the scored examples were seen in training" in (folder / name).read_text()
    codes = [row["completion"] for row in read_rows(folder / "samples.jsonl")]
    assert sorted(codes) == sorted(row["code"] for row in task_rows()[:4])
    assert "0.000 (0.000 to 0.490)    1.000 (0.510 to 1.000)" in text
    assert "Task test/dbl: dbl\n  | def f(x):\n  | \treturn x * 2\n  passed" in text
    for name in "config.json", "checkpoints", "model/kcode.json", "train.log", "tensorboard":
        assert (folder / name).exists()


def test_a_finished_run_keeps_its_settings_does_not_train_again_and_extends(run, kcode):
    model = (run / "model/model.safetensors").read_bytes()
    result, messages = kcode(
        "--output-dir", run, "--limit", 2, "--accumulation", 2, "--max-new-tokens", 8
    )
    assert messages.startswith("Preset: quick, with the settings of the run")
    assert (result["steps"], result["resumed_from_step"]) == (120, 120)
    assert (result["tasks"], result["before"]["tasks"]) == (2, 2)
    assert (run / "model/model.safetensors").read_bytes() == model

    result, messages = kcode("--output_dir", run, "--max_steps", 125, "--max-new-tokens", 8)
    assert "planned anew" in messages
    assert (result["steps"], result["resumed_from_step"]) == (125, 120)
    assert [row["step"] for row in read_rows(run / "metrics.jsonl")] == list(range(1, 126))


def test_evaluate_reads_the_data_as_the_run_did_and_score_agrees(run, kcode, tmp_path):
    sampling = "--temperature", 1.2, "--num-samples", 25, "--max-new-tokens", 32
    evaluated, _ = kcode("evaluate", "--model", run / "model", *sampling)
    assert (evaluated["tasks"], evaluated["samples"], evaluated["split"]) == (4, 100, "test")
    assert 0 < evaluated["pass@1"] == pytest.approx(evaluated["outcomes"]["passed"] / 100)
    assert evaluated["pass@1"] < evaluated["pass@5"]

    data = "--data", evaluated["data"], "--text-field", "ask", "--id-field", "name"
    scored, _ = kcode("score", *data, "--samples", run / "evaluations/1/samples.jsonl")
    assert all(scored[key] == evaluated[key] for key in ("tasks", "pass@1", "pass@5", "outcomes"))
    assert (tmp_path / "runs/mbpp/evaluations/1/results.json").exists()


def test_generate(run, kcode):
    command = "generate", "--model", run, "--max-new-tokens", 32
    result, _ = kcode(*command, "sqr", "--test", "assert f(3) == 9", "--test", "assert f(2) == 5")
    assert (result["code"], result["verdict"]) == ("def f(x):\r\n\treturn x * x", "wrong_answer")
    result, _ = kcode(*command, "neg", "--signature", "g(x)")
    assert result["code"].startswith("def g(x):")
    assert "verdict" not in result
    opened = "--prompt={text}\n{signature}", "--test", "assert f(3) == 6"
    assert kcode(*command, "dbl", *opened)[0]["verdict"] == "passed"


def test_score_counts_each_verdict_of_the_tasks_that_occur(kcode, tmp_path):
    tasks = [
        {"id": n, "text": "One.", "code": "x = 1", "tests": "assert x == 1"} for n in (1, 2, 3)
    ]
    tasks[1]["code"] = "x = 0"
    samples = [("1", "x = 1"), (1, "x = 2"), (2, "x ="), (2, "y = 1"), (2, "x = 1"), (2, "x = 1")]
    rows = [{"task_id": task, "completion": code} for task, code in samples]
    files = write_rows(tmp_path / "t.jsonl", tasks), write_rows(tmp_path / "s.jsonl", rows)
    result, messages = kcode("score", "--data", files[0], "--samples", files[1])
    assert (result["tasks"], result["pass@1"]) == (2, 0.5)
    assert result["pass@2"] == pytest.approx((1 + 5 / 6) / 2)
    counts = {"passed": 3, "wrong_answer": 1, "syntax_error": 1, "error": 1}
    assert {verdict: n for verdict, n in result["outcomes"].items() if n} == counts
    assert result["failing_references"] == ["2"]
    assert "1 of 2 reference solutions fail" in messages


@pytest.mark.slow
def test_an_encoder_decoder_from_scratch_with_rows_that_are_too_long(kcode, tmp_path):
    rows = [row | {"text": row["ask"]} for row in task_rows()]
    rows[0]["code"] += "".join(f"\nx{n} = {n}" for n in range(400))
    rows[-1]["text"] = " ".join(map(str, range(900)))
    flags = "--preset=tiny", "--max-steps=2", "--fp16", "--remat", "--max-new-tokens=4"
    result, messages = kcode("--data", write_rows(tmp_path / "t.jsonl", rows), *flags)
    assert messages.startswith("Preset: tiny.\n--fp16 selects bfloat16")
    assert (result["too_long"], result["prompts_shortened"]) == ({"train": 1, "validation": 0}, 1)
    assert "1 of 4 train tasks are over 512 tokens" in messages
    assert "1 of 4 prompts are over 512 tokens" in messages


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning-rate=0.02", "--learning-rate was 0.01 and is now 0.02"),
        ("--max-steps=100", "has taken 120 steps"),
        ("--preset=tiny", '--preset was "quick" and is now "tiny"'),
        ("--data=changed.jsonl", "the data has changed"),
        ("--model=other", "the model has changed"),
        ("--data=absent.jsonl", "--data=absent.jsonl is not a file"),
        ("--data=malformed.jsonl", "malformed.jsonl, line 2"),
        ("--data=repeated.jsonl", "train/inc is already used"),
        ("--data=only-test.jsonl", "The train split of"),
        ("--model=./absent", "--model=./absent is not a folder"),
        ("--model=mamba", "model_type 'mamba'"),
    ],
)
def test_a_refused_command_touches_nothing(flags, message, run, kcode, tmp_path):
    rows = task_rows()
    write_rows(tmp_path / "changed.jsonl", rows[1:])
    write_rows(tmp_path / "repeated.jsonl", rows + rows[:1])
    write_rows(tmp_path / "only-test.jsonl", rows[8:])
    (tmp_path / "malformed.jsonl").write_text(json.dumps(rows[0]) + "\n{oops\n")
    (tmp_path / "mamba").mkdir()
    (tmp_path / "mamba/config.json").write_text('{"model_type": "mamba"}')
    shutil.copytree(run / "model", tmp_path / "other")
    before = contents(run)
    assert message in kcode("--output-dir", run, flags, status=2)[0]
    assert contents(run) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset=tiny", "--lora-rank=2", "--lora-targets=q_proj"], "'q_proj' matches no"),
        (["--preset=tiny", "--lora-targets=q,v"], "--lora-targets=q,v does nothing"),
        (["--preset=tiny", "--max-target-tokens=2"], "All train tasks are over 512 tokens"),
        (["--preset=tiny", "--text-field=ask"], "--text-field"),
        (["evaluate"], "There is no run in runs/mbpp"),
        (["generate", "--model=scratch-t5", "x", "--test=f(1) == 2"], "put `assert` in front"),
        (["generate", "--model=scratch-t5", "x", "--signature=f(("], "is not one"),
        (["score", "--samples=s.jsonl"], "the task id 7 is not in kcode's starter tasks"),
    ],
)
def test_bad_input_leaves_no_folder(arguments, message, kcode, tmp_path):
    write_rows(tmp_path / "s.jsonl", [{"task_id": 7, "completion": ""}])
    assert message in kcode(*arguments, status=2)[0]
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_reworded_task_file_is_scored_on_the_tasks_that_the_run_held_out(
    finished, kcode, tmp_path
):
    data = write_rows(tmp_path / "t.jsonl", [task_files.row(n) for n in range(30)])
    flags = "--model", finished[1]["model"], "--data", data, "--max-steps=1", "--lora-rank=0"
    kcode(*flags, "--max-new-tokens=1", "--prompt={text}")
    held_out = {one["task_id"] for one in read_rows(tmp_path / "runs/mbpp/samples.jsonl")}
    write_rows(tmp_path / "t.jsonl", [task_files.row(n, text=f"Give {n} back.") for n in range(30)])
    result, _ = kcode("evaluate")
    scored = read_rows(tmp_path / "runs/mbpp/evaluations/1/samples.jsonl")
    assert {one["task_id"] for one in scored} == held_out
    assert (result["seen_in_training"], result["left_out_as_seen"]) == ([], 3)
