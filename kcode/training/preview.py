"""`--dry-run`: the settings, the data's size and the first batch, in place of a run."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kcode.config.command import Result
from kcode.config.settings import Settings, flag
from kcode.training.phases import Phase

_SHOWN_EXAMPLES, _SHOWN_CHARACTERS = 3, 1200


def preview(
    settings: Settings, counts: Mapping[str, int], batch: Sequence[Mapping[str, str]]
) -> Result:
    """Each example of `batch` is its texts, by what the model does with them."""
    flat = {name: value for name, value in settings.flat().items() if name != "dry_run"}
    lines = ["Settings:"]
    lines += [f"  {flag(k)} {json.dumps(v)}" for k, v in flat.items() if v is not None and v != []]
    lines += ["", "Data:", *(f"  {name}: {count:,}" for name, count in counts.items())]
    for number, example in enumerate(batch[:_SHOWN_EXAMPLES], 1):
        lines += ["", f"Example {number} of {len(batch)} in the first batch:"]
        for role, text in example.items():
            shown = text[:_SHOWN_CHARACTERS] + " …" * (len(text) > _SHOWN_CHARACTERS)
            lines += [f"  {role}:", textwrap.indent(shown, "    | ", lambda line: True)]
    lines += ["", "This was a dry run: nothing was trained, and no run was written."]
    return Result({"settings": flat, "counts": counts, "batch": batch}, "\n".join(lines))


def first_batch(phase: Phase, spelled: Callable[[Sequence[int]], str]) -> list[dict[str, str]]:
    """A generator's packed batch taken apart again, or the prompts that it will be sampled from."""
    if phase.prompts:
        return [{"reads": spelled(ids)} for ids in phase.prompts(0)]
    batch, examples = phase.batch(0), []
    for segment in np.unique(batch.target.segments[batch.scored]):
        own = batch.target.segments == segment
        given = batch.target.ids[own][: batch.scored[own].argmax() + 1]
        read = [*batch.context.ids[batch.context.segments == segment], *given]
        learned = batch.labels[own & batch.scored]
        examples.append({"reads": spelled(read), "learns": spelled(learned)})
    return examples
