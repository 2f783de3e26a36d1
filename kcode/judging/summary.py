"""Scores and samples as a person reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from kcode.judging.protocols import caveats

_SHOWN_LINES, _SHOWN_COLUMNS = 12, 96


def row(label: str, cells: Sequence[Any]) -> str:
    return (f"  {label:24}" + "".join(f"{cell!s:26}" for cell in cells)).rstrip()


def listing(lines: Sequence[str]) -> list[str]:
    """The top left corner of a program, quoted."""
    shown = [*lines[:_SHOWN_LINES], "..."] if len(lines) > _SHOWN_LINES else lines
    return [f"  | {line[:_SHOWN_COLUMNS]}" for line in shown or ["(nothing)"]]


def verdict_line(verdict: str, detail: str) -> str:
    return ": ".join(filter(None, [verdict.replace("_", " "), detail[:200]]))


def joined_samples(codes: Sequence[str]) -> str:
    """One alone is printed bare, so that it can be piped into a file."""
    if len(codes) == 1:
        return codes[0]
    return "\n\n".join(f"# Sample {number}\n{code}" for number, code in enumerate(codes, 1))


def score_table(
    columns: Mapping[str, Mapping[str, Any]], data: str, split: str, template: str = ""
) -> str:
    """One column for each set of scores, which must be of the same tasks."""
    first = next(iter(columns.values()))

    def rate(scores: Mapping[str, Any], key: str) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(scores[key], *scores[f"{key}_interval"])

    each = columns.values()
    lines = [f"{data}, {split}: {first['tasks']} tasks, {first['samples']} samples"]
    lines += caveats(list(each)[-1])
    if "{signature}" in template:
        lines.append("Prompts give the function's signature, which --prompt=docstring does not.")
    lines += [row("", list(columns))] if len(columns) > 1 else []
    for key in (key for key in first if key.startswith("pass@") and key[5:].isdigit()):
        lines.append(row(f"{key} (95% interval)", [rate(scores, key) for scores in each]))
    for key in (key for key in ("validation_loss", "validation_reward") if key in first):
        lines.append(row(key.replace("_", " "), [f"{scores[key]:.4f}" for scores in each]))
    lines.append(row("share that parses", [f"{scores['parse_rate']:.3f}" for scores in each]))
    for verdict in first["outcomes"]:
        lines.append(row(verdict.replace("_", " "), [s["outcomes"][verdict] for s in each]))
    if any(scores.get("outputs_at_length_limit") for scores in each):
        lines.append(row("hit --max-new-tokens", [s["outputs_at_length_limit"] for s in each]))
    return "\n".join(lines)
