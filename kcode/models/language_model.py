"""A generator together with what turns text into its ids: the tokenizer, prompt and stop ids."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from kcode.data.chat import Chat
from kcode.data.infilling import Infiller, Sentinels, overlap
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.machine.allocator import handing_back
from kcode.models import hugging_face, vocabulary
from kcode.models.gemma import Gemma
from kcode.models.generator import Generator
from kcode.models.kerashub.preset import Preset
from kcode.models.llama import Qwen2
from kcode.models.prompt_format import PromptFormat
from kcode.models.settings import ModelSettings
from kcode.models.sources import Source, locate

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class LanguageModel:
    """Everything that a model folder holds.

    Attributes:
        stop_ids: any of these ends a generation. A training target ends with the first.
        prompt: how the model was tuned to be prompted, if kcode tuned it.
        fingerprint: a digest of the config and weights that were loaded.
        has_new_rows: whether the embedding has rows that were never trained.
        base: where its weights came from, if transformers reads the same ones there.
    """

    generator: Generator
    tokenizer: Tokenizer
    stop_ids: tuple[int, ...]
    prompt: PromptFormat | None = None
    fingerprint: str = ""
    has_new_rows: bool = False
    base: Source | None = None

    def encode_prompt(self, text: str) -> list[int]:
        """The ids of a prompt, framed as the architecture expects. Never empty."""
        suffix = self.tokenizer.suffix_ids if self.generator.is_encoder_decoder else ()
        ids = [*self.tokenizer.prefix_ids, *self.tokenizer.encode(text), *suffix]
        return ids or [self.stop_ids[0]]

    def encode_start(self, text: str) -> list[int]:
        """The ids of the beginning of an output."""
        prefix = self.tokenizer.prefix_ids if self.generator.is_encoder_decoder else ()
        return [*prefix, *self.tokenizer.encode(text)]

    def encode_target(self, text: str) -> list[int]:
        """The ids of a whole output, with its end."""
        return [*self.encode_start(text), self.stop_ids[0]]

    @property
    def sentinels(self) -> Sentinels | None:
        """None if it cannot fill in the middle."""
        return self._infiller.sentinels if self._infiller else None

    def encode_infill(
        self,
        prefix: str,
        suffix: str,
        room: int,
        path: str = "",
        related: Sequence[tuple[str, str]] = (),
    ) -> list[int]:
        """At most `room` ids, after which the output continues `prefix` up to one of `stop_ids`.

        Take `infill_overlap(prefix)` off the prefix's end first, and then off the output's start.
        `related` has other files' paths and texts. As the prefix grows, the first ids mostly stay.
        """
        if not self._infiller:
            raise InputError(
                "The model has no sentinels, so it cannot use a suffix. Tune it with "
                "`kcode causal_lm --fim-rate=0.9`, or use one such as Qwen/Qwen2.5-Coder-0.5B."
            )
        return self._infiller.prompt(prefix, suffix, room, path, related)

    def infill_overlap(self, prefix: str) -> str:
        """The end of a prefix that the model is to write again: a space of indentation, or nothing.

        In SPM nothing marks where the prefix ends, so it must end where a token would.
        """
        is_joined = self._infiller and self._infiller.suffix_first
        return overlap(self.tokenizer, prefix) if is_joined else ""

    @functools.cached_property
    def _infiller(self) -> Infiller | None:
        is_able = Sentinels.of(self.tokenizer) and not self.generator.is_encoder_decoder
        return Infiller(self.tokenizer) if is_able else None

    @functools.cached_property
    def chat(self) -> Chat:
        return Chat(self.tokenizer)

    @property
    def follows_instructions(self) -> bool:
        """Whether it stops where its chat template ends a reply. Some base models have one too."""
        return not self.generator.is_encoder_decoder and _ends_turns(self.tokenizer, self.stop_ids)

    def encode_reply(self, text: str) -> list[int]:
        """The ids of a whole reply in a chat, with its end."""
        end = self.chat.turn_end()
        return [*self.tokenizer.encode(text), end if end in self.stop_ids else self.stop_ids[0]]

    def save(self, folder: Path) -> None:
        """Writes a folder that `load_model` and transformers both open."""
        folder.mkdir(parents=True, exist_ok=True)
        as_llama = _is_qwen2_in_name(self.generator, self.tokenizer)
        hugging_face.save_generator(self.generator, folder, as_llama, **self._special_ids())
        self.tokenizer.save(folder)
        self.save_prompting(folder)

    def save_prompting(self, folder: Path) -> None:
        """Writes the files that say how it is prompted and where it stops."""
        ids = json.dumps(self._special_ids(), indent=2)
        (folder / "generation_config.json").write_text(ids + "\n")
        if self.prompt:
            self.prompt.save(folder, self.stop_ids)

    def _special_ids(self) -> dict[str, Any]:
        config = self.generator.config
        ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
        return ids | {
            "eos_token_id": list(self.stop_ids) if self.stop_ids[1:] else self.stop_ids[0]
        }


@handing_back()
def load_model(
    source: Source,
    settings: ModelSettings,
    texts: Iterable[str] | None = None,
    seed: int = 0,
    extend: Callable[[Tokenizer], Tokenizer] | None = None,
) -> LanguageModel:
    """Loads a model, with a tokenizer that holds code exactly.

    Args:
        source: the model.
        settings: may replace its tokenizer, and gives the precision and the storage.
        texts: the training data, if there is any. It is read only to train a tokenizer.
        seed: seeds every weight that `source` does not supply.
        extend: adds words to the tokenizer. Their rows start from those of their old pieces.
    """
    stored = source.read_json("config.json")
    kind = hugging_face.architecture(stored, source.name)
    config = kind.own_config(stored)
    is_base = source.folder and source.opens_in_transformers and config == stored
    prompt, storage = PromptFormat.load(source), settings.frozen_weights
    own, chosen = _tokenizers(source, settings, texts)
    if (repaired := chosen.repaired(sparing=source.reading > 1)) is not chosen:
        logger.info("The tokenizer would lose parts of a program, so it was repaired.")
    tokenizer = extend(repaired) if extend else repaired
    listed = {"eos_token_id": source.read_json("generation_config.json").get("eos_token_id")}
    if source.folder is None:
        config |= {"vocab_size": tokenizer.vocab_size, "eos_token_id": tokenizer.eos_id}
        config |= {"pad_token_id": 0, "bos_token_id": None}
        generator, digest = hugging_face.build(config, source.name, seed, storage), f"seed {seed}"
        sources = None
    else:
        weights = kind.renamed(source.read_weights())
        config = hugging_face.untied_if_different(config, weights, source.name)
        sources = vocabulary.row_sources(own, chosen, tokenizer.vocab_size, config)
        if sources is not None and own is chosen and source.reading > 1:
            sources = None if vocabulary.lacks_only_idle_rows(tokenizer, sources) else sources
        if sources is not None:
            tables = [f"{kind.embedding_name}.weight", hugging_face.HEAD, "lm_head.bias"]
            parts = vocabulary.word_parts(repaired, tokenizer)
            weights = vocabulary.moved_weights(weights, tables, sources, seed, parts)
            config, listed = (
                vocabulary.moved_config(part, sources, tokenizer.eos_id or 0)
                for part in (config, listed)
            )
            logger.info("The embedding has %d new, untrained rows.", (sources < 0).sum())
        generator = hugging_face.build(config, source.name, None, storage, sources is not None)
        digest = hugging_face.load_weights(generator, weights, source.name)
    if _is_qwen2_in_name(generator, tokenizer) and any(cast(Qwen2, generator).windows):
        raise InputError(
            f"{source.name} is a qwen2 with sliding windows, which transformers would read with "
            "Qwen's tokenizer whatever it was exported with. Use that one."
        )
    generator.set_precision(settings.precision)
    content = json.dumps([config, digest], sort_keys=True).encode()
    ends = _end_ids(source, kind, tokenizer, [config, listed])
    sentinels = tokenizer.sentinel_ids if source.reading > 1 else []
    return LanguageModel(
        generator,
        tokenizer,
        tuple(dict.fromkeys([*ends, *sentinels])),
        prompt,
        fingerprint=hashlib.sha256(content).hexdigest()[:16],
        has_new_rows=sources is not None and bool((sources < 0).any()),
        base=source if is_base and sources is None else None,
    )


def is_instruction_model(source: Source) -> bool:
    """`LanguageModel.follows_instructions`, without reading any weights."""
    if not source.folder or not source.has_tokenizer() or hugging_face.is_encoder_decoder(source):
        return False
    tokenizer, names = source.read_tokenizer(), ("config.json", "generation_config.json")
    kind = hugging_face.architecture(source.read_json("config.json"), source.name)
    return _ends_turns(tokenizer, _end_ids(source, kind, tokenizer, map(source.read_json, names)))


def _unlisted_ends(source: Source, kind: type[Generator], tokenizer: Tokenizer) -> list[int | None]:
    """A Gemma with a chat template is an instruction model, but may not list a turn's end."""
    has_chat = issubclass(kind, Gemma) and tokenizer.chat_template
    of_preset = source.unlisted_ends(tokenizer) if isinstance(source, Preset) else []
    return [Chat(tokenizer).turn_end(), *of_preset] if has_chat else of_preset


def _is_qwen2_in_name(generator: Generator, tokenizer: Tokenizer) -> bool:
    """For a `qwen2`, transformers splits text in Qwen's way whatever the tokenizer's files say."""
    return generator.config["model_type"] == "qwen2" and not tokenizer.splits_as_qwen2


def _ends_turns(tokenizer: Tokenizer, stop_ids: tuple[int, ...]) -> bool:
    return bool(tokenizer.chat_template) and Chat(tokenizer).turn_end() in stop_ids


def _tokenizers(
    source: Source, settings: ModelSettings, texts: Iterable[str] | None
) -> tuple[Tokenizer, Tokenizer]:
    """The tokenizer that the model's rows follow, and the one to use."""
    folder = source.folder
    name = settings.tokenizer or (None if folder else "train")
    if settings.vocab_size != ModelSettings().vocab_size and name != "train":
        raise InputError(
            f"--vocab-size={settings.vocab_size} does nothing without --tokenizer train."
        )
    if folder and not name:
        kept = source.read_tokenizer()
        return kept, kept

    own = source.read_tokenizer() if source.has_tokenizer() else None
    other = None if name == "train" else locate(str(name), None, source.cache_dir, "--tokenizer")
    if other and other.folder:
        chosen = dataclasses.replace(other, reading=source.reading).read_tokenizer()
    elif texts is None:
        raise InputError(
            f"{source.name} would need a tokenizer trained on data, which only `train` does. "
            "Give --model a trained model, and --tokenizer a folder or nothing."
        )
    elif folder and not own:
        raise InputError(
            f"{source.name} has no tokenizer, so the rows of its embedding cannot be "
            "matched to a new one. Give --tokenizer the one that it was trained with."
        )
    else:
        chosen = Tokenizer.train(texts, settings.vocab_size)
    # A preset's tokenizer is a copy of its twin's, less a few pieces whose rows it still has.
    is_twin = own and isinstance(source, Preset) and vocabulary.nearly_holds(chosen, own)
    return (chosen if is_twin else own or chosen), chosen


def _end_ids(
    source: Source, kind: type[Generator], tokenizer: Tokenizer, configs: Iterable[dict[str, Any]]
) -> tuple[int, ...]:
    candidates = [tokenizer.eos_id, *(config.get("eos_token_id") for config in configs)]
    candidates += _unlisted_ends(source, kind, tokenizer)
    groups = [group if isinstance(group, list) else [group] for group in candidates]
    ids = tuple(dict.fromkeys(i for group in groups for i in group if type(i) is int))
    if not ids:
        raise InputError(f"{source.name} names no end-of-text id. Set eos_token_id in config.json.")
    return ids
