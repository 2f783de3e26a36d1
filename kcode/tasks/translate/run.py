"""`run`: translate one source file, and say what was checked."""

import dataclasses
import logging
import textwrap
from pathlib import Path

from kcode.config.command import Call, Result
from kcode.data.text_files import read_text
from kcode.environments.episode import Episode, Turn
from kcode.environments.translation.chat import SourceFile
from kcode.environments.translation.environment import Comparison, Episodes, Translation
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Check, Problem
from kcode.errors import InputError, KcodeError
from kcode.execution.toolchains import Toolchains
from kcode.rollouts import selection
from kcode.rollouts.endpoint.policy import EndpointPolicy
from kcode.rollouts.repair import repaired
from kcode.tasks.translate.checks import with_source_language
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.inference import find_model, translator
from kcode.tasks.translate.settings import RunSettings
from kcode.training.hosting import hosting

logger = logging.getLogger(__name__)

_CHAT_SAMPLES = 8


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

    with hosting(settings) as host:
        policy, kind = translator(host, source, direction, shortens=False)
        count = settings.program.samples or _usual_samples(policy)
        turns = settings.repair.repair_turns
        compares = bool(count or inputs or turns)
        languages = direction if compares else [direction.target]
        with Toolchains(settings.sandbox, languages) as toolchains:
            environment = kind(toolchains, direction)
            episodes = selection.candidates(policy, environment, problem, count)
            if not (written := [one for one in episodes if one.code.strip()]):
                raise _nothing_written(path, episodes[0].turns[-1])
            best = _best(environment, written)
            [mended] = repaired(_lenient(policy), environment, [best], turns) if turns else [best]
            if mended.repairs:
                episodes.append(mended)
                best = _best(environment, [best, mended])
            [comparison] = environment.compared([best])
            tried = [one.stdin for one in environment.observed([problem])[0]] if compares else []

    for name, stdin in zip(given.get("input", ()), inputs, strict=True):
        if tried and stdin not in tried:
            logger.warning("The source fails on %s, so that input was not compared.", name)
    chosen = f"Candidate {episodes.index(best) + 1} of {len(episodes)}"
    level, checks = _checks(comparison, len(tried) if compares else None)
    logger.log(level, "%s %s", chosen if episodes[1:] else "The translation", checks)
    code = str(environment.as_source(best.code))
    results: dict[str, object] = {"code": code, "compiles": comparison.compilation.ok}
    results |= {"equivalent": comparison.equivalent, "candidates": len(episodes)}
    return Result(results | host.endpoint_notes(), code.rstrip("\n"))


def _usual_samples(policy: "selection.Sampler") -> int:
    if isinstance(policy, EndpointPolicy):  # Each would cost a request.
        return 0
    from kcode.tasks.translate.translator import reads_source  # It imports JAX.

    return _CHAT_SAMPLES * reads_source(policy.model)


def _lenient(policy: "selection.Sampler") -> "selection.Sampler":
    """The file fits, so a repair that does not may fall back on it."""
    if isinstance(policy, EndpointPolicy):
        return policy
    return dataclasses.replace(policy, shortens=True)


def _best(environment: Translation, episodes: Episodes) -> Episode[Problem]:
    return episodes[selection.selected(environment.behaviours(episodes, sees_all=True))]


def _nothing_written(path: Path, turn: Turn) -> KcodeError:
    said = textwrap.shorten(turn.text, 200, placeholder=" ...")
    cause = f'It said: "{said}"' if said else "Its output is empty."
    way_out = "" if turn.ended else " Raise --max-new-tokens."
    return KcodeError(f"The model wrote no translation of {path}. {cause}{way_out}")


def _checks(comparison: Comparison, inputs: int | None) -> tuple[int, str]:
    """A log level, and which checks a translation passed. `inputs` is None if it was not run."""
    compilation, agreement, followed = comparison
    if not compilation.ok:
        return logging.WARNING, f"does not compile: {compilation.message.rstrip('.')}."
    if inputs is None:
        return logging.INFO, "compiles. It was not run; --samples N compares it with the source."
    if agreement is None:
        return logging.WARNING, (
            "compiles, and was not compared: the source fails, prints nothing or varies. If it "
            "reads standard input, give some with --input FILE."
        )
    if agreement < 1:
        share = f"{1 - agreement:.0%}"
        return logging.WARNING, f"compiles, but differs from the source on {share} of inputs."
    told = f"compiles, and prints what the source does on every input compared ({inputs})."
    if followed:
        told += f" With a literal changed in both, they agree {sum(followed)} of {len(followed)}"
        told += " times." if any(followed) else " times, so it is wrong or a constant."
    return logging.INFO if all(followed) else logging.WARNING, told
