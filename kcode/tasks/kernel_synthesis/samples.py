"""Draws samples from a prompt, keeps them in a store, and says how good they are."""

import statistics
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kcode.console import progress_bar
from kcode.execution.opencl.lexer import lex
from kcode.tasks.kernel_synthesis.corpus import Kernel, skeleton
from kcode.tasks.kernel_synthesis.filling import AT_ONCE, Filled, Filler
from kcode.tasks.kernel_synthesis.stores import Store, digest
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer

FILE = "samples.sqlite"

_SAMPLE = """
    step INTEGER, model TEXT, prompt TEXT, sha TEXT, text TEXT, ids JSON TEXT, new_ids JSON TEXT,
    tokens INTEGER, error TEXT, features JSON TEXT, writes INTEGER, temperature REAL, ms REAL,
    UNIQUE (model, step, prompt, sha)
"""
TABLES = {
    "samples": _SAMPLE,
    "rewarded": _SAMPLE,
    "learned": "step INTEGER, sha TEXT UNIQUE, text TEXT, features JSON TEXT",
    "summaries": "step INTEGER, model TEXT, prompt TEXT, summary JSON TEXT",
    "validation": "step INTEGER, place INTEGER, original TEXT, spans JSON TEXT, targets JSON TEXT, "
    "predictions JSON TEXT, loss REAL, UNIQUE (step, place)",
}


def drawn(
    filler: Filler, row: Sequence[int], count: int, key: object, spaces: Collection[str] = ()
) -> Iterator[tuple[list[Filled], float]]:
    """Some samples at a time, with the milliseconds that each took."""
    with progress_bar("sampling", count) as advance:
        for start in range(0, count, AT_ONCE):
            keys = [[key, n] for n in range(start, min(count, start + AT_ONCE))]
            began = time.monotonic()
            samples = filler.fill([row] * len(keys), keys, spaces=spaces)
            yield samples, 1000 * (time.monotonic() - began) / len(keys)
            for _ in keys:
                advance()


def store_samples(store: Store, table: str, samples: Sequence[Filled], **shared: object) -> None:
    with store.transaction():
        for text, ids, new_ids, report in samples:
            row: dict[str, object] = {"sha": digest(text), "text": text}
            row |= {"ids": ids, "new_ids": new_ids}
            row |= {"tokens": len(lex(text)), "error": report.error, "writes": report.writes}
            store.add(table, **row, features=dict(report.features), **shared)
            if len(report.features) > 1:  # It may have been stored before, without these spaces.
                store.rows(
                    f"UPDATE {table} SET features = ? "
                    "WHERE (model, step, prompt, sha) = (?, ?, ?, ?)",
                    dict(report.features),
                    *(shared["model"], shared["step"], shared["prompt"], row["sha"]),
                )


def novel(
    samples: Sequence[Filled], corpus: Sequence[Kernel], model: Synthesizer | None = None
) -> list[Filled]:
    """Those that compile and write to memory, and whose skeletons are new.

    Given the `model`, the fills that it has learned are not new either.
    """
    seen, found = {skeleton(kernel.text) for kernel in corpus}, []
    for sample in samples:
        if sample.report.writes and (shape := skeleton(sample.text)) not in seen:
            seen.add(shape)
            found.append(sample)
    return [one for one in found if not (model and model.has_learned(one.text))]


def summary(
    samples: Sequence[Filled], corpus: Sequence[Kernel], model: Synthesizer | None = None
) -> dict[str, Any]:
    """`compile_rate` counts repeats, and `unique_compile_rate` does not."""
    unique = {sample.text: not sample.report.error for sample in samples}
    values: dict[str, Any] = {
        "samples": len(samples),
        "compile_rate": statistics.fmean(not sample.report.error for sample in samples),
        "unique": len(unique),
        "unique_compiling": sum(unique.values()),
        "unique_compile_rate": statistics.fmean(unique.values()),
    }
    if corpus:
        new = novel(samples, corpus, model)
        values |= {
            "novel": len(new),
            "novel_to_corpus": len(novel(samples, corpus)),
            "novel_with_warning": sum(bool(sample.report.warning) for sample in new),
            "novel_median_tokens": statistics.median([len(lex(s.text)) for s in new] or [0]),
            "novel_grewe_vectors": len({tuple(s.report.features["grewe"].values()) for s in new}),
        }
    return values


def described(values: Mapping[str, Any]) -> str:
    text = (
        f"{values['compile_rate']:.1%} of {values['samples']:,} samples compile: "
        f"{values['unique_compiling']:,} of the {values['unique']:,} that are distinct."
    )
    if "novel" not in values:
        return text
    learned = values["novel_to_corpus"] - values["novel"]
    more = f" {learned:,} more are fills that the model has learned." * bool(learned)
    return (
        f"{text}\n{values['novel']:,} write to memory, and differ from the corpus and from each "
        f"other in more than names and literals.{more}\nThose have a median of "
        f"{values['novel_median_tokens']:g} tokens, and {values['novel_grewe_vectors']:,} "
        "different Grewe vectors."
    )
