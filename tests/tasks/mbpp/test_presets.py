"""`quick` has settings of its own on `tally`, which reach no other data and no earlier run."""

import json
import types
from pathlib import Path

import pytest

from kcode.config.command import Call
from kcode.data.tally import LIBRARY
from kcode.errors import InputError
from kcode.tasks.mbpp import checks, inference, tuning
from kcode.tasks.mbpp.settings import PRESETS, TrainSettings
from kcode.training.defaults import Flags
from tests.rollouts.endpoint.stand_in import StandIn

RELEASED = json.loads((Path(__file__).parents[2] / "stored/format-1/mbpp/config.json").read_text())
KEYS = "data", "max_steps", "eval_steps", "learning_rate", "limit", "validation_limit"


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.setattr(Flags, "source", lambda *_: types.SimpleNamespace(folder="there"))
    monkeypatch.setattr(tuning, "is_encoder_decoder", lambda source: False)

    def resolved(**given):
        flags = Flags("mbpp", TrainSettings, PRESETS, given | {"output_dir": str(tmp_path)})
        return tuple(map(tuning.resolve(flags).values.get, KEYS))

    return resolved


def store(folder, **settings):
    config = RELEASED | {"settings": RELEASED["settings"] | settings}
    (folder / "config.json").write_text(json.dumps(config))


def test_only_tally_has_the_longer_and_faster_training(resolve):
    assert resolve() == resolve(data="tally") == ("tally", 80, 80, 1.5e-3, 100, 16)
    for data in "starter", "mbpp", "mine.jsonl":
        assert resolve(data=data) == (data, 32, 32, 5e-4, 50, None)
    assert resolve(model="another/model")[3] == 5e-4
    assert resolve(lora_rank=0)[3] == 5e-5
    assert resolve(rl="rft")[-1] is None
    assert resolve(preset="tiny")[:3] == (None, 100, 50)


def test_a_run_of_quick_on_the_starter_tasks_keeps_its_settings(resolve, tmp_path):
    own = {"max_steps": 32, "eval_steps": 32, "learning_rate": 5e-4, "limit": 50}
    store(tmp_path, preset="quick", model=PRESETS["quick"]["model"], **own)
    assert resolve() == ("starter", *own.values(), None)


def test_generate_runs_a_prelude_before_the_program(tmp_path, monkeypatch):
    given = {"task": "Add them.", "test": ("assert f([1, 2]) == 3",), "num_samples": 1}
    with StandIn() as server:
        server.answer = "def f(xs):\n    return Tally(xs).total()\n"
        given |= {"base_url": server.url, "output_dir": str(tmp_path)}

        def verdict(**more):
            return inference.generate(Call(given | more)).values["verdict"]

        assert (verdict(), verdict(prelude=str(LIBRARY))) == ("error", "passed")
        monkeypatch.setattr(inference, "_values", lambda call: {**call.given, "data": "tally"})
        assert verdict() == "passed"  # As for the model of a run on those tasks.


@pytest.mark.parametrize(
    ("text", "language", "message"),
    [(None, "python", "cannot be read"), ("def (", "python", "not valid"), ("", "java", "Python")],
)
def test_a_bad_prelude_is_refused(tmp_path, text, language, message):
    if text is not None:
        (tmp_path / "api.py").write_text(text)
    with pytest.raises(InputError, match=message):
        checks.generate({"task": "Add.", "prelude": str(tmp_path / "api.py"), "language": language})
