"""What follows from the starting model and a used folder: the settings, and the tokenizer."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

from kcode.config.flags import OLD_FLAG_USED, REPEATED_RUN
from kcode.config.settings import refuse_idle
from kcode.environments.translation.chat import ChatTranslation
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import Direction, Problem
from kcode.errors import InputError
from kcode.execution.toolchains import Toolchains
from kcode.models.hugging_face import is_encoder_decoder, own_config
from kcode.models.language_model import LanguageModel, is_instruction_model
from kcode.models.sources import Source, locate
from kcode.rollouts.endpoint.settings import CHAT_TOKENS
from kcode.runs.folder import read_config, run_folder_of
from kcode.tasks.translate.compat import MODEL_PATH, baseline_folder, is_baseline
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.keywords import with_keywords
from kcode.tasks.translate.presets import ROUND_PRESETS, is_wide, suited_values
from kcode.tasks.translate.settings import MethodSettings, TrainSettings
from kcode.tasks.translate.translator import (
    check_direction,
    one_line_prompt,
    trained_direction,
    translation,
)
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job
from kcode.training.rl_settings import IN_ROUNDS, RlSettings, algorithm_values, check_teacher_flags
from kcode.training.sampler import Writer
from kcode.training.teacher import teacher_of

logger = logging.getLogger(__name__)

_FORM = "program form"  # Among the `inputs` of a run that reads ordinary source.
_COTRANS_OWN = MethodSettings.defaults().keys() - {"max_target_tokens", "validation_limit"}


def resolve(flags: Flags) -> Resolved:
    rl, teacher = map({**flags.stored, **flags.given}.get, ("rl", "teacher"))
    check_teacher_flags(flags.given, rl, teacher)
    if rl in IN_ROUNDS:
        refuse_idle(flags.given, sorted(_COTRANS_OWN), f"with --rl={rl}", "see --max-steps")
        values, source = _for_rounds(dataclasses.replace(flags, presets=ROUND_PRESETS))
    else:
        refuse_idle(flags.given, ["repair_turns"], "here", "use --rl=rft or --rl=dpo")
        values, source = _for_cotran(flags)
    return Resolved(values | absolute_paths(values, ["starter"]), source)


def load_translator(job: Job[TrainSettings], train: Sequence[Problem]) -> LanguageModel:
    """An instruction model stays as it is, unless its run began on the one-line form.

    Any other that is not yet a translator gains ids for the keywords.
    """
    source, direction = job.model_source, job.settings.data.direction
    check_direction(source, direction)
    texts = (text for problem in train for text in (problem.source, problem.reference))
    began = job.earlier or job.call.given.get(REPEATED_RUN)
    may_chat, is_translator = not began or _FORM in began["inputs"], _is_translator(source)
    method = job.settings.method
    has_sft = method.baseline_steps != 0 or bool(method.rounds and method.round_steps != 0)
    trains_all = has_sft and job.settings.rl.rl not in IN_ROUNDS
    if may_chat and not is_translator and is_instruction_model(source):
        job.inputs[_FORM] = "source"
        return job.load_model(texts, trains_all=trains_all)
    model = job.load_model(texts, None if is_translator else with_keywords, trains_all)
    model.prompt = one_line_prompt(model, direction)
    return model


def teacher(job: Job[TrainSettings], toolchains: Toolchains) -> Writer[Problem] | None:
    """It is asked in its own form, whichever the model that learns has."""
    direction = job.settings.data.direction

    def asked(model: LanguageModel | None) -> Translation:
        if model is None:
            return ChatTranslation(toolchains, direction)
        return translation(model, toolchains, direction)

    name, cache = job.settings.teacher.teacher, job.settings.common.cache_path
    if name and not job.earlier and not job.settings.endpoint.base_url:
        check_direction(locate(name, None, cache), direction)
    return teacher_of(job, asked)


def _is_translator(source: Source) -> bool:
    return is_baseline(source) or trained_direction(source) is not None


def _own_direction(model: str) -> Direction | None:
    """Of a local model. One that reads ordinary source has only its run's to go by."""
    config = read_config(run_folder_of(model) or model)
    if config and config["recipe"] == "translate":
        return DataSettings.from_flat(config["settings"]).direction
    return trained_direction(locate(model))


def _translates(source: Source) -> bool:
    return _is_translator(source) or is_instruction_model(source)


def _for_rounds(flags: Flags) -> tuple[dict[str, Any], Source]:
    """A model that can translate trains adapters, and any other all of its weights."""
    values = _located(flags, flags.values("quick" if flags.backend == "cpu" else "accelerator"))
    if "base_url" in flags.given:
        values.setdefault("rollout_tokens", CHAT_TOKENS)
    values, source = algorithm_values(values), flags.source(values)
    translates = _translates(source)
    if values["rl"] == "dpo" and not translates:
        raise InputError(
            f"DPO needs a model that translates already, and {source.name} does not. Give an "
            "instruction model or a run, or use --rl=rft."
        )
    rank = values.setdefault("lora_rank", 16 * translates)
    whole = suited_values(own_config(source), is_encoder_decoder(source))
    values.setdefault("learning_rate", 2e-4 if rank else whole["learning_rate"])
    return flags.checked(values), source


def _for_cotran(flags: Flags) -> tuple[dict[str, Any], Source]:
    given, is_new, values = flags.given, not flags.stored, _cotrans_values(flags)
    source = flags.source(values)
    config, is_t5 = own_config(source), is_encoder_decoder(source)
    suited = suited_values(config, is_t5)
    if is_new and "model" in given and not (is_t5 and is_wide(config)):
        values = {k: v for k, v in values.items() if k in given or k not in suited}
    if is_new and _translates(source) and not {"epochs", "baseline_steps"} & given.keys():
        logger.info("%s is a translator already, so no baseline is trained.", source.name)
        values["baseline_steps"] = 0
    if values.get("rounds") != 0:
        RlSettings.from_flat(values).check(values["lora_rank"])
    return suited | values, source


def _cotrans_values(flags: Flags) -> dict[str, Any]:
    given, stored = flags.given, flags.stored
    default = "quick" if flags.backend == "cpu" else "accelerator"
    values = flags.values("original" if {OLD_FLAG_USED, "model_path"} & given.keys() else default)
    if "max_steps" in stored and not {"max_steps", "rounds"} & given.keys():
        values["max_steps"] = stored["max_steps"]
    elif "max_steps" not in given:
        values.pop("max_steps", None)
    if "epochs" in given and "baseline_steps" not in given:
        values["baseline_steps"] = None
    if (values["preset"], values["rl"]) == ("quick", "ppo"):
        values.setdefault("gae_lambda", 1.0)  # So short a phase cannot teach the value head much.
    values = algorithm_values(_located(flags, values))
    if "rollouts" in values and "rollouts" not in given:  # A preset's must hold whole groups.
        values["rollouts"] += -values["rollouts"] % values.get("group_size", 1)
    return values


def _located(flags: Flags, values: dict[str, Any]) -> dict[str, Any]:
    """`values`, with the direction, the model and the length that follow from the flags."""
    given, stored = flags.given, flags.stored
    is_asked = bool({"src_lang", "dest_lang"} & given.keys())
    direction = DataSettings.from_flat(given if is_asked else values).direction
    if not is_asked and not stored and os.path.isdir(os.path.expanduser(given.get("model", ""))):
        direction = _own_direction(given["model"]) or direction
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
    return values
