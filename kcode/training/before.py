"""What a run records of the model that it starts from: which it is, and how it scores."""

import dataclasses
from collections.abc import Callable
from typing import Any

from kcode.config.settings import Settings
from kcode.decoding.settings import DecodingSettings
from kcode.execution.settings import SandboxSettings
from kcode.models.language_model import LanguageModel
from kcode.models.sources import Source
from kcode.runs.consensus import Consensus
from kcode.runs.folder import RunFolder


def model_inputs(model: LanguageModel, source: Source) -> dict[str, str]:
    """The fingerprints that must be the same when the run resumes."""
    inputs = {"model": model.fingerprint, "tokenizer": model.tokenizer.fingerprint()[:16]}
    inputs["reading"] = str(source.reading)
    return inputs | ({"hub commit": source.commit} if source.commit else {})


def scores_before(
    run: RunFolder,
    compute: Callable[[], tuple[dict[str, Any], list[dict[str, Any]]]],
    scoring: Settings,
    decoding: DecodingSettings,
    sandbox: SandboxSettings,
) -> dict[str, Any]:
    """The scores in `baseline.json` if these settings made them, or else those of `compute`."""
    key = scoring.flat() | dataclasses.replace(decoding, decode_batch_size=None).flat()
    key |= dataclasses.replace(sandbox, workers=None).flat()

    def stored() -> dict[str, Any] | None:
        content = run.read_json("baseline.json")
        is_current = isinstance(content, dict) and content.get("settings") == key
        return content.get("scores") if content and is_current else None

    if scores := Consensus().first(stored):
        return scores
    scores, rows = compute()
    run.write_json("baseline.json", {"settings": key, "scores": scores, "samples": rows})
    return scores
