"""What follows from the starting model and a used folder: the settings, and the tokenizer."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from kcode.config.flags import OLD_FLAG_USED
from kcode.environments.translation.problem import Problem
from kcode.models.hugging_face import is_encoder_decoder
from kcode.models.language_model import LanguageModel
from kcode.models.sources import Source, locate
from kcode.tasks.translate.compat import MODEL_PATH, baseline_folder, is_baseline
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.keywords import with_keywords
from kcode.tasks.translate.presets import is_wide, suited_values
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import check_direction, trained_direction
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job
from kcode.training.rl_settings import RlSettings, algorithm_values

logger = logging.getLogger(__name__)


def resolve(flags: Flags) -> Resolved:
    given, is_new, values = flags.given, not flags.stored, _values(flags)
    source = flags.source(values)
    config, is_t5 = source.read_json("config.json"), is_encoder_decoder(source)
    suited = suited_values(config, is_t5)
    if is_new and "model" in given and not (is_t5 and is_wide(config)):
        values = {k: v for k, v in values.items() if k in given or k not in suited}
    if is_new and _is_translator(source) and not {"epochs", "baseline_steps"} & given.keys():
        logger.info("%s is a translator already, so no baseline is trained.", source.name)
        values["baseline_steps"] = 0
    if values.get("rounds") != 0:
        RlSettings.from_flat(values).check(values["lora_rank"])
    return Resolved(suited | values | absolute_paths(values, ["starter"]), source)


def load_translator(job: Job[TrainSettings], train: Sequence[Problem]) -> LanguageModel:
    """A model that is not yet a translator gains ids for the keywords."""
    source = job.model_source
    check_direction(source, job.settings.data.direction)
    texts = (text for problem in train for text in (problem.source, problem.reference))
    return job.load_model(texts, None if _is_translator(source) else with_keywords)


def _is_translator(source: Source) -> bool:
    return is_baseline(source) or trained_direction(source) is not None


def _values(flags: Flags) -> dict[str, Any]:
    given, stored = flags.given, flags.stored
    default = "quick" if flags.backend == "cpu" else "accelerator"
    values = flags.values("original" if {OLD_FLAG_USED, "model_path"} & given.keys() else default)
    if "max_steps" in stored and not {"max_steps", "rounds"} & given.keys():
        values["max_steps"] = stored["max_steps"]
    elif "max_steps" not in given:
        values.pop("max_steps", None)
    if "epochs" in given and "baseline_steps" not in given:
        values["baseline_steps"] = None
    is_asked = bool({"src_lang", "dest_lang"} & given.keys())
    direction = DataSettings.from_flat(given if is_asked else values).direction
    if not is_asked and not stored and os.path.isdir(os.path.expanduser(given.get("model", ""))):
        direction = trained_direction(locate(given["model"])) or direction
    values["src_lang"], values["dest_lang"] = direction

    usual = os.path.join(MODEL_PATH, "2".join(direction))
    is_usual = values["preset"] in ("original", "accelerator") and os.path.isdir(usual)
    if "model_path" in given or (is_usual and not stored and "model" not in given):
        values["model"] = baseline_folder(given.get("model_path", MODEL_PATH), direction)
    if "model" in given or "model_path" in given:
        values = {k: v for k, v in values.items() if k != "vocab_size" or k in {**stored, **given}}
    if values.get("data", "starter").lower() != "starter" and not stored:
        # The small presets' limit suits the starter pairs alone.
        values["max_new_tokens"] = given.get("max_new_tokens", values.get("max_target_tokens", 750))
    if (values["preset"], values["rl"]) == ("quick", "ppo"):
        values.setdefault("gae_lambda", 1.0)  # So short a phase cannot teach the value head much.
    values = algorithm_values(values)
    if "rollouts" in values and "rollouts" not in given:  # A preset's must hold whole groups.
        values["rollouts"] += -values["rollouts"] % values.get("group_size", 1)
    return values
