"""`evaluate`: pass@k on HumanEval, or perplexity and completions on a corpus."""

from typing import Any

from kcode.config.command import Call, Result
from kcode.data.corpus_settings import CorpusSettings
from kcode.environments.programs.humaneval import HumanEval, ServedEvalPlus
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.rollouts import benchmark
from kcode.rollouts.rollout import Policy
from kcode.tasks.causal_lm import humaneval
from kcode.tasks.causal_lm.presets import PRESETS, TASK_TOKENS
from kcode.tasks.causal_lm.settings import EvaluateSettings
from kcode.training import defaults
from kcode.training.hosting import Host, hosting


def evaluate(call: Call) -> Result:
    given, chat = call.given, call.given.get("chat", True)
    values = defaults.inference_values(
        "causal_lm", given, PRESETS, ["block_size", "lines"], CorpusSettings, chat
    )
    settings = EvaluateSettings.from_flat({"max_new_tokens": TASK_TOKENS} | values)
    with hosting(settings) as host:
        if humaneval.is_benchmark(settings.corpus.data):
            return _pass_at_k(host)
        from kcode.tasks.causal_lm import local

        return local.on_corpus(settings, host.folder)


def _pass_at_k(host: Host[EvaluateSettings]) -> Result:
    settings, protocol = host.settings, host.settings.scoring.protocol
    data = humaneval.load_benchmark(settings.corpus.data, settings.common.cache_path)
    if protocol and not all(key.startswith(HumanEval.id_prefix) for key in data.tasks):
        raise InputError(
            f"--protocol={protocol} fixes the tasks, and {data.name} has others than "
            "HumanEval's. Drop one of the two."
        )
    tasks = list(data.tasks.values())[: settings.choice.limit]
    with Sandbox(settings.sandbox) as sandbox:
        tasks = (vetted := data.vet(tasks, sandbox)).kept(tasks)
        policy: Policy
        seen: dict[str, Any] = {"seen_in_training": None, "left_out_as_seen": 0}
        if host.endpoint:
            policy, chat = host.endpoint, settings.chat.chat
        else:
            from kcode.tasks.causal_lm import local

            policy, chat, seen = local.scored_policy(settings, tasks)
        notes = host.notes() | {"of_tasks": data.size, "protocol": protocol, "chat": chat} | seen
        notes |= vetted.notes()
        environment = HumanEval(sandbox, settings.choice.k, protocol or "", chat)
        if host.endpoint and chat and protocol == "evalplus":
            environment = ServedEvalPlus(sandbox, settings.choice.k, chat=True)
        turns = settings.repair.repair_turns
        scored = benchmark.Benchmark(environment, data.name, "test", tasks, notes.copy, turns)
        return benchmark.evaluate(settings, scored, policy, host.folder, shows_examples=False)
