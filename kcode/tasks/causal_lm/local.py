"""The parts of `evaluate` and `generate` that need the model's weights, and so import JAX."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kcode.config.command import Result
from kcode.data.corpus import find_corpus, named_splits
from kcode.decoding import holes
from kcode.decoding.engine import LONGEST_PROMPT, Engine, Output, Request
from kcode.environments.programs.humaneval_protocols import PROTOCOLS
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.sources import locate
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.rollouts.rollout import Policy
from kcode.runs.corpora import corpora_of, holding_out
from kcode.runs.evaluations import save_evaluation
from kcode.runs.folder import SCORED_TASKS
from kcode.runs.provenance import Provenance, run_config
from kcode.tasks.causal_lm import filling, memory, streams
from kcode.tasks.causal_lm.evaluation import Completions
from kcode.tasks.causal_lm.functions import Functions
from kcode.tasks.causal_lm.perplexity import held_out_scores, perplexity_table
from kcode.tasks.causal_lm.presets import USUAL_LINES
from kcode.tasks.causal_lm.settings import EvaluateSettings, GenerateSettings
from kcode.training import defaults


def load_causal(settings: EvaluateSettings | GenerateSettings) -> LanguageModel:
    source = locate(str(settings.model.model), settings.model.revision, settings.common.cache_path)
    streams.require_causal(source)
    return load_model(source, settings.model, seed=settings.common.seed)


def completing_policy(settings: GenerateSettings) -> tuple[Policy, bool]:
    """The policy, and whether it is asked in a chat. A file is cut to fit, and a message is not."""
    model, budget = load_causal(settings), Budget(LONGEST_PROMPT, "kcode's limit")
    chat, seed = settings.chat.chat and model.follows_instructions, settings.common.seed
    return EnginePolicy.budgeted(model, settings.decoding, seed, budget, shortens=not chat), chat


def middles(settings: GenerateSettings, prefix: str, suffix: str) -> list[Output]:
    model, decoding, file = load_causal(settings), settings.decoding, settings.prompt.file
    room = holes.prompt_room(model.generator.max_positions, decoding.max_new_tokens)
    request = Request((), stop_strings=decoding.stop)
    asked = holes.with_suffix(model, prefix, suffix, room, Path(file or "").name, request)
    return holes.filled(Engine(model, decoding, settings.common.seed), [asked])[0]


def scored_policy(
    settings: EvaluateSettings, tasks: Sequence[ProgramTask]
) -> tuple[Policy, bool, dict[str, Any]]:
    """The policy, whether it is asked in a chat, and which of the tasks it has seen."""
    model, protocol = load_causal(settings), settings.scoring.protocol
    total = PROTOCOLS[protocol].total_tokens if protocol else None
    policy = EnginePolicy(model, settings.decoding, settings.common.seed, total_tokens=total)
    examples = memory.Reader(model, settings.common.cache_path).tasks()
    provenance = Provenance.of_model(str(settings.model.model), examples)
    seen = provenance.notes(provenance.held_out("test", tasks))
    return policy, settings.chat.chat and model.follows_instructions, seen


def on_corpus(settings: EvaluateSettings, folder: str | None) -> Result:
    chosen, cache = settings.corpus, settings.common.cache_path
    run = run_config(str(settings.model.model)) or {"settings": {}}
    is_own = defaults.same_data(run["settings"].get("data"), chosen.data)
    # The corpus is as the run had it, whichever tasks are scored now.
    chosen = dataclasses.replace(chosen, tasks=run["settings"].get("tasks")) if is_own else chosen
    split = settings.scoring.split or ("validation" if is_own or chosen.validation_file else "all")
    if split in ("all", "test"):
        corpus = find_corpus(chosen.data, chosen, "--data")
        if split == "test":
            if (test := named_splits(corpus).get("test")) is None:
                raise InputError(f"{corpus.name} has no files named for testing; drop --split.")
            corpus = test
        corpus = holding_out(corpus, chosen)
        stream = streams.whole_stream(corpus, model := load_causal(settings), chosen, cache)
        documents = memory.Reader(model, cache).documents([corpus])
    else:
        corpora, model = corpora_of(chosen), load_causal(settings)
        train, validation = streams.split_streams(corpora, model, chosen, cache)
        if split == "validation" and not validation:
            raise InputError("Nothing was held out; give other --data, or --split=all.")
        stream = validation if validation and split == "validation" else train
        corpus = corpora[0] if split == "train" else corpora[1] or corpora[0]
        documents = memory.Reader(model, cache).documents(corpora, train, validation)
    provenance = Provenance.of_model(str(settings.model.model), documents)
    # Only a split that is asked for by name may hold what was trained on.
    asked = settings.scoring.split or "validation"
    limit = settings.choice.limit
    stream, scores = held_out_scores(model, provenance, stream, settings.blocks, asked, limit)
    results = {"model": settings.model.model, "data": corpus.name, "split": split, **scores}
    results |= {"documents": stream.documents, "bytes": stream.bytes}
    lines, size = settings.holes.lines, scores["block_size"]
    found = filling.find_holes(
        stream, documents, provenance, USUAL_LINES if lines is None else lines
    )
    with contextlib.ExitStack() as stack:
        functions = None
        if file := settings.corpus.tasks:
            sandbox, reader = (
                stack.enter_context(Sandbox(settings.sandbox)),
                memory.Reader(model, cache),
            )
            asking = size, settings.decoding, settings.common.seed, settings.choice.k
            functions = Functions.of(file, sandbox, provenance, reader, *asking)
        completions = Completions(found, size, functions)
        written, rows, _ = completions.scores(model)
    result = completions.report(results | written, perplexity_table({"": scores}, results, split))
    save_evaluation(
        folder, settings, result.values, rows or (), {SCORED_TASKS: completions.summaries()}
    )
    return result._replace(rows=rows or ())
