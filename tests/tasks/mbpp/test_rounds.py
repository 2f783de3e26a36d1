"""`--rl=rft`, `--rl=dpo` and `--teacher`, on a toy model that has to be taught four functions."""

# ruff: noqa: F811  (`kcode` is a fixture)

import json
import os
import shutil
import signal

import pytest

from kcode.config.command import Call
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.tasks.mbpp.commands import VERBS
from kcode.training import rounds, sampler
from tests import toys
from tests.processes import command
from tests.rollouts.endpoint.stand_in import StandIn
from tests.tasks.mbpp.test_commands import BODIES, kcode, read_rows, write_rows  # noqa: F401
from tests.training.test_devices import free_address

ANSWERS = {"inc": (4, 6), "dbl": (6, 10), "neg": (-3, -5), "sqr": (9, 25)}
SHORT = {"max_steps": 2, "eval_steps": 1}
FLAGS = {"prompt": "{text}\n", "lora_rank": 0, "learning_rate": 0.01, "max_new_tokens": 32}


def tasks(path):
    """They have no solutions."""
    rows = [
        {"text": name, "split": split, "tests": [f"assert f(3) == {a}", f"assert f(5) == {b}"]}
        for split in ("train", "validation", "test")
        for name, (a, b) in ANSWERS.items()
    ]
    return write_rows(path, rows)


def reply(request):
    """Right in two ways for two seeds in three, and never for `sqr`."""
    name, seed = request.text.split()[0], request.body["seed"] % 3
    body = BODIES[name] if seed and name != "sqr" else "0"
    return f'```python\ndef f(x):\n  "Number {seed}."\n  return ({body})  # {seed}\n```'


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run under a served teacher, its flags and result, and what the teacher was asked."""
    folder = tmp_path_factory.mktemp("rounds")
    toys.toy_model("llama").save(folder / "base")
    given = FLAGS | {"model": str(folder / "base"), "data": tasks(folder / "tasks.jsonl")}
    given |= {"rl": "rft", "teacher": "coder", "max_steps": 120, "eval_steps": 60}
    with StandIn() as server:
        server.answer = reply
        url = server.url.replace("//", "//me:hush@")
        result = VERBS["train"].run(
            Call(given | {"base_url": url, "output_dir": str(folder / "run")})
        )
    return folder / "run", given, result.values, server.requests


def words(given):
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def test_a_model_learns_what_its_teacher_got_right_and_nothing_else(taught):
    run, _, values, requests = taught
    assert (values["before"]["pass@1"], values["pass@1"]) == (0, 0.75)
    assert values["validation_pass_rate"] == 0.75
    assert {row["text"]: row["completion"] for row in read_rows(run / "verified.jsonl")} == {
        name: f"def f(x):\n    return {BODIES[name]}\n" for name in ("inc", "dbl", "neg")
    }
    logged = [row for row in read_rows(run / "metrics.jsonl") if "samples" in row]
    assert [(row["step"], row["solved_tasks"]) for row in logged] == [(1, 3), (61, 3)]
    assert sum(row["samples"] for row in logged) == len(requests)
    assert not any(b"hush" in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_the_verified_programs_are_a_file_that_scores(taught, kcode):
    run, given, *_ = taught
    result, _ = kcode("score", "--data", given["data"], "--samples", run / "verified.jsonl")
    assert (result["samples"], result["pass@1"]) == (3, 1)


def test_a_finished_run_needs_no_teacher_until_it_is_extended(taught, kcode, tmp_path):
    run = shutil.copytree(taught[0], tmp_path / "run")
    assert kcode("--output-dir", run)[0]["pass@1"] == 0.75
    assert "give its --base-url again" in kcode("--output-dir", run, "--max-steps=121", status=2)[0]
    (run / "attempts/0.json").write_text("[{}]")
    assert "Delete it" in kcode("--output-dir", run, "--max-steps=121", status=2)[0]


def test_a_teacher_that_fails_loses_no_finished_sample(taught, kcode, tmp_path):
    run, given, _, requests = taught
    with StandIn() as server:
        server.script, server.answer = [reply] * 5, (400, {"error": {"message": "Out of credit."}})
        flags = *words(given | SHORT), "--base-url", server.url, "--concurrency=1"
        assert "5 of 16 replies are kept" in kcode(*flags, status=2)[0]
        server.answer = reply
        kcode(*flags)
    assert len(server.requests) == len(requests) + 1
    for name in "attempts/0.json", "attempts/2.json", "verified.jsonl":
        assert (tmp_path / "runs/mbpp" / name).read_bytes() == (run / name).read_bytes()


def test_a_local_teacher(taught, kcode, tmp_path):
    run, given, *_ = taught
    kcode(
        *words(given | SHORT | {"teacher": run, "rollout_tokens": 32, "rollout_temperature": 0.3})
    )
    assert read_rows(tmp_path / "runs/mbpp/verified.jsonl") == read_rows(run / "verified.jsonl")


def own_samples(taught, rl):
    """The taught model goes on by itself."""
    run, given, *_ = taught
    flags = FLAGS | {"model": run, "data": given["data"], "lora_rank": 4, "rl": rl}
    flags |= {"max_steps": 8, "eval_steps": 4, "learning_rate": 0.003, "split": "train"}
    return words(flags | {"rollout_temperature": 1.3, "rollout_tokens": 32})


@pytest.mark.slow
def test_dpo_starts_as_its_own_reference_and_learns_to_prefer_passes(taught, kcode, tmp_path):
    kcode(*own_samples(taught, "dpo"))
    log = read_rows(tmp_path / "runs/mbpp/metrics.jsonl")
    assert 0.693147 < log[0]["loss"] < 0.8  # That is log 2, and the passes are likely already.
    assert log[3]["loss"] < 0.68


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_bits_and_samples_nothing_twice(
    taught, kcode, tmp_path, monkeypatch
):
    flags = *own_samples(taught, "rft"), "--save-steps=1"
    write, drawn, stops = EnginePolicy.write, [], set()

    def noting(self, tasks, prompts, keys=None, *rest):
        drawn.extend(keys or ())
        if keys and len(drawn) in stops:
            os.kill(os.getpid(), signal.SIGTERM)
        return write(self, tasks, prompts, keys, *rest)

    monkeypatch.setattr(EnginePolicy, "write", noting)
    monkeypatch.setattr(sampler, "_WAVE", 8)
    kcode(*flags, "--output-dir=whole")
    once = drawn.copy()
    drawn.clear()
    stops.update((2, len(once)))  # In the first wave, and in the second round.
    for _ in stops:
        assert "Saved the samples so far" in kcode(*flags, "--output-dir=broken", status=130)[1]
    assert kcode(*flags, "--output-dir=broken")[0]["resumed_from_step"] == 4
    shutil.rmtree(tmp_path / "broken/checkpoints/8")  # As if it had been killed inside a round.
    assert kcode(*flags, "--output-dir=broken")[0]["resumed_from_step"] == 7
    assert drawn == once
    for name in "model/model.safetensors", "metrics.jsonl", "verified.jsonl":
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_nothing_is_trained_when_no_sample_passes(taught, kcode, tmp_path):
    given = {name: value for name, value in taught[1].items() if name != "teacher"}
    message, _ = kcode(*words(given), "--rollout-tokens=32", status=1)
    assert "None of 32 samples passes" in message
    assert "--teacher" in message
    assert not (tmp_path / "runs/mbpp/model").exists()
    assert len(json.loads((tmp_path / "runs/mbpp/attempts/1.json").read_text())) == 16


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--teacher=big", "use --rl=rft"),
        ("--rl=dpo --teacher=big", "use --rl=rft"),
        ("--rl=rft --teacher=scratch-t5", "has random weights"),
        ("--rl=rft --base-url=http://127.0.0.1:9/v1", "name a served model with --teacher"),
        ("--rl=rft --concurrency=2", "without --base-url"),
        ("--rl=rft --reward=tests", "drop it, or use --rl=ppo or --rl=grpo"),
        ("--rl=grpo --keep-per-task=2", "use --rl=rft or --rl=dpo"),
        ("--rl=dpo --lora-rank=0", "switches them off"),
        ("--rl=dpo --kl-weight=0", "learns nothing"),
    ],
)
def test_what_cannot_work_is_refused(flags, message, kcode, tmp_path):
    assert message in kcode("--preset=tiny", *flags.split(), status=2)[0]
    assert not (tmp_path / "runs").exists()


def test_a_repair_that_passes_is_learned_as_a_repair_and_as_a_solution(
    taught, kcode, tmp_path, monkeypatch
):
    def careless(request):
        body = BODIES[request.text.split()[0]] if "fails with" in request.text else "0"
        return f"```python\ndef f(x): return {body}\n```"

    def noting(policy, environment, task, solution, **others):
        lessons.append((task.text, others.get("repairs"), solution))
        return demonstration(policy, environment, task, solution, **others)

    lessons, demonstration = [], rounds.demonstration
    monkeypatch.setattr(rounds, "demonstration", noting)
    with StandIn() as server:
        server.answer = careless
        kcode(*words(taught[1] | SHORT), "--base-url", server.url, "--repair-turns=1")
    plain, repair = (lesson[1:] for lesson in lessons if lesson[0] == "inc")
    assert plain == (None, "def f(x):\n    return x + 1\n")
    assert (repair[0].code, repair[1]) == ("def f(x):\n    return 0\n", plain[1])
    assert len(read_rows(tmp_path / "runs/mbpp/verified.jsonl")) == 4


COUNTING = """
import atexit, sys
from kcode.environments.programs.functions import Functions
judge, counts = Functions.judge, []
Functions.judge = lambda self, episodes: counts.append(len(episodes)) or judge(self, episodes)
atexit.register(lambda: print("judged at once:", max(counts), file=sys.stderr))
"""


@pytest.mark.slow
def test_two_hosts_each_judge_half_of_the_samples(taught, tmp_path):
    flags = *own_samples(taught, "dpo"), "--max-steps=1", f"--output-dir={tmp_path}", "--device=cpu"
    flags += f"--coordinator={free_address()}", "--num-processes=2"
    pair = [command("mbpp", *flags, f"--process-id={n}", prelude=COUNTING) for n in "01"]
    for process in pair:
        assert "judged at once: 8\n" in process.communicate()[1]
        assert process.returncode == 0
    attempts = json.loads((tmp_path / "attempts/0.json").read_text())
    assert len(attempts) == 16  # Four of each task.
    assert 0 < sum(one["passed"] for one in attempts) < 16
