"""Scores and samples as a person reads them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from kcode.judging.comparison import comparison_lines, measured

Columns = Mapping[str, Mapping[str, Any]]  # Sets of scores on the same tasks, by their titles.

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


def table(
    heading: Sequence[str],
    columns: Columns,
    labels: Mapping[str, str],
    verdicts: Mapping[str, str] = MappingProxyType({}),
) -> str:
    """A row for each score in `labels` that some column has, and one for each of the `verdicts`.

    Under them stands the last column's `comparison`, if it has one.
    """
    each = list(columns.values())
    rows: list[tuple[str, Sequence[Any]]] = [("", list(columns))] * (len(columns) > 1)
    rows += [(label, cells) for k, label in labels.items() if any(cells := _cells(each, k))]
    rows += [(label, [one["outcomes"][key] for one in each]) for key, label in verdicts.items()]
    if any(cut := [one.get("outputs_at_length_limit") for one in each]):
        rows.append(("hit --max-new-tokens", cut))
    compared = comparison_lines(each[-1].get("comparison"))
    if repair := each[-1].get("repair"):
        compared += [f"Repair less sampling again, on {repair['tasks']} tasks: {measured(repair)}."]
    return "\n".join([*heading, *(row(*one) for one in rows), *compared])


def _cells(each: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    def cell(scores: Mapping[str, Any]) -> str:
        ends = scores.get(f"{key}_interval")
        return f"{scores[key]:.{digits}f}" + (" ({:.3f} to {:.3f})".format(*ends) if ends else "")

    digits = 4 if key.startswith(("validation_", "perplexity", "bits_")) else 3
    return ["" if scores.get(key) is None else cell(scores) for scores in each]
