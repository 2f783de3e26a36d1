"""Scores and translations as a person reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from kcode.environments.translation.forms import formatted
from kcode.environments.translation.problem import Direction, Problem
from kcode.judging.protocols import training_caveats
from kcode.judging.summary import listing, row, verdict_line

_VERDICTS = {"syntax_error": "does not compile", "untested": "compiles, has no test"}


def score_table(
    columns: Mapping[str, Mapping[str, Any]], data: str, split: str, direction: Direction
) -> str:
    """One column for each set of scores, which must be of the same programs."""
    each = list(columns.values())
    first = each[0]

    def cell(scores: Mapping[str, Any], key: str) -> str:
        if scores.get(key) is None:
            return ""
        ends = scores.get(f"{key}_interval")
        value = f"{scores[key]:.4f}" if key == "validation_loss" else f"{scores[key]:.3f}"
        return value + (" ({:.3f} to {:.3f})".format(*ends) if ends else "")

    other = "lax" if first["match"] == "strict" else "strict"
    labels = {
        "compile_rate": "compile rate",
        "pass_rate": f"pass rate, {first['match']}",
        f"{other}_pass_rate": f"pass rate, {other}",
        "bleu": "BLEU",
        "escaped_bleu": "BLEU, CoTran's way",
        "codebleu": "CodeBLEU",
        "exact_match": "exact match",
        "error_position": "error position",
        "validation_loss": "validation loss",
    }
    counts = [f"{first['programs']} programs"]
    for key, what in (("tested_programs", "tests"), ("referenced_programs", "references")):
        counts += [f"{first[key] or 'none'} with {what}"] * (first[key] < first["programs"])
    lines = [f"{data}, {split}, {direction}: {', '.join(counts)} (95% intervals in brackets)"]
    lines += training_caveats(each[-1], "programs")
    lines += [row("", list(columns))] if len(columns) > 1 else []
    for key, label in labels.items():
        if any(cells := [cell(scores, key) for scores in each]):
            lines.append(row(label, cells))
    for verdict in first["outcomes"]:
        if any(numbers := [scores["outcomes"][verdict] for scores in each]):
            lines.append(row(_worded(verdict), numbers))
    if any(numbers := [scores["outputs_at_length_limit"] for scores in each]):
        lines.append(row("hit --max-new-tokens", numbers))
    return "\n".join(lines)


def examples(
    rows: Sequence[Mapping[str, Any]], problems: Sequence[Problem], direction: Direction
) -> str:
    """A success and a failure, where there are both. Each has the shortest source of its kind."""
    sources = {problem.id: problem.source for problem in problems}
    rows = sorted(rows, key=lambda row: (row["verdict"] == "untested", len(sources[row["id"]])))
    good = [row for row in rows if row["verdict"] in ("passed", "untested")]
    bad = [row for row in rows if row["verdict"] not in ("passed", "untested")]
    blocks = []
    for one in good[:1] + bad[:1]:
        lines = [
            f"Program {one['id']}, in {direction.source.capitalize()}:",
            *_listing(sources[one["id"]], direction.source),
            f"Translated to {direction.target.capitalize()}:",
            *_listing(one["prediction"], direction.target),
            "  " + verdict_line(_worded(one["verdict"]), one["detail"]),
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _listing(line: str, language: str) -> list[str]:
    return listing([text for text in formatted(line, language).splitlines() if text.strip()])


def _worded(verdict: str) -> str:
    return _VERDICTS.get(verdict, verdict.replace("_", " "))
