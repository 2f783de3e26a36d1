"""`generate`: complete a prompt, a file or standard input."""

import functools
import logging
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.text_files import read_text
from kcode.decoding.engine import LONGEST_PROMPT, Engine, Request
from kcode.errors import InputError
from kcode.judging.extraction import extract_code
from kcode.judging.summary import joined_samples
from kcode.models.language_model import LanguageModel
from kcode.tasks.causal_lm.evaluate import load_causal
from kcode.tasks.causal_lm.presets import ORIGINAL_SAMPLING, PRESETS
from kcode.tasks.causal_lm.settings import GenerateSettings, PromptSettings
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices

logger = logging.getLogger(__name__)

_NEW_TOKENS = 128
# A completion ends at the first, or at the second, match of each.
_ENDS = {r"\n\n\n": 0, r"^(#|'''|\"\"\")": 0, r"^def\b": 1, r"^print\b": 1}


def generate(given: Mapping[str, Any]) -> Result:
    values = defaults.inference_values("causal_lm", given, PRESETS, (), CorpusSettings)
    samples_as_original = given.get("preset") == "original" and "temperature" not in given
    usual = {"max_new_tokens": _NEW_TOKENS} | (ORIGINAL_SAMPLING if samples_as_original else {})
    settings = GenerateSettings.from_flat(usual | values)
    prompt, decoding = _prompt(settings.prompt), settings.decoding
    with using_devices(settings.devices, settings.common.cache_path):
        model = load_causal(settings)
        chat = settings.chat.chat and model.follows_instructions
        rule = None if chat or decoding.stop else functools.partial(end_of, prompt)
        ids = _ids(model, prompt, chat, decoding.max_new_tokens)
        request = Request(ids, stop_strings=decoding.stop, stop_rule=rule, continues=not chat)
        (outputs,) = Engine(model, decoding, settings.common.seed).generate([request])
    if any(output.ended_by == "length" for output in outputs):
        logger.warning("An output was cut off at --max-new-tokens.")
    samples = [
        {"code": str(extract_code(text)) if chat else prompt + text, "text": text, "ended_by": end}
        for _, text, end in outputs
    ]
    codes = [sample["code"].rstrip() for sample in samples]
    return Result({**samples[0], "samples": samples}, joined_samples(codes))


def end_of(prompt: str, completion: str) -> int | None:
    r"""Where CodeGen's sampler would end a completion, if it would.

    >>> end_of("x = 1", "  # one\ndef f(): 1\ndef g(): 2")
    19
    """
    lead = "" if prompt.endswith("\n") else " "  # The completion may begin inside a line.
    matches = {end: list(re.finditer(end, lead + completion, re.MULTILINE)) for end in _ENDS}
    places = [found[_ENDS[end]].start() for end, found in matches.items() if found[_ENDS[end] :]]
    return min(places) - len(lead) if places else None


def _prompt(settings: PromptSettings) -> str:
    if settings.file is not None:
        text = read_text(Path(settings.file).expanduser())
    elif settings.prompt not in (None, "-"):
        text = str(settings.prompt)
    else:
        text = "" if sys.stdin.isatty() else read_text(None)
    if not text.strip():
        raise InputError('There is nothing to complete; try: generate "def add(a, b):"')
    return text


def _ids(model: LanguageModel, prompt: str, chat: bool, new_tokens: int) -> list[int]:
    positions = model.generator.max_positions or LONGEST_PROMPT
    room = min(LONGEST_PROMPT, max(positions - new_tokens, positions // 2))
    ids = model.chat.prompt(prompt) if chat else model.encode_prompt(prompt)
    if len(ids) <= room:
        return ids
    if chat:
        raise InputError(f"The message is {len(ids)} tokens, and the limit is {room}; shorten it.")
    logger.warning("The prompt is %d tokens, and the model sees its last %d.", len(ids), room)
    prefix = list(model.tokenizer.prefix_ids)
    return prefix + ids[len(prefix) - room :]
