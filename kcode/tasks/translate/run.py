"""`run`: translate one source file, and say what was checked."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.data.text_files import read_text
from kcode.environments.translation.forms import formatted, to_one_line
from kcode.environments.translation.judge import Judge
from kcode.environments.translation.problem import Check, Problem
from kcode.errors import InputError
from kcode.execution.toolchains import Toolchains
from kcode.tasks.translate.checks import with_source_language
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.evaluate import find_model
from kcode.tasks.translate.loading import load_translator
from kcode.tasks.translate.settings import RunSettings
from kcode.tasks.translate.translator import Translator
from kcode.training.devices.mesh import using_devices

logger = logging.getLogger(__name__)

_TEMPERATURE = 0.8


def run(given: Mapping[str, Any]) -> Result:
    """Prints the first candidate that does best at agreeing with the source, or at compiling."""
    path = Path(given["file"]).expanduser()
    text = read_text(path)
    inputs = [read_text(Path(name).expanduser()) for name in given.get("input", ())]
    given = with_source_language(given)
    values, source = find_model(given)
    settings, direction = RunSettings.from_flat(values), DataSettings.from_flat(values).direction
    try:
        line = to_one_line(text, direction.source)
    except ValueError as error:
        raise InputError(f"{path} is not {direction.source.capitalize()}: {error}") from None
    if not line:
        raise InputError(f"{path} holds no code; give a program to translate.")
    problem = Problem(path.name, line, "", tuple(Check(stdin, ()) for stdin in inputs))

    count, seed = settings.program.samples, settings.common.seed
    compares = "samples" in given or bool(inputs)
    languages = direction if compares else [direction.target]
    with (
        using_devices(settings.devices, settings.common.cache_path),
        Toolchains(settings.sandbox, languages) as toolchains,
    ):
        model = load_translator(source, settings.model, None, seed, keywords=False)
        limit, decoding = settings.translator.max_source_tokens, settings.decoding
        translator = Translator(model, direction, limit, decoding, seed)
        if (length := len(translator.request(problem).prompt)) > translator.limit:
            raise InputError(
                f"{path} is {length} tokens long, and the limit is {translator.limit} "
                "(--max-source-tokens). Translate it in smaller parts."
            )
        candidates = translator.translate([problem])
        if count > 1:
            sampling = dataclasses.replace(
                decoding,
                temperature=decoding.temperature or _TEMPERATURE,
                num_samples=count - 1,
                num_beams=1,
                length_penalty=1.0,
            )
            sampler = Translator(model, direction, limit, sampling, seed + 1)
            candidates += sampler.translate([problem])
        judge = Judge(toolchains, direction)
        built = judge.compiles(candidates)
        agreements = judge.equivalent(candidates, [problem] * count) if compares else [None]
        tried = [check.stdin for check in judge.observed([problem])[0]] if compares else []

    best = max(range(count), key=lambda index: (agreements[index] or 0, built[index].ok))
    compiles, agreement = built[best].ok, agreements[best]
    chosen = f"Candidate {best + 1} of {count}" if count > 1 else "The translation"
    for name, stdin in zip(given.get("input", ()), inputs, strict=True):
        if tried and stdin not in tried:
            logger.warning("The source fails on %s, so that input was not compared.", name)
    if not compiles:
        logger.warning("%s does not compile: %s.", chosen, built[best].message.rstrip("."))
    elif not compares:
        logger.info("%s compiles. It was not run; --samples N compares it with the source.", chosen)
    elif agreement is None:
        logger.warning(
            "%s compiles, and was not compared: the source fails, prints nothing or varies. If it "
            "reads standard input, give some with --input FILE.",
            chosen,
        )
    elif agreement < 1:
        share = f"{1 - agreement:.0%}"
        logger.warning("%s compiles, but differs from the source on %s of inputs.", chosen, share)
    else:
        told = "%s compiles, and prints what the source does on every input compared (%d)."
        logger.info(told, chosen, len(tried))
    code = formatted(candidates[best], direction.target)
    equivalent = None if agreement is None else agreement == 1
    results = {"code": code, "compiles": compiles, "equivalent": equivalent, "candidates": count}
    return Result(results, code.rstrip("\n"))
