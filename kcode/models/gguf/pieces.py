"""A tokenizer's pieces under GGUF's keys, so that llama.cpp splits a text into the same ids.

llama.cpp does not read a pipeline. It has one BPE over bytes, with a list of named rules for
cutting a text into words, and one over characters, which is SentencePiece's. Any other pipeline
is refused.
"""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from gguf import Keys, TokenType

from kcode.data.tokenizer import QWEN2_WORDS, Tokenizer
from kcode.errors import InputError

_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_DIGIT, _CJK = r"\p{N}", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
# llama.cpp's names, by the patterns that cut a text and by whether a known word skips the merges.
_RULES = {
    ((_GPT2_WORDS,), False): "gpt-2",
    ((_DIGIT, _GPT2_WORDS), False): "smollm",  # StarCoder2's too.
    ((QWEN2_WORDS,), False): "qwen2",
    ((_LLAMA3_WORDS,), True): "llama-bpe",
    ((_LLAMA3_WORDS,), False): "smaug-bpe",
    (("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT), False): "deepseek-coder",
}
_FIRST_SPACE = {"type": "Prepend", "prepend": " "}
_BEFORE_SPACES = {"type": "Split", "pattern": {"Regex": " "}, "behavior": "MergedWithNext"}
_BYTE = re.compile("<0x[0-9A-F]{2}>")


class Pieces:
    """Reads a tokenizer that holds code, and so has been repaired if it needed that.

    Attributes:
        spellings: each id's, as llama.cpp spells it.
        types: each id's. Only a `CONTROL` one stands for no text.
        keys: the file's other values.
    """

    def __init__(self, tokenizer: Tokenizer, where: str) -> None:
        self._where, pipeline = where, tokenizer.contents[0]
        model, added = pipeline["model"], {one["content"]: one for one in pipeline["added_tokens"]}
        if model["type"] != "BPE":
            self._refuse(f"is a {model['type']} model")
        for key in "dropout", "continuing_subword_prefix", "end_of_word_suffix":
            if model.get(key):
                self._refuse(f"has a `{key}`")
        if tokenizer.prefix_ids[1:]:
            self._refuse("puts several ids before a text")

        self.spellings = [f"[PAD{index}]" for index in range(tokenizer.vocab_size)]
        self.types = [TokenType.UNUSED] * tokenizer.vocab_size
        for piece, index in tokenizer.vocabulary().items():
            if (token := added.get(piece)) is None:
                is_byte = not tokenizer.is_byte_level and _BYTE.fullmatch(piece)
                self.types[index] = TokenType.BYTE if is_byte else TokenType.NORMAL
                piece = piece.replace(" ", "▁")
            elif index in tokenizer.special_ids:
                self.types[index] = TokenType.CONTROL
            elif token["single_word"] or token["lstrip"] or token["rstrip"]:
                self._refuse(f"matches {piece!r} by what is beside it")
            else:
                self.types[index] = TokenType.USER_DEFINED
            self.spellings[index] = piece
        if len(set(self.spellings)) < len(self.spellings):
            self._refuse("has two ids of one spelling")

        normalizers = _steps(pipeline["normalizer"], "normalizers")
        cuts = _steps(pipeline["pre_tokenizer"], "pretokenizers")
        if normalizers and (tokenizer.is_byte_level or normalizers != [_FIRST_SPACE]):
            self._refuse("adds to a text or rewrites it, as for a first space or for keywords")
        if tokenizer.is_byte_level:
            self.keys = self._over_bytes(model, cuts)
        else:
            self.keys = self._over_characters(model, cuts)
            self.keys[Keys.Tokenizer.ADD_PREFIX] = bool(normalizers)

    def keep(self, count: int) -> None:
        """Drops the ids from `count` on."""
        del self.spellings[count:], self.types[count:]
        del self.keys.get(Keys.Tokenizer.SCORES, [])[count:]

    def _over_bytes(self, model: dict[str, Any], cuts: list[dict[str, Any]]) -> dict[str, Any]:
        *before, last = cuts
        patterns: list[Any] = [*map(_pattern, before), *[_GPT2_WORDS] * last.get("use_regex", True)]
        rule = _RULES.get((tuple(patterns), model.get("ignore_merges", False)))
        if rule is None or last["type"] != "ByteLevel" or last["add_prefix_space"]:
            self._refuse("cuts a text into words by a rule of its own")
        # llama.cpp takes an empty list for a missing one. No two pieces spell this pair.
        merges = [" ".join(pair) for pair in model["merges"]] or ["[PAD] [PAD]"]
        keys = Keys.Tokenizer
        return {keys.MODEL: "gpt2", keys.PRE: rule, keys.MERGES: merges}

    def _over_characters(self, model: dict[str, Any], cuts: list[dict[str, Any]]) -> dict[str, Any]:
        """Where BPE applies the earliest merge, llama.cpp joins the pair whose piece scores best.

        Only one merge can ever make a piece: the last on that piece's own text. So both do the
        same if each piece scores by that merge's rank, and none lacks it.
        """
        by_word = cuts == [_BEFORE_SPACES | {"invert": False}]
        if (cuts and not by_word) or model.get("ignore_merges") or not model["byte_fallback"]:
            self._refuse("cuts a text into words by a rule of its own")
        ranks = {
            (left.replace(" ", "▁"), right.replace(" ", "▁")): rank
            for rank, (left, right) in enumerate(model["merges"])
            if not (by_word and right.startswith(" "))
        }
        scores = []
        for piece, kind in zip(self.spellings, self.types, strict=True):
            pair = _last_pair(piece, ranks) if kind == TokenType.NORMAL else None
            if pair and pair not in ranks:
                self._refuse(f"has no merge for its piece {piece!r}")
            scores.append(-float(ranks[pair] if pair else len(model["merges"])))
        return {Keys.Tokenizer.MODEL: "llama", Keys.Tokenizer.SCORES: scores}

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"The tokenizer of {self._where} {reason}. llama.cpp cannot do that, and would give "
            "the model other ids. Use --format=transformers."
        )


def _steps(step: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if step is None:
        return []
    return [one for part in step[key] for one in _steps(part, key)] if key in step else [step]


def _pattern(cut: dict[str, Any]) -> str | None:
    """What a step makes a word of, if it keeps all else too."""
    if cut == {"type": "Digits", "individual_digits": True}:
        return _DIGIT
    is_plain = cut["type"] == "Split" and cut["behavior"] == "Isolated" and not cut["invert"]
    return cut["pattern"].get("Regex") if is_plain else None


def _last_pair(piece: str, ranks: Mapping[tuple[str, str], int]) -> tuple[str, str] | None:
    """The two parts that BPE brings `piece` down to, if it gets that far."""
    parts = list(piece)
    while len(parts) > 2:
        found = [ranks.get(pair, math.inf) for pair in itertools.pairwise(parts)]
        if (best := min(found)) == math.inf:
            return None
        place = found.index(best)
        parts[place : place + 2] = [parts[place] + parts[place + 1]]
    return (parts[0], parts[1]) if parts[1:] else None
