"""Has a model fill in held-out lines and blocks, and sets that beside its perplexity."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.data.blocks import Stream
from kcode.decoding import holes as decoding
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.judging.summary import Columns, table
from kcode.models.language_model import LanguageModel
from kcode.rollouts.benchmark import Judgement
from kcode.runs.provenance import Provenance
from kcode.tasks.causal_lm import memory
from kcode.tasks.causal_lm.holes import LABELS, File, Hole, held_out_holes, scores_of

logger = logging.getLogger(__name__)

NEW_TOKENS = 128
_LEAST_ROOM = 32


def find_holes(
    stream: Stream, documents: memory.Documents, provenance: Provenance[bytes], lines: int
) -> list[Hole]:
    """Those of `stream` that neither the training split of `documents` nor any run's corpus has."""
    if not lines:
        return []
    digests, paths = memory.digests(stream), stream.corpus.paths
    members = stream.members.tolist()

    def file(place: int, text: str) -> File:
        path = paths[members[place]] if paths else ""
        return File(path or digests[place].hex()[:8], path, text)

    # Once files have been edited, the splits that are drawn now differ from those of the run.
    trained = set(itertools.compress(digests, provenance.is_trained_on(digests)))
    own = documents.texts([*trained, *set(documents.splits.get("train", ())) - set(digests)])
    training = itertools.chain((text for _, text in own), provenance.earlier_documents())
    files = (file(*one) for one in documents.texts(digests) if digests[one[0]] not in trained)
    return held_out_holes(files, training, lines)


def room_for(model: LanguageModel, block_size: int) -> int:
    """A prompt and a usual line are then about as long as a block in training."""
    most = max(block_size * 7 // 8, _LEAST_ROOM)
    return decoding.prompt_room(model.generator.max_positions, NEW_TOKENS, most)


def hole_scores(model: LanguageModel, holes: Sequence[Hole], block_size: int) -> Judgement:
    """Decoding is greedy."""
    if not holes:
        return Judgement({})
    logger.info("Filling in %d held-out lines and blocks.", len(holes))
    room = room_for(model, block_size)
    asked = [
        decoding.at_its_best(model, one.prefix, one.suffix, room, one.file.path, request_of(one))
        for one in holes
    ]
    rows = answered(model, holes, asked)
    return Judgement(scores_of(rows) | {"reads_suffix": bool(model.sentinels)}, rows)


def request_of(hole: Hole) -> Request:
    return Request((), stop_rule=hole.end_of)


def answered(
    model: LanguageModel, holes: Sequence[Hole], asked: Sequence[decoding.Asked]
) -> list[dict[str, Any]]:
    lengths = [len(one.request.prompt) for one in asked]
    engine = Engine(model, DecodingSettings(max_new_tokens=NEW_TOKENS), prompt_lengths=lengths)
    written = decoding.filled(engine, asked)
    return [hole.row(output.text) for hole, (output,) in zip(holes, written, strict=True)]


def holes_table(columns: Columns, results: Mapping[str, Any]) -> str:
    """Nothing if no hole was scored."""
    if not (results.get("lines") or results.get("blocks")):
        return ""
    heading = [f"Filled in: {results['lines']:,} lines and {results['blocks']:,} blocks"]
    heading += [
        f"The model has no sentinels{' ' * bool(title)}{title}, and reads only the prefix."
        for title, scores in columns.items()
        if not scores["reads_suffix"]
    ]
    return table(heading, columns, LABELS)
