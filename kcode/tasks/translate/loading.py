"""A translator's model: one that gains the keyword tokenizer, or a user's trained baseline."""

import os
from collections.abc import Iterable

from kcode.environments.translation.problem import Direction
from kcode.errors import InputError
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import BASELINE_TOKENIZER, BASELINE_WEIGHTS, Source
from kcode.tasks.translate.keywords import LAYOUT, with_keywords


def load_translator(
    source: Source, settings: ModelSettings, texts: Iterable[str] | None, seed: int, keywords: bool
) -> LanguageModel:
    """`load_model`. With `keywords`, a model that is not yet a translator gains their ids."""
    return load_model(source, settings, texts, seed, with_keywords if keywords else None)


def baseline_folder(model_path: str, direction: Direction) -> str:
    """The folder under `--model-path` that holds the baseline for `direction`."""
    folder = os.path.join(os.path.expanduser(model_path), "2".join(direction))
    missing = [
        name
        for name in (BASELINE_WEIGHTS, BASELINE_TOKENIZER)
        if not os.path.exists(os.path.join(folder, name))
    ]
    if missing:
        fault = f"has no {' and no '.join(missing)}" if os.path.isdir(folder) else "is not a folder"
        raise InputError(
            f"--model-path={model_path} has no {direction} baseline: {folder} {fault}. Put "
            f"{BASELINE_WEIGHTS} and the {BASELINE_TOKENIZER} folder there, or start from --model."
        )
    return folder


def banned_ids(model: LanguageModel, target_language: str) -> tuple[int, ...]:
    """The ids that a translation never needs: for Java, those of Python's layout words."""
    spellings = map(model.tokenizer.word_ids, LAYOUT if target_language == "java" else ())
    return tuple(ids[0] for ids in spellings if len(ids) == 1)
