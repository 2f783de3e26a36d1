"""Which precision and storage a run gets, where no flag says."""

import pytest

from kcode.tasks.mbpp.settings import PRESETS, TrainSettings
from kcode.training.defaults import Flags


@pytest.mark.parametrize(
    ("given", "stored", "has_bfloat16", "types"),
    [
        ({}, None, True, ("bfloat16", "bfloat16")),
        ({}, None, False, ("float32", "bfloat16")),
        ({"precision": "bfloat16"}, None, False, ("bfloat16", "bfloat16")),
        ({"precision": "float32"}, None, True, ("float32", "float32")),
        ({"lora_rank": 0}, None, True, ("bfloat16", "float32")),
        ({}, {"precision": "float32", "frozen_weights": "nf4"}, True, ("float32", "nf4")),
        ({"precision": "bfloat16"}, {"precision": "bfloat16"}, True, ("bfloat16", "float32")),
        ({"lora_rank": 0}, {"frozen_weights": "bfloat16"}, True, ("bfloat16", "float32")),
        ({"preset": "accelerator"}, {"preset": "quick"}, True, ("bfloat16", "bfloat16")),
    ],
)
def test_on_an_accelerator(given, stored, has_bfloat16, types, tmp_path):
    given = {"lora_rank": 16, "output_dir": str(tmp_path)} | given
    flags = Flags("mbpp", TrainSettings, PRESETS, given, "gpu", has_bfloat16=has_bfloat16)
    vars(flags)["stored"] = {"preset": "accelerator"} | stored if stored else {}
    values = flags.checked(flags.values())
    assert values["preset"] == "accelerator"
    assert (values["precision"], values.get("frozen_weights", "float32")) == types
