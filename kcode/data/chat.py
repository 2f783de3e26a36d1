"""An instruction model's own chat template, filled in as transformers does."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError

_CUT = "\U0010fffd"  # Stands where a reply is to go on.
_FIRST_STAND_IN = 0x100000  # Private-use characters, which hide special tokens' spellings.
# Some templates tell the model the date. Today's would change a run's prompts from day to day.
_DATE = datetime.date(2024, 7, 26)

Message = tuple[str, str]  # A role and its text.


class Chat:
    """Makes the ids of a conversation.

    The template's special tokens become their ids. A message's own text stays text.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, source = tokenizer, tokenizer.chat_template
        if source is None:
            raise InputError("The model has no chat template; prompt it as a base model.")
        self._specials = tokenizer.special_tokens()
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _object, "strftime_now": _DATE.strftime}
        # These tags only mark the replies, for transformers' training masks.
        source = re.sub(r"({%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%})", r"\1with", source)
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            _refuse(error)

    def prompt(self, message: str, reply_start: str = "") -> list[int]:
        """One message, up to where the model goes on."""
        if not reply_start:
            return self.conversation([("user", message)])
        text, stand_ins = self._hidden(
            [("user", message), ("assistant", reply_start + _CUT)], False
        )
        return self._ids(text.rpartition(_CUT)[0], stand_ins)

    def conversation(self, messages: Sequence[Message]) -> list[int]:
        """The messages, and the opening of the next reply."""
        return self._ids(*self._hidden(messages, True))

    def turn_end(self) -> int | None:
        """The special id that the template puts after a reply, if there is one."""
        text = self._render([("user", "a"), ("assistant", _CUT)], False)
        closing = self._special.search(text.rpartition(_CUT)[2])
        return self._specials[closing[0]] if closing else None

    def _hidden(self, messages: Sequence[Message], asks: bool) -> tuple[str, dict[str, str]]:
        """The rendered text, and what stands there for special tokens that the messages spell."""
        spelled = (one for _, text in messages for one in self._special.findall(text))
        stand_ins = {one: chr(_FIRST_STAND_IN + i) for i, one in enumerate(dict.fromkeys(spelled))}
        safe = [(role, self._special.sub(lambda m: stand_ins[m[0]], t)) for role, t in messages]
        return self._render(safe, asks), stand_ins

    def _render(self, messages: Sequence[Message], asks: bool) -> str:
        try:
            return self._template.render(
                messages=[{"role": role, "content": text} for role, text in messages],
                add_generation_prompt=asks,
                tools=None,
                enable_thinking=False,  # Qwen3 would spend its tokens before it came to the code.
                **self._tokenizer.token_names(),
            )
        except InputError:
            raise
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            _refuse(error)

    def _ids(self, text: str, stand_ins: Mapping[str, str]) -> list[int]:
        restored = str.maketrans({stand_in: spelling for spelling, stand_in in stand_ins.items()})
        ids = []
        for place, part in enumerate(self._special.split(text)):
            if place % 2:
                ids.append(self._specials[part])
            elif part:
                ids += self._tokenizer.encode(part.translate(restored))
        return ids


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _object(reason: str) -> NoReturn:
    raise InputError(f"The model's chat template does not take these messages ({reason}).")


def _refuse(cause: object) -> NoReturn:
    raise InputError(f"The model's chat template fails ({cause}). Copy the model again.") from None
