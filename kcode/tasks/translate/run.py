"""`run`: translate one source file, and say what was checked."""

import logging
import textwrap
from pathlib import Path

from kcode.config.command import Call, Result
from kcode.data.text_files import read_text
from kcode.environments.translation.chat import SourceFile
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Check
from kcode.errors import InputError, KcodeError
from kcode.execution.toolchains import Toolchains
from kcode.rollouts.selection import candidates
from kcode.tasks.translate.checks import with_source_language
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.inference import find_model, translator
from kcode.tasks.translate.settings import RunSettings
from kcode.training.hosting import hosting

logger = logging.getLogger(__name__)


def run(call: Call) -> Result:
    """Prints the first candidate that does best at agreeing with the source, or at compiling."""
    given = with_source_language(call.given)
    path = Path(given["file"]).expanduser()
    text = read_text(path)
    inputs = [read_text(Path(name).expanduser()) for name in given.get("input", ())]
    values, source = find_model(given)
    settings, direction = RunSettings.from_flat(values), DataSettings.from_flat(values).direction
    try:
        line = to_one_line(text, direction.source)
    except ValueError as error:
        raise InputError(f"{path} is not {direction.source.capitalize()}: {error}") from None
    if not line:
        raise InputError(f"{path} holds no code; give a program to translate.")
    problem = SourceFile(path.name, line, "", tuple(Check(stdin, ()) for stdin in inputs), text)

    count = settings.program.samples
    compares = "samples" in given or bool(inputs)
    languages = direction if compares else [direction.target]
    with hosting(settings) as host, Toolchains(settings.sandbox, languages) as toolchains:
        policy, environment = translator(host, source, toolchains, direction, shortens=False)
        episodes = candidates(policy, environment, problem, count)
        built = [build.compilation for build in environment.builds(episodes)]
        agreements = environment.equivalent(episodes) if compares else [None]
        tried = [check.stdin for check in environment.observed([problem])[0]] if compares else []

    if not (written := [index for index in range(count) if episodes[index].code.strip()]):
        turn = episodes[0].turns[-1]
        said = textwrap.shorten(turn.text, 200, placeholder=" ...")
        cause = f'It said: "{said}"' if said else "Its output is empty."
        way_out = "" if turn.ended else " Raise --max-new-tokens."
        raise KcodeError(f"The model wrote no translation of {path}. {cause}{way_out}")
    best = max(written, key=lambda index: (agreements[index] or 0, built[index].ok))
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
    code = str(environment.as_source(episodes[best].code))
    equivalent = None if agreement is None else agreement == 1
    results = {"code": code, "compiles": compiles, "equivalent": equivalent, "candidates": count}
    return Result(results | host.endpoint_notes(), code.rstrip("\n"))
