"""Published ways of scoring a benchmark, and what stands beside a score to say how far it holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.config.settings import flag
from kcode.errors import InputError

_GREEDY = {
    "temperature": 0.0,
    "top_k": 0,
    "top_p": 1.0,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "banned_ids": [],
    "stop": [],
}


@dataclasses.dataclass(frozen=True)
class Protocol:
    """What a protocol fixes, apart from its prompt.

    Attributes:
        values: the flags that it fixes. Decoding is greedy, unless these say otherwise.
        stops: an output is cut at the first of these.
        total_tokens: the most that a prompt and its output may have together.
    """

    name: str
    values: Mapping[str, Any]
    stops: tuple[str, ...]
    total_tokens: int | None = None


def with_protocol(
    protocols: Mapping[str, Protocol], data: str, given: Mapping[str, Any]
) -> Mapping[str, Any]:
    """`given`, with the flags that its `protocol` fixes, and `data` unless it has a copy's path."""
    if (protocol := protocols.get(given.get("protocol", ""))) is None:
        return given
    if protocol.total_tokens and "base_url" in given:
        raise InputError(
            f"--protocol={protocol.name} limits the tokens of a prompt and its output together, "
            "which kcode cannot count with --base-url. Drop one of the two."
        )
    values = _GREEDY | dict(protocol.values)
    for name in (name for name in values if given.get(name, values[name]) != values[name]):
        raise InputError(
            f"--protocol={given['protocol']} fixes {flag(name)}, so that scores can be compared. "
            "Drop one of the two."
        )
    if given.get("num_samples", 1) > 1 and not values["temperature"]:
        raise InputError(
            f"--protocol={given['protocol']} is greedy, so it has one sample; drop --num-samples, "
            "or use --protocol=bigcode."
        )
    return {"data": data, **given, **values}


def caveats(results: Mapping[str, Any]) -> list[str]:
    """Lines to print under a score: its protocol, and what keeps it from being comparable."""
    lines = served_model(results)
    lines += [f"Protocol: {results['protocol']}."] if results.get("protocol") else []
    if results["tasks"] < (whole := results.get("of_tasks") or 0):
        lines.append(f"Partial: {results['tasks']} of {whole} tasks. Published scores are of all.")
    if cut := results.get("prompts_shortened"):
        lines.append(f"Shortened: {cut} prompts were too long for the model, and were cut.")
    if (chosen := results.get("selected_tasks")) is not None:
        lines.append(
            f"Selection: of the {chosen:,} tasks that hide a test, "
            f"{results['selected_by_tests']:,} had a sample that passes the visible ones."
        )
    if shared := results.get("shared_tasks"):
        lines.append(
            f"Shared: the tests of {shared:,} tasks ran in the program's process, where a program "
            "that is written against them could fool them."
        )
    if unusable := results.get("unusable"):
        samples = f", with {count:,} samples" if (count := results.get("samples_left_out")) else ""
        lines.append(f"Left out: {len(unusable):,} tasks that cannot be used{samples}.")
        lines += [f"  {cause}" for cause in list(unusable.values())[:3]]
        lines += [f"  and tasks {listed(list(unusable)[3:])}"] * (len(unusable) > 3)
    return lines + training_caveats(results, "tasks")


def served_model(results: Mapping[str, Any]) -> list[str]:
    """A line that says which endpoint a score is of, if it is of one."""
    return [f"Model: {results['model']} at {results['endpoint']}"] if "endpoint" in results else []


def training_caveats(results: Mapping[str, Any], noun: str) -> list[str]:
    """Lines that say how far what was scored, such as "tasks", is held out from training."""
    lines = []
    if count := results.get("left_out_as_seen"):
        lines.append(f"Left out: {count:,} {noun} that the model has learned from.")
    if seen := results.get("seen_in_training", []):
        lines.append(
            f"Contaminated: the training data holds {len(seen):,} of these {noun}, whole or in "
            f"part ({listed(seen)})."
        )
    elif seen is None:
        lines.append(f"Unknown: whether the model was trained on these {noun} cannot be told.")
    return lines


def listed(ids: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(ids[:10]) + ", ..." * (len(ids) > 10)
