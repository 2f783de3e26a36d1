"""Training, perplexity and completion, end to end, on a model that learns its files in seconds."""

import json
import math
import os
import shutil
import sys

import pytest

from kcode.config.command import Call
from kcode.data.tokenizer import Tokenizer
from kcode.tasks.causal_lm.commands import VERBS
from kcode.tasks.causal_lm.generate import end_of
from kcode.tasks.causal_lm.presets import OLD_FLAGS, PRESETS
from kcode.tasks.causal_lm.settings import TrainSettings
from tests import toys
from tests.processes import command, simulated
from tests.tasks.mbpp.test_commands import read_rows, write_rows
from tests.training.kill_points import contents

PROMPT = 'def f(x):\n    """Twice the number that it is given, which may be a float or an int."""\n'
BODY = "    return x * 2\n"
FILES = {f"m{n}.py": f"{PROMPT}{BODY}\n# é{n}\n" for n in range(20)}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causal_lm")
    toys.toy_model("codegen").save(folder / "base")
    (folder / "src").mkdir()
    for name, text in FILES.items():
        (folder / "src" / name).write_text(text, "utf-8")
    given = {"model": str(folder / "base"), "data": str(folder / "src"), "lora_rank": 0}
    given |= {"learning_rate": 0.01, "max_steps": 120, "eval_steps": 60, "block_size": 128}
    given |= {"validation_fraction": 0.2, "cache_dir": str(folder / "cache")}
    return folder / "run", VERBS["train"].run(Call(given | {"output_dir": str(folder / "run")}))


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_training_lowers_the_perplexity_and_evaluate_agrees(finished, run, kcode):
    values, text, *_ = finished[1]
    assert values["perplexity"] < 2 < 100 < values["before"]["perplexity"]
    assert json.loads((run / "results.json").read_text()) == values
    assert f"{values['perplexity']:.4f}" in text
    evaluated, _ = kcode("evaluate", "--model", run)
    assert (evaluated["split"], evaluated["tokens"]) == ("validation", values["tokens"])
    assert evaluated["perplexity"] == pytest.approx(values["perplexity"], rel=1e-5)


def test_perplexity_equals_transformers_whatever_the_batch(
    finished, kcode, torch, transformers, tmp_path
):
    base, texts = finished[0].with_name("base"), list(FILES.values())[:5]
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    ids = torch.tensor([2, *(i for text in texts for i in [*tokenizer(text).input_ids, 2])])
    reference, nats = toys.torch_model(transformers, base), 0
    for start in range(0, len(ids) - 1, 50):  # It scores 50 of 51 ids, from the 50 before them.
        block = ids[None, start : start + 51]
        nats += reference(block, labels=block).loss.item() * (block.shape[1] - 1)
    assert (len(ids) - 1) % 50
    data = write_rows(tmp_path / "a.jsonl", [{"content": text} for text in texts])
    flags = "evaluate", "--model", base, "--data", data, "--text-field=content", "--block-size=50"
    for tokens in 50, 200:
        result, _ = kcode(*flags, f"--part-tokens={tokens}")
        assert result["perplexity"] == pytest.approx(math.exp(nats / (len(ids) - 1)), rel=1e-4)
        bits = nats / math.log(2) / len("".join(texts).encode())
        assert result["bits_per_byte"] == pytest.approx(bits, rel=1e-4)


def test_generate_completes_a_prompt_a_file_and_standard_input(run, kcode, tmp_path, monkeypatch):
    (tmp_path / "a.py").write_bytes(PROMPT.replace("\n", "\r\n").encode("utf-8-sig"))
    with (tmp_path / "a.py").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        for source in [PROMPT], ["--file=a.py"], []:
            result, _ = kcode("generate", "--model", run, "--max-new-tokens=30", *source)
            assert (result["code"], result["ended_by"]) == (f"{PROMPT}{BODY}\n", "stop_string")


@pytest.mark.parametrize(
    ("prompt", "kept", "rest"),
    [
        ("def f():\n", "    a\n\n    b", "\n\n\nc"),
        ("def f():\n", "    a  # b\n", "# c"),
        ("def f():\n", "    '''a'''\n", "'''b"),
        ("x = ", '"""a"""\n', '"""b'),
        ("x\n", "def a(): 1\ndefault = 1\nprint(1)\n", "def b(): 1"),
        ("x\n", "print(1)\n  print(2)\n", "print(3)"),
    ],
)
def test_codegens_stop_rules(prompt, kept, rest):
    assert (end_of(prompt, kept), end_of(prompt, kept + rest)) == (None, len(kept))


def test_tasks_that_were_trained_on_are_flagged(run, kcode, tmp_path):
    test = "def check(f):\n    assert f(4) == 8"
    rows = [{"task_id": "seen", "prompt": PROMPT}, {"task_id": "new", "prompt": "def f(x):\n"}]
    data = write_rows(tmp_path / "t.jsonl", [r | {"entry_point": "f", "test": test} for r in rows])
    result, _ = kcode("evaluate", "--model", run, "--data", data, "--max-new-tokens=30")
    assert (result["seen_in_training"], result["tasks"]) == (["seen"], 2)
    samples = run / "evaluations/1/samples.jsonl"
    assert (read_rows(samples)[0]["solution"], read_rows(samples)[0]["verdict"]) == (
        PROMPT + BODY,
        "passed",
    )
    assert kcode("score", "--data", data, "--samples", samples)[0]["outcomes"] == result["outcomes"]


@pytest.fixture
def old_command(finished, tmp_path):
    """10 blocks to train on, and 5 steps in each epoch."""
    tokenizer = Tokenizer.load(base := finished[0].with_name("base"))
    texts = [f"{n}{'?' * 30}" for n in range(10)]
    assert {len(tokenizer.encode(text)) for text in texts} == {31}
    write_rows(tmp_path / "train.json", [{"code": text} for text in texts])
    write_rows(tmp_path / "test.json", [{"code": "!?"}])
    return (
        f"--model_name_or_path {base} --block_size 32 --output_dir out --train_file train.json "
        "--validation_file test.json --num_train_epochs 1.5 --logging_steps 4 --save_steps 3 "
        "--per_device_train_batch_size 1 --gradient_accumulation_steps 2 --learning_rate 1e-2 "
        "--warmup_ratio 0.3 --max_steps -1 --do_train True --device cpu --recompute False"
    ).split()


@pytest.mark.slow
def test_the_originals_command_line_and_result_files(old_command, kcode, tmp_path):
    result, messages = kcode(*old_command, "--do_eval")
    assert messages.startswith("Preset: original.")
    out = tmp_path / "out"
    log = read_rows(out / "metrics.jsonl")
    # T = ⌈1.5 × 5⌉ = 8, and W = ⌊0.3 × 8⌋ = 2.
    rates = [0, 0.005, *(0.01 * (8 - t) / 6 for t in range(2, 8))]
    assert [row["learning_rate"] for row in log] == pytest.approx(rates)
    assert {row["tokens"] for row in log} == {64}
    assert sorted(os.listdir(out / "checkpoints")) == ["3", "6", "8"]
    files = {p.stem: json.loads(p.read_text()) for p in out.glob("*.json")}
    assert files["all_results"] == files["train_results"] | files["eval_results"]
    assert files["eval_results"]["perplexity"] == result["perplexity"]
    losses = [row["loss"] for row in log]
    assert files["train_results"]["train_loss"] == pytest.approx(sum(losses) / 8)
    first = files["trainer_state"]["log_history"][0]
    assert (first["global_step"], first["loss"]) == (4, pytest.approx(sum(losses[:4]) / 4))

    checkpoint = "--resume_from_checkpoint", "out/checkpoint-3"
    again, _ = kcode(*old_command, "--do_eval", *checkpoint, "--output_dir=other")
    assert (again["resumed_from_step"], again["perplexity"]) == (3, result["perplexity"])
    assert read_rows(tmp_path / "other/metrics.jsonl") == log

    evaluation = "--do_eval", "--model_name_or_path=out", "--validation_file=test.json"
    alone, _ = kcode(*evaluation, "--train_file=absent", "--block_size=32", "--output_dir=e")
    assert alone["perplexity"] == pytest.approx(result["perplexity"], rel=1e-5)
    assert sorted(os.listdir("e")) == [".written", "all_results.json", "eval_results.json"]

    (out / "notes.txt").write_text("mine")
    (tmp_path / "test.json").unlink()  # Training alone does not need it.
    before = contents(out)
    kcode(*old_command, "--overwrite_output_dir", "--text-field=absent", status=2)
    assert contents(out) == before
    other = "--lr_scheduler_type=constant", "--max_steps=2", "--save_total_limit=1"
    anew, _ = kcode(*old_command, "--overwrite_output_dir", *other)
    assert (anew["resumed_from_step"], anew["validation_loss"]) == (0, None)
    assert [row["learning_rate"] for row in read_rows(out / "metrics.jsonl")] == [0.01] * 2
    assert ((out / "notes.txt").exists(), (out / "eval_results.json").exists()) == (True, False)


@pytest.mark.slow
def test_the_originals_strategies_and_its_overwriting_of_a_folder(old_command, kcode, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "log.txt").write_text("mine")
    flags = "--evaluation_strategy=epoch --save_strategy=no --load_best_model_at_end --bf16 True"
    flags += " --fp16 False --per_device_eval_batch_size=3 --overwrite_output_dir"
    result, _ = kcode(*old_command, *flags.split())
    log = read_rows(out / "metrics.jsonl")
    losses = {row["step"]: row["validation_loss"] for row in log if "perplexity" in row}
    assert (list(losses), result["best_step"]) == ([5, 8], min(losses, key=losses.get))
    assert set(os.listdir(out / "checkpoints")) == {"8", str(result["best_step"])}
    assert json.loads((out / "config.json").read_text())["settings"]["precision"] == "bfloat16"
    alone, _ = kcode("--do_eval", "--validation_file=test.json", "--output_dir=out")
    assert (alone["model"], (out / "log.txt").read_text()) == ("out", "mine")


def test_a_corpus_that_has_changed_is_scored_without_what_was_trained_on(
    finished, run, kcode, tmp_path
):
    source = shutil.copytree(finished[0].with_name("src"), tmp_path / "src")
    config = json.loads((run / "config.json").read_text())
    config["settings"]["data"] = str(source)
    (run / "config.json").write_text(json.dumps(config))
    trained = finished[1].values
    for n, name in enumerate(FILES):
        (source / name).rename(source / f"renamed{19 - n}.py")
    copied, _ = kcode("evaluate", "--model", run, "--data", shutil.copytree(source, "copy"))
    assert copied["tokens"] == trained["tokens"]
    assert copied["seen_in_training"] == trained["seen_in_training"] == []
    assert copied["documents"] + copied["left_out_as_seen"] == 20

    for path in source.iterdir():
        path.write_text(f"{path.read_text('utf-8')}# edited\n", "utf-8")
    assert "none is held out" in kcode("evaluate", "--model", run, status=2)[0]
    whole, _ = kcode("evaluate", "--model", run, "--split=all")
    assert whole["documents"] == len(whole["seen_in_training"]) == 20
    task = {"task_id": "t", "prompt": "def f(x):\n", "entry_point": "f"}
    task["test"] = "def check(f): assert f(1) == 2"
    flags = "--data", write_rows(tmp_path / "t.jsonl", [task]), "--max-new-tokens=30"
    assert kcode("evaluate", "--model", run, *flags)[0]["seen_in_training"] is None
    (run / "trained_on.json").unlink()
    assert "has changed since the run" in kcode("evaluate", "--model", run, status=2)[0]
    shutil.rmtree(source)
    shutil.copytree(finished[0].with_name("src"), source)
    assert kcode("evaluate", "--model", run, *flags)[0]["seen_in_training"] == []


def test_a_block_is_lowered_to_the_positions_and_lora_trains(finished, kcode):
    flags = "--model", finished[0].with_name("base"), "--data", finished[0].with_name("src")
    result, messages = kcode(*flags, "--max-steps=4", "--learning-rate=0.01", "--part-tokens=1024")
    assert "The model has 128 positions, so blocks have that many, not 256" in messages
    assert "Training 32,768 of" in messages  # 2 layers × 16 × (256 + 128 + 320 + 320).
    assert result["perplexity"] < result["before"]["perplexity"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--block-size=64", "--block-size was 128 and is now 64"),
        ("--data=starter", "the data has changed"),
        ("--model=scratch-t5", "is an encoder-decoder"),
        ("--batch-size=2 --per_device_train_batch_size=2", "both set the batch"),
        ("--resume_from_checkpoint=run/checkpoints/7", "no checkpoint of step 7"),
        ("--model=run --overwrite_output_dir", "would delete --model"),
        ("evaluate --temperature=1", "--temperature does nothing on a corpus"),
        ("evaluate --protocol=evalplus --temperature=1", "fixes --temperature"),
        ("evaluate --protocol=evalplus --num-samples=2", "is greedy"),
        ("evaluate --split=test", "no files named for testing"),
        ("generate a --file=b", "both given"),
        ("generate --file=absent", "cannot be read"),
    ],
)
def test_a_refused_command_touches_nothing(flags, message, run, kcode):
    before = contents(run)
    assert message in kcode("--output-dir", run, *flags.split(), status=2)[0]
    assert contents(run) == before


def test_every_flag_of_the_original_is_known_and_presets_name_real_settings():
    old = """model_name_or_path train_file validation_file block_size overwrite_cache output_dir
        overwrite_output_dir do_train do_eval per_device_train_batch_size per_device_eval_batch_size
        gradient_accumulation_steps num_train_epochs max_steps learning_rate lr_scheduler_type
        warmup_steps warmup_ratio adam_beta1 adam_beta2 adam_epsilon weight_decay max_grad_norm
        logging_steps save_steps save_total_limit evaluation_strategy load_best_model_at_end
        eval_steps save_strategy resume_from_checkpoint fp16 bf16 recompute dataloader_drop_last
        seed device"""
    names = [field.name for _, field in TrainSettings.leaves()]
    assert len(set(names)) == len(names)
    assert {OLD_FLAGS.get(name, name) for name in old.split()} <= set(names)
    assert all(set(preset) <= set(names) for preset in PRESETS.values())


@pytest.mark.slow
def test_four_sharded_devices_agree_with_one(finished, kcode, tmp_path):
    flags = [
        f"--{flag}={finished[0].with_name(name)}"
        for flag, name in [("model", "base"), ("data", "src")]
    ]
    flags += ["--max-steps=3", "--batch-size=6", "--lora-rank=0", "--block-size=32"]
    one, _ = kcode(*flags)
    flags += ["--shard-weights", "--output-dir=four", "--cache-dir=cache", "--part-tokens=32"]
    four = command("causal_lm", *flags, "--json", env=simulated(4)).result()
    for key in "train_loss", "validation_loss":
        assert four[key] == pytest.approx(one[key], rel=1e-5)


@pytest.mark.slow
def test_a_run_moves_onto_a_mesh_of_two_axes_and_off_it(finished, kcode, tmp_path):
    toys.toy_model("llama").save(tmp_path / "base")
    flags = ["--model=base", f"--data={finished[0].with_name('src')}", "--cache-dir=cache"]
    flags += ["--batch-size=4", "--lora-rank=0", "--block-size=32", "--learning-rate=0.01"]
    mesh = "--output-dir=moved", "--shard-weights", "--tensor-parallel=2", "--json"
    for steps in "--max-steps=2", "--max-steps=4", "--max-steps=6":
        stayed, _ = kcode(*flags, steps, "--output-dir=stayed")
        if steps.endswith("4"):
            moved = command("causal_lm", *flags, steps, *mesh, env=simulated(4)).result()
        else:
            plain = "--output-dir=moved", "--no-shard-weights", "--tensor-parallel=1"
            moved, _ = kcode(*flags, steps, *plain)
        for key in "train_loss", "validation_loss":
            assert moved[key] == pytest.approx(stayed[key], rel=1e-5)
    assert moved["resumed_from_step"] == 4
