"""What each verb refuses before its code is imported. Imports no JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.data.splits import chosen_split
from kcode.environments.rewards import read_weights
from kcode.environments.translation.rewards import REWARDS
from kcode.errors import InputError
from kcode.tasks.translate.data_settings import DataSettings
from kcode.training.checks import check_flags, without_teachers_endpoint
from kcode.training.rl_settings import check_rl_flags

_SUFFIXES = {".java": "java", ".py": "python"}


def evaluate(given: Mapping[str, Any]) -> None:
    check_flags(given)
    if {"model", "model_path"} <= given.keys():
        raise InputError("--model and --model-path both name the model; drop one.")
    if "split" in given:
        chosen_split(given["split"])


def train(given: Mapping[str, Any]) -> None:
    evaluate(without_teachers_endpoint(given))
    if given.get("rounds") != 0:
        check_rl_flags(given)
    if "reward" in given:
        read_weights(given["reward"], REWARDS)


def run(given: Mapping[str, Any]) -> None:
    evaluate(given)
    DataSettings.from_flat(with_source_language(given))


def with_source_language(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """`given`, with the language that the file's name tells, unless it has one."""
    path = Path(given["file"]).expanduser()
    if "src_lang" in given or not (language := _SUFFIXES.get(path.suffix.lower())):
        return given
    if given.get("dest_lang") == language:
        raise InputError(f"{path} is in {language} already; drop --dest-lang.")
    return {**given, "src_lang": language}
