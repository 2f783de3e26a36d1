r"""Edits to a `tokenizer.json` pipeline that let it hold code, with every old id kept.

All kinds lose their normalizer, so text that it rewrote (`…`, ligatures, no-break spaces) now
tokenises differently, and all gain the byte pieces that they lack.

SentencePiece vocabularies spell a space as `▁`, and so cannot tell the two apart. Their pieces
are respelled with real spaces, which leaves a literal `▁` to the byte pieces.

Unigram vocabularies (T5) also gain the missing ASCII characters and pieces for line breaks with
their indentation. Their models know a word best in its form with a leading space, so one is put
after each line break or tab and taken out on decoding. `if x:\n    return` becomes

    " " "if" " " "x" ":" "\n    " " return"

which is the old tokenisation and one new id.

A byte-level decoder takes an added token such as DeepSeek-Coder's `ü` for the byte that this
character stands for in a piece. It is told to take it for text, as the encoder does.
"""

import copy
import json
import re
import string
from typing import Any

import tokenizers

Pipeline = dict[str, Any]

_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
_NOT_IN_UTF_8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_INDENTS = [*(" " * width for width in range(0, 33, 2)), *("\t" * depth for depth in range(1, 9))]
_SPACE_PIECES = [
    *(line_break + indent for line_break in ("\n", "\r\n") for indent in _INDENTS),
    *(" " * width for width in (2, 3, 4, 8, 16)),
    "\t",
    "\r",
]
# Words with one leading space, as Metaspace splits them, and the white space that is left over.
_WORDS = r"\s+(?= \S)| ?\S+|\s+"


def _byte_level_alphabet() -> list[str]:
    """GPT-2's character for each byte: itself if it is visible, or else the next from U+0100."""
    spare = iter(range(256, 512))
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return [chr(byte if byte in visible else next(spare)) for byte in range(256)]


def missing_bytes(pipeline: Pipeline) -> bytes:
    """The bytes that a byte-level vocabulary has no id for. SmolLM2 lacks six control codes."""
    if not is_byte_level(pipeline):
        return b""
    vocab = _vocab(pipeline)
    return bytes(byte for byte, piece in enumerate(_byte_level_alphabet()) if piece not in vocab)


def guard_control_pieces(pipeline: Pipeline) -> Pipeline:
    """Keeps a Unigram model from reading the text `</s>` or `<0x41>` as the piece of that name.

    Such pieces sit in its vocabulary like any other, so the text is cut after its first character.
    """
    if pipeline["model"]["type"] != "Unigram":
        return pipeline
    specials = sorted(token["content"] for token in pipeline["added_tokens"] if token["special"])
    rests: dict[str, list[str]] = {"<": ["0x[0-9A-F]{2}>"]}
    for special in specials:
        rests.setdefault(special[0], []).append(re.escape(special[1:]))
    pattern = "|".join(f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in rests.items())
    guard = _split(pattern, "MergedWithPrevious")
    steps = _pre_tokenizers(pipeline)
    if guard in steps:
        return pipeline
    return pipeline | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, guard]}}


def repair(pipeline: Pipeline, sparing: bool = True) -> Pipeline | None:
    """A pipeline that loses nothing, or None where the pieces do not record spaces (WordPiece).

    If `sparing`, a SentencePiece BPE keeps the added tokens that it can, and gains no byte piece
    for a character that it has. Gemma's then needs no new id.
    """
    kind = pipeline["model"]["type"]
    byte_level = is_byte_level(pipeline)
    sentencepiece = any(piece.startswith("▁") for piece in _vocab(pipeline))
    if not (kind == "BPE" and byte_level) and not (kind in ("BPE", "Unigram") and sentencepiece):
        return None

    backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    first_piece = backend.encode("a", add_special_tokens=False).tokens[0]
    prefix_space = first_piece.startswith(("▁", "Ġ"))
    pieces, pipeline = set(_vocab(pipeline)), copy.deepcopy(pipeline)
    keeps_added = byte_level or (sparing and kind == "BPE")
    absorb_added_tokens(pipeline, adds_spaces=prefix_space or not keeps_added)

    normalizers: list[dict[str, Any]] = []
    decoders: list[dict[str, Any]] = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if byte_level:
        decoders = [*_spell_added_tokens(pipeline, pieces), pipeline["decoder"]]
        _repair_byte_level(pipeline)
    elif kind == "BPE":
        _repair_sentencepiece_bpe(pipeline, sparing)
    else:
        _repair_unigram(pipeline)
        normalizers += [replace_step(rf"{end}(?=[^\r\n\t])", f"{end} ") for end in "\n\t"]
        decoders.append(replace_step(r"(?<=[\n\t]) ", ""))
    if prefix_space:
        # Unlike Metaspace and ByteLevel, Prepend also adds its space to a text that has one.
        normalizers.append({"type": "Prepend", "prepend": " "})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    pipeline["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    pipeline["decoder"] = {"type": "Sequence", "decoders": decoders}
    return guard_control_pieces(pipeline)


def absorb_added_tokens(pipeline: Pipeline, adds_spaces: bool) -> None:
    """Pins added tokens' ids in the model's vocabulary, or new pieces would push them along."""
    model, vocab = pipeline["model"], _vocab(pipeline)
    for token in sorted(pipeline["added_tokens"], key=lambda token: token["id"]):
        token |= {"lstrip": False, "rstrip": False, "normalized": False}
        if token["content"] in vocab:
            continue
        if model["type"] == "Unigram":
            model["vocab"].append([token["content"], 0.0])
        else:
            model["vocab"][token["content"]] = token["id"]
    # Text is cut at the other added tokens before the pipeline runs, and each part would then get
    # a space of its own. They keep their ids as plain pieces.
    if adds_spaces:
        pipeline["added_tokens"] = [token for token in pipeline["added_tokens"] if token["special"]]


def _spell_added_tokens(pipeline: Pipeline, pieces: set[str]) -> list[dict[str, Any]]:
    """Decoder steps for the added tokens that look like bytes.

    One whose id also spells those bytes in some text keeps that meaning alone, as a plain piece.
    """
    alphabet, steps = _byte_level_alphabet(), []
    needed = pieces | {char for byte, char in enumerate(alphabet) if byte not in _NOT_IN_UTF_8}
    for token in list(pipeline["added_tokens"]):
        text = token["content"]
        if token["special"] or text.isascii() or not set(text) <= set(alphabet):
            continue
        if text in needed:
            pipeline["added_tokens"].remove(token)
        else:
            spelled = "".join(alphabet[byte] for byte in text.encode())
            steps.append(replace_step(rf"\A{re.escape(text)}\z", spelled))
    return steps


def _repair_byte_level(pipeline: Pipeline) -> None:
    _extend(pipeline["model"]["vocab"], _byte_level_alphabet())
    for step in _pre_tokenizers(pipeline):
        if step["type"] == "ByteLevel":
            step["add_prefix_space"] = False


def _repair_sentencepiece_bpe(pipeline: Pipeline, sparing: bool) -> None:
    model, added = pipeline["model"], pipeline["added_tokens"]
    pipeline["added_tokens"] = [one for one in added if one["special"] or "▁" not in one["content"]]
    model["vocab"] = {_respell(piece): index for piece, index in model["vocab"].items()}
    model["merges"] = [[_respell(left), _respell(right)] for left, right in model["merges"]]
    model["byte_fallback"] = True
    known = {byte for byte in range(128) if sparing and chr(byte) in model["vocab"]}
    _extend(model["vocab"], [piece for byte, piece in enumerate(_BYTE_PIECES) if byte not in known])
    by_word = any(step.get("split") for step in _pre_tokenizers(pipeline))
    pipeline["pre_tokenizer"] = _split(" ", "MergedWithNext") if by_word else None


def _repair_unigram(pipeline: Pipeline) -> None:
    model = pipeline["model"]
    model["vocab"] = [[_respell(piece), score] for piece, score in model["vocab"]]
    scores = dict(model["vocab"])
    absent = [char for char in string.printable if char not in scores and not char.isspace()]
    # A character that was missing has no rival piece, so its score does not matter. White space
    # scores as one space does, so that the fewest pieces win.
    score = scores.get(" ", -1.0)
    pieces = [*absent, *(f" {char}" for char in absent), " ", *_SPACE_PIECES, *_BYTE_PIECES]
    model["vocab"] += [[piece, score] for piece in pieces if piece not in scores]
    model["byte_fallback"] = True
    pipeline["pre_tokenizer"] = _split(_WORDS, "Isolated")


def _respell(piece: str) -> str:
    return piece.replace("▁", " ")


def _extend(vocab: dict[str, int], pieces: list[str]) -> None:
    new = [piece for piece in pieces if piece not in vocab]
    vocab.update({piece: index for index, piece in enumerate(new, max(vocab.values()) + 1)})


def _vocab(pipeline: Pipeline) -> dict[str, Any]:
    """The model's pieces. Unigram lists them with scores, and the others map them to ids."""
    return dict(pipeline["model"]["vocab"])


def _pre_tokenizers(pipeline: Pipeline) -> list[dict[str, Any]]:
    step = pipeline["pre_tokenizer"]
    return step.get("pretokenizers", [step]) if step else []


def split_patterns(pipeline: Pipeline) -> list[str | None]:
    """The regular expression of each step that cuts a text into words, if it has one."""
    return [step.get("pattern", {}).get("Regex") for step in _pre_tokenizers(pipeline)]


def is_byte_level(pipeline: Pipeline) -> bool:
    """Whether the pieces spell bytes, as GPT-2's do."""
    return any(step["type"] == "ByteLevel" for step in _pre_tokenizers(pipeline))


def _split(pattern: str, behavior: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def replace_step(pattern: str, content: str) -> dict[str, Any]:
    """A step for a normalizer or a decoder. `pattern` is in Oniguruma's syntax."""
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
