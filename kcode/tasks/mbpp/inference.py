"""`generate` and `evaluate`: using a model as it is."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

from kcode.config.command import Call, Result
from kcode.data.tally import LIBRARY
from kcode.environments.episode import Episode
from kcode.environments.programs import prompts
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import examine
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.execution.workers import worker_count
from kcode.judging.summary import joined_samples, verdict_line
from kcode.models.prompt_format import PromptFormat
from kcode.models.sources import locate
from kcode.rollouts import benchmark, selection
from kcode.rollouts.repair import repaired
from kcode.rollouts.rollout import rollout
from kcode.runs.provenance import Provenance
from kcode.tasks.mbpp import asking, protocols
from kcode.tasks.mbpp.checks import signature_of, task_of
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.mbpp.memory import examples_of
from kcode.tasks.mbpp.settings import PRESETS, PROTOCOLS, EvaluateSettings, GenerateSettings
from kcode.training import defaults
from kcode.training.hosting import Host, hosting

logger = logging.getLogger(__name__)

# What a run's model takes from its run, whatever `--data` is. That may be a copy of the run's.
_INHERITED = (
    "max_prompt_tokens",
    "max_new_tokens",
    "validation_fraction",
    "test_fraction",
    "split_seed",
)


def evaluate(call: Call) -> Result:
    """Scores a model on a whole split, or on its first `--limit` tasks."""
    settings, protocol = EvaluateSettings.from_flat(_values(call)), call.given.get("protocol")
    scoring, cache = settings.scoring, settings.common.cache_path
    with hosting(settings) as host, Sandbox(settings.sandbox) as sandbox:
        asking.check_prompt(data := load_tasks(settings.data, cache), settings.prompt)
        provenance = Provenance.of_model(host.local_model, examples_of(data, cache))
        held = provenance.held_out(scoring.split, data.split(scoring.split), scoring.limit)
        fixed = protocols.prompt_of(PROTOCOLS[protocol], data) if protocol else None
        tasks = (vetted := data.vet(held.examples, sandbox)).kept(held.examples)
        policy, form = _policy(host, fixed, protocol and PROTOCOLS[protocol].total_tokens)
        fields = protocols.raw_fields if protocol else prompts.fields_of
        most = settings.prompt.max_prompt_tokens
        environment = asking.environment_of(data, sandbox, scoring.k, form, most, fields)
        notes = host.notes() | {"of_tasks": held.total, "protocol": protocol}
        notes |= provenance.notes(held) | asking.prompt_note(data, form) | vetted.notes()
        turns = settings.repair.repair_turns
        return benchmark.evaluate(
            host.settings,
            benchmark.Benchmark(environment, data.name, scoring.split, tasks, notes.copy, turns),
            policy,
            host.folder,
            more=functools.partial(protocols.evalplus_files, data),
        )


def generate(call: Call) -> Result:
    """Writes a program for one task. With tests, it selects one from several."""
    values = _values(call)
    if values.get("data", "").lower() == "tally" and values.get("language", "python") == "python":
        values.setdefault("prelude", str(LIBRARY))
    settings = GenerateSettings.from_flat(values)
    task = task_of(settings.task)
    signature = signature_of(settings.task.signature, task.language)
    fields = prompts.fields_of(task)
    fields |= {name: fields[name] or signature for name in ("test", "tests")}
    fields["signature"] = signature or fields["signature"]
    searches = bool(task.tests) and not call.given.keys() & {"num_samples", "num_beams"}
    workers = min(worker_count(settings.sandbox), settings.decoding.num_samples + 3 * searches)
    sandbox = Sandbox(dataclasses.replace(settings.sandbox, workers=workers))
    with (
        hosting(settings) as host,
        sandbox if task.tests else contextlib.nullcontext(),  # It refuses now, if it will.
    ):
        if task.tests and (fault := examine([task], sandbox)[0].fault):
            raise InputError(f"--test: {fault}")
        policy, form = _policy(host, shortens=False)
        if prompts.opening(form, fields) and not task.tests:
            fields |= {"test": "", "tests": ""}  # The signature is about to be shown anyway.
        environment = Functions(sandbox, (), form, lambda task: fields, start=signature)
        if searches:
            episodes = selection.until_settled(policy, environment, task)
        else:
            episodes = rollout(policy, environment, [task], judge=False)
        best = 0
        if task.tests:
            episodes = environment.judge(episodes)
            best = selection.selected(environment.behaviours(episodes, sees_all=True))
            turns = settings.repair.repair_turns
            (mended,) = repaired(policy, environment, [episodes[best]], turns, sees_all=True)
            if mended.repairs and mended.passed:
                logger.info("A sample passes after %d turns of repair.", len(mended.turns) - 1)
                episodes, best = [*episodes, mended], len(episodes)
            _log_choice(episodes, best)
    shown = [episodes[best]] + ([] if searches else episodes[:best] + episodes[best + 1 :])
    if not all(episode.turns[-1].ended for episode in shown):
        logger.warning("An output was cut off at --max-new-tokens.")
    samples = list(map(_sample, episodes))
    results = {**samples[best], "samples": samples, **host.endpoint_notes()}
    return Result(results, joined_samples([episode.code.strip("\n") for episode in shown]))


def _sample(episode: Episode[ProgramTask]) -> dict[str, str]:
    turn = episode.turns[-1]
    sample: dict[str, str] = {"code": episode.code, "ended_by": turn.ended_by}
    sample |= {"reply": turn.prompt.opening + turn.text} if turn.prompt.chat else {}
    if outcome := episode.outcome:
        sample |= {"verdict": outcome.verdict.value, "detail": outcome.detail}
    return sample


def _log_choice(episodes: Sequence[Episode[ProgramTask]], best: int) -> None:
    count, outcome = len(episodes), episodes[best].judged
    if count > 1 and (passing := sum(one.passed for one in episodes)):
        logger.info("%d of %d samples pass the tests, and one was selected.", passing, count)
    elif count > 1:
        logger.warning("None of %d samples passes the tests. The nearest was selected.", count)
    logger.info("Verdict: %s", verdict_line(outcome.verdict, outcome.detail))


def _values(call: Call) -> dict[str, Any]:
    chat = _served_format(call.given.get("prompt")).chat
    return defaults.inference_values("mbpp", call.given, PRESETS, _INHERITED, DataSettings, chat)


def _served_format(prompt: str | None) -> PromptFormat:
    """A served model is taken for an instruction model, unless `--prompt` names a plain form."""
    return prompts.choose_format(prompt, own=None, is_encoder_decoder=False, chats=True)


def _policy(
    host: Host[EvaluateSettings] | Host[GenerateSettings],
    form: PromptFormat | None = None,
    total_tokens: int | None = None,
    shortens: bool = True,
) -> tuple["selection.Sampler", PromptFormat]:
    settings = host.settings
    if host.endpoint:
        return host.endpoint, form or _served_format(settings.prompt.prompt)
    from kcode.models.language_model import load_model  # These two import JAX.
    from kcode.rollouts.engine_policy import Budget, EnginePolicy

    source = locate(host.local_model, settings.model.revision, settings.common.cache_path)
    model = load_model(source, settings.model, seed=(seed := settings.common.seed))
    kind = model.generator.is_encoder_decoder, model.follows_instructions
    form = form or prompts.choose_format(settings.prompt.prompt, model.prompt, *kind)
    budget = Budget(settings.prompt.max_prompt_tokens)
    return EnginePolicy.budgeted(
        model, settings.decoding, seed, budget, total_tokens, shortens
    ), form
