import json

import pytest

from kcode.cli import main
from kcode.config.command_line import read_flags
from kcode.config.flags import OLD_FLAG_USED
from kcode.errors import InputError
from kcode.runs.folder import RunFolder
from kcode.tasks.causal_lm.commands import VERBS as CAUSAL_VERBS
from kcode.tasks.mbpp.commands import VERBS

TOML = """# Tuned by hand.
max-steps = 3
Learning_Rate = 1e-3
remat = false
lora_targets = ["q_proj", "v_proj"]
stop = ["a,b", "--c"]
"""
MEANT = {
    "max_steps": 3,
    "learning_rate": 1e-3,
    "remat": False,
    "lora_targets": ["q_proj", "v_proj"],
    "stop": ["a,b", "--c"],
}


@pytest.fixture
def given(tmp_path):
    def read(name, content, *flags, verb=VERBS["train"]):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        words = ["--config", str(tmp_path / name), *flags]
        return read_flags(verb.settings, words, "kcode", "", verb.old_flags)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", TOML),
        ("A.TOML", "\ufeff" + TOML.replace("\n", "\r\n\r\n")),
        ("a.json", json.dumps(MEANT | {"model": None})),
        ("a.json", json.dumps(MEANT | {"max_steps": "3", "lora_targets": "q_proj,v_proj"})),
    ],
)
def test_a_file_gives_what_its_flags_would(given, name, content):
    assert given(name, content) == MEANT


def test_flags_and_later_files_replace_a_value_and_do_not_extend_it(given, tmp_path):
    (tmp_path / "b.json").write_text('{"max_steps": 5, "lora_targets": []}')
    found = given("a.toml", TOML, "--stop=d", "--remat", f"--config={tmp_path}/b.json")
    assert found == MEANT | {"stop": ["d"], "remat": True, "max_steps": 5, "lora_targets": []}
    assert "max_steps" not in given("a.toml", TOML, "--epochs=2")


def test_a_verbs_own_word_and_old_names(given):
    assert given("a.toml", 'task = "--help me"', verb=VERBS["generate"]) == {"task": "--help me"}
    found = given("a.json", '{"model_name_or_path": "x"}', verb=CAUSAL_VERBS["train"])
    assert found == {"model": "x", OLD_FLAG_USED: True}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "seed: 1", "must be a .toml or a .json"),
        ("a.toml", "max_step = 1", "did you mean --max-steps"),
        ("a.toml", "seed = 1.5", "invalid int value: '1.5'"),
        ("a.toml", "seed = [1, 2]", "takes one value"),
        ("a.toml", "[training]\nseed = 1", "`training` is nested"),
        ("a.toml", "max_steps = 1\nmax-steps = 2", "given twice"),
        ("a.toml", "config = 'b.toml'", "belongs on the command line"),
        ("a.toml", "seed: 1", "not valid TOML.*line 1"),
        ("a.toml", "seed = 1".encode("utf-16"), "not UTF-8"),
        ("a.json", '{"seed": 1, "seed": 2}', "`seed` occurs twice"),
        ("a.json", "[1]", "must hold one object"),
        pytest.param("a.json", " " * 2**21, "over the limit", id="large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(given, name, content, message):
    with pytest.raises(InputError, match=f"--config=.*{name}.*{message}"):
        given(name, content)


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Takes `train` as far as its `config.json`, and gives that."""
    monkeypatch.chdir(tmp_path)
    start = RunFolder.start

    def start_and_stop(*arguments):
        start(*arguments)
        raise KeyboardInterrupt

    def run(command, folder):
        assert main([*command.split(), f"--output-dir={folder}"]) == 130
        config = json.loads((tmp_path / folder / "config.json").read_text())
        assert config["settings"].pop("output_dir") == folder
        return config

    monkeypatch.setattr(RunFolder, "start", start_and_stop)
    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "mbpp --rl=grpo --rollouts=8 --group-size=2 --limit=2",
        "causal_lm --per_device_train_batch_size=3 --gradient_accumulation_steps=2 --eval_steps=5",
        "translate --model=scratch-llama --epochs=2 --learning-rate=0.003",
        "code_search --loss=margin --margin=0.3 --epochs=2",
        "kernel_synthesis --filler=causal --hidden-size=32",
    ],
)
def test_a_runs_own_config_repeats_it_and_flags_change_it(command, started):
    first, recipe = started(f"{command} --preset=tiny --seed=7", "first"), command.split()[0]
    again = started(f"{recipe} --config=first/config.json --eval-steps=77", "again")
    assert again["settings"] == first["settings"] | {"eval_steps": 77}
    assert again["inputs"] == first["inputs"]


@pytest.mark.parametrize(
    ("command", "version", "message"),
    [
        ("causal_lm", 1, "only `kcode mbpp train` repeats"),
        ("mbpp evaluate", 1, "give its folder as --model"),
        ("mbpp", 2, "Upgrade kcode"),
    ],
)
def test_a_config_of_another_command_or_release(command, version, message, tmp_path, capfd):
    config = {"format_version": version, "recipe": "mbpp", "settings": {}, "inputs": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = f"--config={tmp_path}/config.json", f"--output-dir={tmp_path}/run"
    assert main([*command.split(), *flags]) == 2
    assert message in capfd.readouterr().err
