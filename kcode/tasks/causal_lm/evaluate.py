"""`evaluate`: pass@k on HumanEval, or perplexity on a corpus."""

from kcode.config.command import Call, Result
from kcode.data.corpus import find_corpora, find_corpus, named_splits
from kcode.data.corpus_settings import CorpusSettings
from kcode.environments.programs.humaneval import HumanEval
from kcode.environments.programs.humaneval_protocols import PROTOCOLS
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.sources import locate
from kcode.rollouts import benchmark
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.runs.evaluations import save_evaluation
from kcode.runs.provenance import Provenance, run_config
from kcode.tasks.causal_lm import humaneval, memory, streams
from kcode.tasks.causal_lm.perplexity import held_out_scores, perplexity_table
from kcode.tasks.causal_lm.presets import PRESETS
from kcode.tasks.causal_lm.settings import EvaluateSettings, GenerateSettings
from kcode.training import defaults
from kcode.training.devices.mesh import on_first_host, using_devices

_HUMANEVAL_TOKENS = 384


def evaluate(call: Call) -> Result:
    given = call.given
    values = defaults.inference_values("causal_lm", given, PRESETS, ["block_size"], CorpusSettings)
    settings = EvaluateSettings.from_flat({"max_new_tokens": _HUMANEVAL_TOKENS} | values)
    measure = _pass_at_k if humaneval.is_benchmark(settings.corpus.data) else _perplexity
    with using_devices(settings.devices, settings.common.cache_path):
        return measure(settings, on_first_host(settings.common.output_dir))


def load_causal(settings: EvaluateSettings | GenerateSettings) -> LanguageModel:
    source = locate(str(settings.model.model), settings.model.revision, settings.common.cache_path)
    streams.require_causal(source)
    return load_model(source, settings.model, seed=settings.common.seed)


def _pass_at_k(settings: EvaluateSettings, folder: str | None) -> Result:
    name, protocol = str(settings.model.model), settings.scoring.protocol
    data = humaneval.load_benchmark(settings.corpus.data, cache := settings.common.cache_path)
    if protocol and not all(key.startswith(HumanEval.id_prefix) for key in data.tasks):
        raise InputError(
            f"--protocol={protocol} fixes the tasks, and {data.name} has others than "
            "HumanEval's. Drop one of the two."
        )
    tasks = list(data.tasks.values())[: settings.choice.limit]
    with Sandbox(settings.sandbox) as sandbox:
        model, total = load_causal(settings), PROTOCOLS[protocol].total_tokens if protocol else None
        policy = EnginePolicy(model, settings.decoding, settings.common.seed, total_tokens=total)
        chat = settings.chat.chat and model.follows_instructions
        provenance = Provenance.of_model(name, memory.Reader(model, cache).tasks())
        notes = {"model": name, "of_tasks": data.size, "protocol": protocol, "chat": chat}
        notes |= provenance.notes(provenance.held_out("test", tasks))
        environment = HumanEval(sandbox, settings.choice.k, protocol or "", chat)
        scored = benchmark.Benchmark(environment, data.name, "test", tasks, notes.copy)
        return benchmark.evaluate(settings, scored, policy, folder, shows_examples=False)


def _perplexity(settings: EvaluateSettings, folder: str | None) -> Result:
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
    limit = settings.choice.limit
    stream, scores = held_out_scores(model, provenance, stream, settings.blocks, asked, limit)
    results = {"model": settings.model.model, "data": corpus.name, "split": split, **scores}
    results |= {"documents": stream.documents, "bytes": stream.bytes}
    save_evaluation(folder, settings, results, ())
    return Result(results, perplexity_table({"": scores}, results, split))
