"""`evaluate`: pass@k on HumanEval, or perplexity on a corpus."""

from collections.abc import Mapping
from typing import Any

import jax

from kcode.config.command import Result
from kcode.data.corpus import find_corpora, find_corpus, named_splits
from kcode.data.corpus_settings import CorpusSettings
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.judging.summary import score_table
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.sources import locate
from kcode.runs.evaluations import save_evaluation
from kcode.runs.provenance import Provenance, run_config
from kcode.tasks.causal_lm import humaneval, memory, streams
from kcode.tasks.causal_lm.presets import PRESETS
from kcode.tasks.causal_lm.settings import EvaluateSettings, GenerateSettings
from kcode.tasks.causal_lm.solver import solve
from kcode.tasks.causal_lm.summary import perplexity_table
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices

_HUMANEVAL_TOKENS = 384


def evaluate(given: Mapping[str, Any]) -> Result:
    values = defaults.inference_values("causal_lm", given, PRESETS, ["block_size"], CorpusSettings)
    settings = EvaluateSettings.from_flat({"max_new_tokens": _HUMANEVAL_TOKENS} | values)
    is_benchmark = humaneval.is_benchmark(settings.corpus.data)
    with using_devices(settings.devices, settings.common.cache_path):
        results, text, rows = (_pass_at_k if is_benchmark else _perplexity)(settings)
        results = {"model": settings.model.model, **results}
        if jax.process_index() == 0:
            folder = str(settings.common.output_dir)
            save_evaluation(folder, settings, results, rows)
    return Result(results, text)


def load_causal(settings: EvaluateSettings | GenerateSettings) -> LanguageModel:
    source = locate(str(settings.model.model), settings.model.revision, settings.common.cache_path)
    streams.require_causal(source)
    return load_model(source, settings.model, seed=settings.common.seed)


def _pass_at_k(settings: EvaluateSettings) -> tuple[dict[str, Any], str, list[dict[str, Any]]]:
    protocol, ks = settings.scoring.protocol, settings.choice.k
    benchmark = humaneval.load_benchmark(settings.corpus.data, settings.common.cache_path)
    if protocol and not all(key.startswith("HumanEval/") for key in benchmark.tasks):
        raise InputError(
            f"--protocol={protocol} fixes the tasks, and {benchmark.name} has others than "
            "HumanEval's. Drop one of the two."
        )
    tasks = list(benchmark.tasks.values())[: settings.choice.limit]
    with Sandbox(settings.sandbox) as sandbox:
        model = load_causal(settings)
        chat = settings.chat.chat and model.follows_instructions
        samples = solve(model, tasks, protocol, chat, settings.decoding, settings.common.seed)
        results, rows = humaneval.judge(benchmark, samples, sandbox, ks)
    remembered = memory.Reader(model, settings.common.cache_path).tasks()
    provenance = Provenance.of_model(str(settings.model.model), remembered)
    results |= {
        "outputs_at_length_limit": sum(row["ended_by"] == "length" for row in rows),
        "protocol": protocol,
        "chat": chat,
        **provenance.notes(provenance.held_out("test", tasks)),
    }
    return results, score_table({"": results}, benchmark.name, "test"), rows


def _perplexity(settings: EvaluateSettings) -> tuple[dict[str, Any], str, list[dict[str, Any]]]:
    chosen, cache = settings.corpus, settings.common.cache_path
    run = run_config(str(settings.model.model)) or {"settings": {}}
    is_own = defaults.same_data(run["settings"].get("data"), chosen.data)
    split = settings.scoring.split or ("validation" if is_own or chosen.validation_file else "all")
    if split in ("all", "test"):
        corpus = find_corpus(chosen.data, chosen, "--data")
        if split == "test":
            if (test := named_splits(corpus).get("test")) is None:
                raise InputError(f"{corpus.name} has no files named for testing; drop --split.")
            corpus = test
        stream = streams.whole_stream(corpus, model := load_causal(settings), chosen, cache)
        documents = memory.Reader(model, cache).documents([corpus])
    else:
        corpora, model = find_corpora(chosen), load_causal(settings)
        train, validation = streams.split_streams(corpora, model, chosen, cache)
        if split == "validation" and not validation:
            raise InputError("Nothing was held out; give other --data, or --split=all.")
        stream = validation if validation and split == "validation" else train
        corpus = corpora[0] if split == "train" else corpora[1] or corpora[0]
        documents = memory.Reader(model, cache).documents(corpora, train, validation)
    provenance = Provenance.of_model(str(settings.model.model), documents)
    # Only a split that is asked for by name may hold what was trained on.
    asked = settings.scoring.split or "validation"
    stream, scored = memory.held_out(provenance, asked, stream, settings.choice.limit)
    size = streams.block_size(settings.blocks, model)
    rows, prefix = streams.rows_at_once(settings.blocks, size), model.tokenizer.prefix_ids
    scores, tokens = (
        streams.perplexity(model, stream, size, rows, prefix)(),
        stream.predicted(prefix),
    )
    results = {"data": corpus.name, "split": split, **scores, "block_size": size}
    results |= {"documents": stream.documents, "tokens": tokens, "bytes": stream.bytes}
    results |= provenance.notes(scored)
    return results, perplexity_table({"": scores}, results, split), []
