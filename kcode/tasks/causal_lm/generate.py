"""`generate`: complete a prompt, a file or standard input, or fill in up to a suffix."""

import functools
import logging
import re
import sys
from pathlib import Path

from kcode.config.command import Call, Result
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.text_files import read_text
from kcode.environments.episode import Prompt
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.summary import joined_samples
from kcode.rollouts.rollout import Policy, rollout
from kcode.tasks.causal_lm.presets import ORIGINAL_SAMPLING, PRESETS
from kcode.tasks.causal_lm.settings import GenerateSettings, PromptSettings
from kcode.training import defaults
from kcode.training.hosting import Host, hosting

logger = logging.getLogger(__name__)

_NEW_TOKENS = 128
# A completion ends at the first, or at the second, match of each.
_ENDS = {r"\n\n\n": 0, r"^(#|'''|\"\"\")": 0, r"^def\b": 1, r"^print\b": 1}


class Continuation(ProgramEnvironment):
    """A task's text is the beginning of a program, or a message that asks for one."""

    def __init__(self, chat: bool) -> None:
        super().__init__(Sandbox(SandboxSettings()))  # It is never opened: nothing is judged.
        self._chat = chat

    def prompt(self, task: ProgramTask) -> Prompt:
        if self._chat:
            return Prompt(task.text, chat=True)
        rule = functools.partial(end_of, task.text)
        return Prompt(task.text, opening=task.text, stop_rule=rule, keeps="end")


def generate(call: Call) -> Result:
    given, chat = call.given, call.given.get("chat", True)
    values = defaults.inference_values("causal_lm", given, PRESETS, (), CorpusSettings, chat)
    samples_as_original = given.get("preset") == "original" and "temperature" not in given
    usual = {"max_new_tokens": _NEW_TOKENS} | (ORIGINAL_SAMPLING if samples_as_original else {})
    settings = GenerateSettings.from_flat(usual | values)
    prompt, suffix = _prompt(settings.prompt), settings.prompt.suffix
    with hosting(settings) as host:
        if suffix is None:
            samples = _continuations(host, prompt, chat)
        else:
            from kcode.tasks.causal_lm import local

            samples = [
                {"code": prompt + one.text + suffix, "text": one.text, "ended_by": one.ended_by}
                for one in local.middles(settings, prompt, suffix)
            ]
    if any(sample["ended_by"] == "length" for sample in samples):
        logger.warning("An output was cut off at --max-new-tokens.")
    codes = [sample["code"].rstrip() for sample in samples]
    return Result(
        {**samples[0], "samples": samples, **host.endpoint_notes()}, joined_samples(codes)
    )


def _continuations(host: Host[GenerateSettings], prompt: str, chat: bool) -> list[dict[str, str]]:
    task = ProgramTask(host.settings.prompt.file or "the one given", prompt, where="The prompt")
    policy: Policy
    if host.endpoint:
        policy = host.endpoint
    else:
        from kcode.tasks.causal_lm import local

        policy, chat = local.completing_policy(host.settings)
    episodes = rollout(policy, Continuation(chat), [task], keys=[0], judge=False)
    turns = [episode.turns[-1] for episode in episodes]
    if turns[0].is_shortened:
        logger.info("The model sees the prompt's last %d tokens.", len(turns[0].prompt_ids))
    return [
        {"code": str(episode.code), "text": turn.text, "ended_by": turn.ended_by}
        for episode, turn in zip(episodes, turns, strict=True)
    ]


def end_of(prompt: str, completion: str) -> int | None:
    r"""Where CodeGen's sampler would end a completion, if it would.

    >>> end_of("x = 1", "  # one\ndef f(): 1\ndef g(): 2")
    19
    """
    lead = "" if prompt.endswith("\n") else " "  # The completion may begin inside a line.
    matches = {end: list(re.finditer(end, lead + completion, re.MULTILINE)) for end in _ENDS}
    places = [found[_ENDS[end]].start() for end, found in matches.items() if found[_ENDS[end] :]]
    return min(places) - len(lead) if places else None


def _prompt(settings: PromptSettings) -> str:
    if settings.file is not None:
        text = read_text(Path(settings.file).expanduser())
    elif settings.prompt not in (None, "-"):
        text = str(settings.prompt)
    else:
        text = "" if sys.stdin.isatty() else read_text(None)
    if not (text + (settings.suffix or "")).strip():
        raise InputError('There is nothing to complete; try: generate "def add(a, b):"')
    return text
