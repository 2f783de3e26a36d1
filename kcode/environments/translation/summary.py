"""Scores and translations as a person reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from kcode.environments.translation.forms import formatted
from kcode.environments.translation.problem import Direction, Problem
from kcode.judging.protocols import served_model, training_caveats
from kcode.judging.summary import Columns, listing, table, verdict_line

_VERDICTS = {"syntax_error": "does not compile", "untested": "compiles, has no test"}


def score_table(columns: Columns, data: str, split: str, direction: Direction) -> str:
    """One column for each set of scores, which must be of the same programs."""
    each = list(columns.values())
    first = each[0]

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
    }
    counts = [f"{first['programs']} programs"]
    for key, what in (("tested_programs", "tests"), ("referenced_programs", "references")):
        counts += [f"{first[key] or 'none'} with {what}"] * (first[key] < first["programs"])
    heading = f"{data}, {split}, {direction}: {', '.join(counts)} (95% intervals in brackets)"
    verdicts = {v: _worded(v) for v in first["outcomes"] if any(s["outcomes"][v] for s in each)}
    notes = served_model(each[-1]) + training_caveats(each[-1], "programs")
    return table([heading, *notes], columns, labels, verdicts)


def examples(rows: Sequence[tuple[Problem, Mapping[str, Any]]], direction: Direction) -> str:
    """A success and a failure, where there are both. Each has the shortest source of its kind."""
    rows = sorted(rows, key=lambda one: (one[1]["verdict"] == "untested", len(one[0].source)))
    good = [one for one in rows if one[1]["verdict"] in ("passed", "untested")]
    bad = [one for one in rows if one[1]["verdict"] not in ("passed", "untested")]
    blocks = []
    for problem, row in good[:1] + bad[:1]:
        lines = [
            f"Program {problem.id}, in {direction.source.capitalize()}:",
            *_listing(problem.source, direction.source),
            f"Translated to {direction.target.capitalize()}:",
            *_listing(row["prediction"], direction.target),
            "  " + verdict_line(_worded(row["verdict"]), row["detail"]),
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _listing(line: str, language: str) -> list[str]:
    return listing([text for text in formatted(line, language).splitlines() if text.strip()])


def _worded(verdict: str) -> str:
    return _VERDICTS.get(verdict, verdict.replace("_", " "))
