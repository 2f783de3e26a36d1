"""What each verb refuses before its code is imported. Imports no JAX."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pathspec

from kcode.config.settings import refuse_idle
from kcode.data.functions.languages import NAMES, language_named
from kcode.errors import InputError
from kcode.tasks.code_search.presets import names_joint
from kcode.tasks.code_search.settings import EmbedderSettings, JointSettings
from kcode.training.checks import check_flags


def train(given: Mapping[str, Any]) -> None:
    check_flags(given)
    if "data" in given and {"data_path", "dataset"} & given.keys():
        raise InputError("--data and --data_path or --dataset both name the data; drop one.")
    refuse_idle_flags(given, given, is_trained=EmbedderSettings.from_flat(given).reloads)


def evaluate(given: Mapping[str, Any]) -> None:
    check_flags(given)
    refuse_untrained(given)


def query(given: Mapping[str, Any]) -> None:
    file_filter(given.get("path", ()), given.get("language", ()))
    refuse_untrained(given)


def file_filter(paths: Sequence[str], languages: Sequence[str]) -> Callable[[str, str], bool]:
    """Whether a file's path and language pass `--path` and `--language`."""
    for name in (name for name in languages if not language_named(name)):
        raise InputError(f"--language={name} is not known; use {', '.join(NAMES)}.")
    wanted = {language.name for language in map(language_named, languages) if language} or NAMES
    try:
        spec = pathspec.GitIgnoreSpec.from_lines(p.removeprefix("./") for p in paths or ["*"])
    except (ValueError, re.error) as error:
        raise InputError(f"--path is not a valid pattern ({error}).") from None
    return lambda path, language: language in wanted and spec.match_file(path)


def refuse_untrained(given: Mapping[str, Any]) -> None:
    chosen = EmbedderSettings.from_flat(given)
    if names_joint(chosen.model) and not chosen.reloads:
        raise InputError(
            f"--model={chosen.model} has random weights. Give a run, or --reload-from."
        )


def refuse_idle_flags(given: Mapping[str, Any], known: Mapping[str, Any], is_trained: bool) -> None:
    """`known` holds the settings that are settled so far."""
    if loss := known.get("loss"):
        of_other_loss = "margin" if loss == "infonce" else "temperature"
        refuse_idle(given, [of_other_loss], f"with --loss={loss}")
    if known.get("hard_negatives") == 0:
        refuse_idle(given, ["miner"], "without --hard-negatives")
    if is_trained:
        refuse_idle(given, JointSettings().flat(), "to a trained model")
