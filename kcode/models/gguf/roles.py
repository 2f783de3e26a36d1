"""Tells llama.cpp which ids begin a text, mark a hole and end an output.

llama.cpp reads no list of stop ids. It stops at those that a few keys name and at the spellings
that it knows, and where a key is absent it goes by spelling too. So a special token that nobody
types may be respelled, to gain a role or to lose one.
"""

import logging
from collections.abc import Sequence

from gguf import Keys, TokenType

from kcode.data.infilling import UNNAMED, Infiller, Sentinels
from kcode.data.tokenizer import Tokenizer
from kcode.models.gguf.pieces import Pieces

logger = logging.getLogger(__name__)

_KEYS = Keys.Tokenizer
# Spellings that end an output in llama.cpp, from the least likely to be met in a text.
_ENDS = ["<end_of_utterance>", "<|eom_id|>", "<|end_of_text|>", "<|eot_id|>", "<end_of_turn>"]
_ENDS += ["<|im_end|>", "<|endoftext|>"]
# Those that make `/infill` name a repository or a file.
_HEADINGS = {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>"}


def assign_roles(pieces: Pieces, tokenizer: Tokenizer, stop_ids: Sequence[int]) -> None:
    """Adds to the keys of `pieces`, and may respell some of them."""
    stop_ids = [index for index in stop_ids if index < len(pieces.spellings)]
    names = tokenizer.token_names()
    named_start = tokenizer.token_id(names["bos_token"]) if "bos_token" in names else None
    starts = *tokenizer.prefix_ids, named_start, stop_ids[0]
    sentinels, named = Sentinels.of(tokenizer), headings(tokenizer)
    pieces.keys |= named | {
        _KEYS.BOS_ID: next(index for index in starts if index is not None),
        _KEYS.EOS_ID: stop_ids[0],
        "tokenizer.ggml.eos_token_ids": stop_ids,  # For the families that Ollama runs by itself.
        _KEYS.ADD_BOS: bool(tokenizer.prefix_ids),
        _KEYS.ADD_EOS: False,
        _KEYS.CHAT_TEMPLATE: tokenizer.chat_template,
    }
    if sentinels:
        hole = _KEYS.FIM_PRE_ID, _KEYS.FIM_SUF_ID, _KEYS.FIM_MID_ID
        pieces.keys |= zip(hole, sentinels[:3], strict=True)
    for index in tokenizer.special_ids - {*named.values()}:
        if index < len(pieces.spellings) and pieces.spellings[index] in _HEADINGS:
            pieces.spellings[index] = f"[{pieces.spellings[index]}]"

    ended = {stop_ids[0], *named.values()}
    others = [i for i in stop_ids if i not in ended and pieces.spellings[i] not in _ENDS]
    typed = [i for i in stop_ids if i not in tokenizer.sentinel_ids]
    typed += [i for i in (sentinels.file, *sentinels[:3]) if i is not None] if sentinels else []
    _end_at(pieces, [i for i in typed if i in others], [i for i in others if i not in typed])


def headings(tokenizer: Tokenizer) -> dict[str, int]:
    """The file's and the repository's sentinels, if `/infill` then makes the model's own layout.

    It would put them before a BOS, where no model has had them.
    """
    sentinels = Sentinels.of(tokenizer)
    if not sentinels or sentinels.file is None or tokenizer.prefix_ids:
        return {}
    keys = {_KEYS.FIM_SEP_ID: sentinels.file}
    made = [sentinels.file, *tokenizer.encode(f"{UNNAMED}\n"), sentinels.prefix]
    if sentinels.repository is not None:
        keys[_KEYS.FIM_REP_ID] = sentinels.repository
        made[:0] = sentinels.repository, *tokenizer.encode("myproject\n")
    return keys if made == Infiller(tokenizer).head(UNNAMED, (), suffix_first=False)[0] else {}


def _end_at(pieces: Pieces, typed: list[int], untyped: list[int]) -> None:
    """The spellings of `typed` must stay, as prompts have them. The likeliest ends come first."""
    slots = [_KEYS.EOM_ID, _KEYS.FIM_PAD_ID, _KEYS.EOT_ID]
    pieces.keys[_KEYS.EOT_ID] = pieces.keys[_KEYS.EOS_ID]
    unused = [spelling for spelling in _ENDS if spelling not in pieces.spellings]
    for index in *typed, *untyped:
        if slots:
            pieces.keys[slots.pop(0)] = index
        elif unused and index in untyped:
            pieces.spellings[index], pieces.types[index] = unused.pop(0), TokenType.CONTROL
        else:
            logger.info("llama.cpp cannot be made to stop at %s.", pieces.spellings[index])
