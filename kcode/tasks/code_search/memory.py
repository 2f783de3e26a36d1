"""Pairs as a run remembers them, and the benchmarks that are left without those."""

from collections.abc import Sequence

from kcode.data.functions.function import Function
from kcode.errors import InputError
from kcode.runs.provenance import Examples, HeldOut, Provenance
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.data import Data, load_data
from kcode.tasks.code_search.settings import DataSettings


def examples_of(data: Data) -> Examples[Function]:
    return Examples(
        "code_search",
        data.fingerprint,
        {"train": data.train} | {split: _pairs(one) for split, one in data.held_out.items()},
        parts=lambda pair: (pair.description, pair.bare),
        label=lambda pair: pair.description,
        reread=lambda run: examples_of(
            load_data(DataSettings.from_flat(run.settings), run.fingerprint)
        ),
        drawn=data.drawn,
        is_published=any(one.queries for one in data.held_out.values()),
        on_purpose="--split=train",
    )


def held_out(
    provenance: Provenance[Function], data: Data, split: str | None, limit: int | None = None
) -> tuple[str, Benchmark, HeldOut[Function]]:
    """`Data.benchmark` without what the model has learned from, and the pairs that are asked."""
    split, benchmark = data.benchmark(split)
    kept = provenance.held_out(split, _pairs(benchmark))
    if benchmark.queries is None:
        benchmark = benchmark._replace(codes=kept.examples)
    if len(benchmark.codes) < 2:
        raise InputError(
            f"The model has learned from all but one of the {split} pairs of {data.name}, so there "
            "is nothing to rank. Give more data."
        )
    return split, benchmark, kept.first(limit)


def _pairs(benchmark: Benchmark) -> Sequence[Function]:
    """A query stands alone, as the code base that it searches is open to training."""
    if benchmark.queries is None:
        return benchmark.codes
    return [
        benchmark.codes[n]._replace(description=query, bare="") for query, n in benchmark.queries
    ]
