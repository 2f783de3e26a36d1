"""Text to ids and back, with code kept exactly as it was written."""

import functools
import hashlib
import json
import re
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from kcode.data.tokenizer_files import HAS_WORDS, read_tokenizer, write_tokenizer
from kcode.data.tokenizer_repair import is_byte_level, missing_bytes, repair, split_patterns
from kcode.data.tokenizer_words import add_words
from kcode.errors import InputError

_TRAINED_SPECIALS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}

# What a code model writes where a file or a filled hole ends, as Qwen2.5-Coder, StarCoder,
# SmolLM2, CodeGemma, DeepSeek-Coder and Code Llama spell it. U+FF5C is DeepSeek's bar.
_SENTINEL = re.compile(
    r"<[|\uff5c]?(fim[-_▁][a-z]+|file_sep(arator)?|filename|repo_?name)[|\uff5c]?>"
    r"|▁?<(PRE|SUF|MID|EOT)>"
)
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Each line is lost by some published tokenizer.
_PROBES = (
    "def f(x):\n    if x:\r\n\t\treturn  {x: 1} \n\n\n",
    " leading space",
    "\nleading newline",
    string.printable,
    "e\u0301 \u00e9 \ufb01 \u2026 \u00a0 \u2581 \u0416 \u4e2d \U0001f40d \U00020bb7",
    "<0x41>",
)


class Tokenizer:
    """A Hugging Face tokenizer that treats all of its input as text.

    `encode` adds no special id and finds none: a literal `</s>` in a program is four characters.
    Callers frame a row themselves, with `prefix_ids`, `suffix_ids` and `eos_id`.

    SentencePiece vocabularies (T5, Llama 2) put a space before each encoded text and take one off
    each decoded text. So decode the same spans that were encoded, not their concatenation.

    >>> tokenizer = Tokenizer.train(["def add(a, b): return a + b"], vocab_size=300)
    >>> tokenizer.decode([*tokenizer.encode("html = '</s>'"), tokenizer.eos_id])
    "html = '</s>'"

    Attributes:
        vocab_size: The highest id plus one. A model may have more rows than this.
        prefix_ids: What the tokenizer's own template puts before a single text.
        suffix_ids: What it puts after.
        eos_id: The end-of-text id, where the tokenizer names one.
        special_ids: The ids that stand for no text.
        sentinel_ids: The added tokens that separate files or mark a hole. They count as special.
        is_byte_level: Whether the pieces spell bytes, as GPT-2's do.
        has_words: Whether its added tokens are whole words, as after `with_words`.
    """

    def __init__(self, pipeline: dict[str, Any], config: dict[str, Any]) -> None:
        """Takes the contents of `tokenizer.json` and `tokenizer_config.json`."""
        self._pipeline = pipeline
        self._config = config
        # The backend would find a sentinel in a text unless it is special, and Qwen's are not.
        marked = [
            token | {"special": True} if _SENTINEL.fullmatch(token["content"]) else token
            for token in pipeline["added_tokens"]
        ]
        marked_json = json.dumps(pipeline | {"added_tokens": marked})
        self._backend = tokenizers.Tokenizer.from_str(marked_json)
        self._backend.encode_special_tokens = True
        self._missing_bytes = missing_bytes(pipeline)
        self.is_byte_level = is_byte_level(pipeline)
        self.has_words = HAS_WORDS in config

        added = self._backend.get_added_tokens_decoder()
        self.special_ids = frozenset(index for index, token in added.items() if token.special)
        self.sentinel_ids = [i for i in sorted(added) if _SENTINEL.fullmatch(added[i].content)]
        self.vocab_size: int = max(self.vocabulary().values()) + 1
        self.eos_id = self.token_id(config["eos_token"]) if "eos_token" in config else None

        framed = self._backend.encode("a")
        text = [place for place, source in enumerate(framed.sequence_ids) if source is not None]
        self.prefix_ids: tuple[int, ...] = tuple(framed.ids[: text[0]])
        self.suffix_ids: tuple[int, ...] = tuple(framed.ids[text[-1] + 1 :])

    @classmethod
    def load(cls, folder: Path, adds_ends: bool = True) -> Self:
        """Reads `tokenizer.json`, or else `vocab.json` and `merges.txt`, with their side files."""
        return cls(*read_tokenizer(folder, adds_ends))

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int) -> Self:
        """Learns a byte-level BPE of at most `vocab_size` ids: `<pad>` 0, `<s>` 1, `</s>` 2."""
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        smallest = len(alphabet) + len(_TRAINED_SPECIALS)
        if vocab_size < smallest:
            raise InputError(
                f"A vocabulary of {vocab_size} ids cannot hold every byte and the special tokens; "
                f"use at least {smallest}."
            )
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            special_tokens=list(_TRAINED_SPECIALS.values()),
            initial_alphabet=alphabet,
            show_progress=False,
        )
        backend.train_from_iterator((_checked(text) for text in texts), trainer)
        return cls(json.loads(backend.to_str()), dict(_TRAINED_SPECIALS))

    @property
    def contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the constructor takes."""
        return self._pipeline, self._config

    @property
    def splits_as_qwen2(self) -> bool:
        """Whether transformers' `Qwen2Tokenizer`, which has its own rules, gives the same ids."""
        return not self.has_words and split_patterns(self._pipeline) == [QWEN2_WORDS, None]

    def save(self, folder: Path) -> None:
        """Writes the files that `load` and transformers' `AutoTokenizer` read."""
        write_tokenizer(folder, self._pipeline, self._config)

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no special id."""
        checked = _checked(text, self._missing_bytes)
        return self._shared(self._backend.encode(checked, add_special_tokens=False).ids)

    def encode_continuation(self, text: str) -> list[int]:
        """The ids of `text` in the middle of a text, where no space is put before it."""
        lead = self._lead
        return self.encode(lead + text)[len(self.encode(lead)) :] if lead else self.encode(text)

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        """`encode` for each text, on all cores."""
        checked = [_checked(text, self._missing_bytes) for text in texts]
        encodings = self._backend.encode_batch_fast(checked, add_special_tokens=False)
        return [self._shared(encoding.ids) for encoding in encodings]

    def can_encode(self, text: str) -> bool:
        """A few byte-level vocabularies lack the bytes of some control characters."""
        raw = text.encode() if self._missing_bytes else b""
        return not any(byte in raw for byte in self._missing_bytes)

    def decode_continuation(self, ids: Iterable[int]) -> str:
        """The text of `ids` in the middle of a text, where a first space is not taken off."""
        return self.decode([*self.encode("a"), *ids])[1:]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, less the special ids and those outside the vocabulary."""
        known = [index for index in map(int, ids) if 0 <= index < self.vocab_size]
        return self._backend.decode(known, skip_special_tokens=True)

    def spelled(self, ids: Iterable[int]) -> str:
        """The text of `ids` for a person to check, with the special ones spelled out."""
        return self._backend.decode(list(map(int, ids)), skip_special_tokens=False)

    def token_id(self, text: str) -> int | None:
        """The id of the vocabulary entry spelled `text`, such as `<|im_end|>`."""
        return self._backend.token_to_id(text)

    def special_tokens(self) -> dict[str, int]:
        """The id of each special token, by its spelling."""
        return {str(self._backend.id_to_token(index)): index for index in self.special_ids}

    def token_names(self) -> dict[str, str]:
        """The spellings of `bos_token`, `eos_token` and the like, as far as there are any."""
        return {role: name for role, name in self._config.items() if role.endswith("_token")}

    @property
    def chat_template(self) -> str | None:
        template = self._config.get("chat_template")
        if isinstance(template, list):  # Some models have another one for using tools.
            return {entry["name"]: entry["template"] for entry in template}.get("default")
        return template

    def word_ids(self, word: str) -> list[int]:
        """The ids of `word` and the space before it, in the middle of a text."""
        return self.encode(f"a {word}")[len(self.encode("a")) :]

    def vocabulary(self) -> dict[str, int]:
        """The id of every piece, added tokens included."""
        return self._backend.get_vocab(with_added_tokens=True)

    def fingerprint(self) -> str:
        """A digest of the pieces and of how some texts are split.

        Run folders store it, so it must not follow the layout that `tokenizers` saves in.
        """
        splits = [self._backend.encode(probe).ids for probe in _PROBES]
        content = json.dumps([self.vocabulary(), splits, self.eos_id], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def holds_code(self) -> bool:
        """Whether white space, all printable ASCII, Unicode and added tokens' spellings survive."""
        spellings = [token["content"] for token in self._pipeline["added_tokens"]]
        probes = [*_PROBES, *(f"a{spelling}b  {spelling}  c" for spelling in spellings)]
        return all(
            self.decode(self._backend.encode(probe, add_special_tokens=False).ids) == probe
            for probe in probes
        )

    def repaired(self, sparing: bool = True) -> Self:
        """This tokenizer if it holds code, or else one that does and keeps every id's meaning.

        New ids follow the old ones, so the model's embedding must grow to the new `vocab_size`.
        `kcode.data.tokenizer_repair` says what changes.
        """
        if self.has_words or self.holds_code():  # A repair would undo the words.
            return self
        if pipeline := repair(self._pipeline, sparing):
            mended = type(self)(pipeline, self._config)
            if mended.holds_code():
                return mended
        raise InputError(
            f"This {self._pipeline['model']['type']} tokenizer loses parts of a program, such as "
            "its white space, and cannot be repaired. Pass `--tokenizer train` to learn one from "
            "the data."
        )

    def is_idle(self, index: int) -> bool:
        """Whether an id is a special one that frames no text and no chat, so that none holds it."""
        used = self.eos_id, *self.prefix_ids, *self.suffix_ids, *self.sentinel_ids
        named = (self._config.get(f"{role}_token") for role in ("bos", "pad", "unk"))
        spoken = " ".join(map(str, [self.chat_template, *named]))
        is_unused = index in self.special_ids and index not in used
        return is_unused and str(self._backend.id_to_token(index)) not in spoken

    def with_words(self, words: Sequence[str]) -> Self:
        """A repaired tokenizer with a new id for each word, as `tokenizer_words` describes."""
        return type(self)(add_words(self._pipeline, words), self._config | {HAS_WORDS: True})

    def _shared(self, ids: list[int]) -> list[int]:
        """With one object for each id, a data set's tokens take 8 bytes each instead of 40."""
        objects = self._id_objects
        return [objects[index] for index in ids]

    @functools.cached_property
    def _lead(self) -> str:
        """If a space is put before each text, a character that takes it and joins no other."""
        return "" if self.decode_continuation(self.encode("a")) == "a" else "\u263a"

    @functools.cached_property
    def _id_objects(self) -> list[int]:
        return list(range(self.vocab_size))

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the backend alone would forget `encode_special_tokens`.
        return type(self), (self._pipeline, self._config)


def _checked(text: str, missing: bytes = b"") -> str:
    """Refuses the characters that the backend would drop in silence, or crash on."""
    try:
        raw = text.encode()
    except UnicodeEncodeError as error:
        place = error.start
    else:
        found = [raw.index(byte) for byte in missing if byte in raw]
        if not found:
            return text
        place = len(raw[: min(found)].decode(errors="ignore"))
    raise InputError(
        f"The tokenizer has no id for the character {text[place]!a} in "
        f"{text[max(0, place - 30) : place + 30]!a}. Remove it, or write it as an escape sequence."
    )
