"""Ollama's `Modelfile`. Ollama takes a `suffix` only if a template of its own kind has one."""

import itertools
import json

from kcode.errors import InputError
from kcode.models.language_model import LanguageModel

_SAID = "KCODEMESSAGE"  # Stands for a message's text.


def modelfile(model: LanguageModel, file_name: str) -> str:
    """For a GGUF file of this name beside it. Without a template, Ollama would guess one."""
    template = _chat(model) if model.follows_instructions else "{{ .Prompt }}"
    if model.sentinels:
        prefix, suffix, middle = (model.tokenizer.spelled([i]) for i in model.sentinels[:3])
        hole = prefix + "{{ .Prompt }}" + suffix + "{{ .Suffix }}" + middle
        template = "{{ if .Suffix }}" + hole + "{{ else }}" + template + "{{ end }}"
    return f'FROM "./{file_name}"\nTEMPLATE """{template}"""\n'


def _chat(model: LanguageModel) -> str:
    """A Go template of what the model's own puts before, between and after the messages."""
    opening, before_reply, after_reply, asking = _around(model, "user", "assistant", "user")
    try:
        before_system, after_system, _ = _around(model, "system", "user")
    except InputError:  # Some models have no such role, and take its text in the first message.
        before_system, after_system = opening, _literal("\n\n")
    return (
        f"{{{{ if .System }}}}{before_system}{{{{ .System }}}}{after_system}"
        f"{{{{ else }}}}{opening}{{{{ end }}}}"
        '{{ range $i, $_ := .Messages }}{{ if ne .Role "system" }}{{ .Content }}'
        "{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        f'{{{{ if eq .Role "assistant" }}}}{{{{ if not $last }}}}{after_reply}{{{{ end }}}}'
        f"{{{{ else if $last }}}}{asking}{{{{ else }}}}{before_reply}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )


def _around(model: LanguageModel, *roles: str) -> list[str]:
    """The texts round one message of each role, less the BOS that Ollama adds."""
    tokenizer = model.tokenizer
    ids = model.chat.conversation([(role, _SAID) for role in roles])
    if tuple(ids[:1]) == tokenizer.prefix_ids:
        del ids[0]
    runs = itertools.groupby(ids, tokenizer.special_ids.__contains__)
    parts = "".join(tokenizer.spelled(run) for _, run in runs).split(_SAID)
    if len(parts) != len(roles) + 1:
        raise InputError(
            "The model's chat template does not show each message once, so Ollama cannot be "
            "given it. Use --format=transformers."
        )
    return [*map(_literal, parts)]


def _literal(text: str) -> str:
    """Quoted, so that braces and quotation marks end neither an action nor the template."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}"
