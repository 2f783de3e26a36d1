"""What people pass on, a page or an export, holds no credential and no home folder."""

import json
import shlex
import sys

import pytest

from kcode.errors import InputError
from kcode.models import lora
from kcode.models.peft import save_adapter
from kcode.models.settings import LoraSettings
from kcode.models.sources import locate
from kcode.runs.folder import RunFolder
from kcode.runs.reports.card import model_card
from kcode.runs.reports.page import page
from kcode.runs.reports.run import Run
from kcode.tasks.kernel_synthesis.active.supplied import Command
from kcode.tasks.kernel_synthesis.observers import notifier
from kcode.tasks.kernel_synthesis.settings import TrainSettings
from kcode.training.preview import preview
from tests import toys

SECRET = "hunter2"
HOOK = f"-H 'Authorization: Bearer {SECRET}'"


def failing(event):
    raise OSError(f"401 Client Error for url: https://hooks.example/{SECRET}")


def test_the_hook_is_in_no_file_of_a_run_and_in_no_message(tmp_path, caplog):
    hook = f"{sys.executable} -Sc 'exit(3)' {HOOK}"
    settings = TrainSettings.from_flat({"notify": hook})
    with RunFolder(str(tmp_path)) as run:
        run.start("kernel_synthesis", settings, {})
        notifier(hook)({})
        notifier(f"{__name__}:failing")({})
    with pytest.raises(InputError) as refusal:
        notifier(f"absent-program {HOOK}")
    texts = [(tmp_path / name).read_text() for name in ("config.json", "train.log")]
    assert texts[1].count("--notify failed") == 2
    assert SECRET not in repr([texts, preview(settings, {}, []), refusal.value, caplog.text])


def test_a_label_command_is_told_of_without_its_arguments():
    assert SECRET not in Command(f"{sys.executable} {HOOK}", 1).description
    for command in f"absent-program {HOOK}", f"{HOOK} 'open":
        with pytest.raises(InputError) as refusal:
            Command(command, 1)
        assert SECRET not in str(refusal.value)


def test_a_page_hides_the_credentials_that_a_run_has_stored():
    settings = {"notify": f"curl {HOOK}", "data": [f"https://me:{SECRET}@host/a?sig={SECRET}"]}
    runs = [Run("a", {"recipe": "toy", "settings": s}, {}, [], []) for s in (settings, {})]
    for html in page(runs[:1]), page(runs):
        assert ("--notify" in html, "@host/a" in html, SECRET in html) == (True, True, False)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("/home/ann/My Code/src/", "src"),
        ("/home/ann", "~"),
        ("~/work/src", "src"),
        ("../../ann/src", "src"),
        ("/home/ann/src/**/*.py", "*.py"),
        ("/home/ann/a.jsonl,/home/ann/b.jsonl", "a.jsonl,b.jsonl"),
        ("gs://ann/runs/model", "model"),
        ("data/a.jsonl", "data/a.jsonl"),
        ("owner/model", "owner/model"),
        ("/* {text} */ // a / b", "/* {text} */ // a / b"),
    ],
)
def test_a_card_keeps_only_the_last_part_of_a_path(given, shown, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    flags = {"data": given, "pretrain_data": [given]}
    config = {"recipe": "toy", "flags": flags, "settings": flags | {"model": given}}
    config |= {"inputs": {"reward": {"constant": "ann"}}, "versions": {}}
    card = model_card(Run("a", config, {"steps": 1, "best_step": 1, "data": given}, [], []))
    command = shlex.split(card.split("```")[1])
    assert command == ["kcode", "toy", f"--data={shown}", f"--pretrain-data={shown}"]
    assert "ann" not in card


@pytest.mark.parametrize(
    ("where", "named"),
    [("ann", "models/base"), ("ann/work", "../models/base"), ("", "base"), ("elsewhere", "base")],
)
def test_an_adapter_names_its_base_without_the_home_folder(where, named, tmp_path, monkeypatch):
    for name in "ann/models/base", "ann/work", "elsewhere":
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "ann/models/base/config.json").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path / "ann"))
    monkeypatch.chdir(tmp_path / where)
    model = toys.toy_generator(next(iter(toys.CONFIGS)))
    lora.add_adapters(model, LoraSettings(lora_rank=1), seed=0)
    save_adapter(model, locate(str(tmp_path / "ann/models/base")), tmp_path)
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == named
