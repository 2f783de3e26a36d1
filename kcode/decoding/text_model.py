"""A language model as its user holds it: a Keras model that also has its tokenizer."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import keras

from kcode.config.flags import read_keywords
from kcode.data.batch import Tokens
from kcode.data.tokenizer import Tokenizer
from kcode.decoding import holes
from kcode.decoding.engine import LONGEST_PROMPT, Engine, Request, keys_of
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.models import hugging_face, lora
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.models.settings import LoraSettings
from kcode.models.storable import Storable


@keras.saving.register_keras_serializable("kcode")
class TextModel(Storable):
    """A causal or encoder-decoder model, as `kcode.load_model` gives it and callbacks see it."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__(name="text_model")
        self.network = model.generator
        self._model = model
        self._engine: Engine | None = None  # The last one, which holds its compiled loop.
        self.built = True

    def generate(
        self,
        prompts: str | Sequence[str],
        *,
        suffix: str | Sequence[str] | None = None,
        chat: bool = False,
        seed: int = 0,
        **decoding: Any,
    ) -> list[str]:
        """What the model writes after each prompt, with a prompt's samples one after another.

        Args:
            prompts: texts that the model reads as they are.
            suffix: what follows the output, for all prompts or for each. Both are then cut to fit.
            chat: whether each is a message in the model's chat template instead.
            seed: with the prompt, decides a sample.
            decoding: the decoding flags, such as `max_new_tokens`, `temperature` and `stop`.
        """
        given = read_keywords(DecodingSettings, decoding, program="kcode causal_lm generate")
        settings, model = DecodingSettings.from_flat(given), self._model
        if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
            raise InputError(
                f"seed={seed} is out of range; give a whole number from 0 to 2**32 - 1."
            )
        if chat and not model.tokenizer.chat_template:
            raise InputError("The model has no chat template; drop chat=True.")
        continues = not chat and not self.network.is_encoder_decoder
        if chat and suffix is not None:
            raise InputError("A message has no suffix; drop it, or chat=True.")
        asked, texts = [], _texts(prompts)
        suffixes = [] if suffix is None else _texts(suffix, len(texts))
        if suffix is not None and len(suffixes) != len(texts):
            raise InputError(f"There are {len(texts)} prompts and {len(suffixes)} suffixes.")
        for place, (prompt, key) in enumerate(zip(texts, keys_of(texts), strict=True)):
            request = Request((), key, stop_strings=settings.stop, continues=continues)
            if suffixes:
                room = holes.prompt_room(model.generator.max_positions, settings.max_new_tokens)
                asked.append(holes.with_suffix(model, prompt, suffixes[place], room, "", request))
                continue
            ids = model.chat.prompt(prompt) if chat else model.encode_prompt(prompt)
            if len(ids) > (limit := self.network.max_positions or LONGEST_PROMPT):
                raise InputError(f"A prompt is {len(ids)} tokens, and the limit is {limit}.")
            asked.append(holes.Asked(dataclasses.replace(request, prompt=ids)))
        if self._engine is None or self._engine.settings != settings:
            self._engine = Engine(model, settings)
        self._engine.seed = seed
        return [output.text for outputs in holes.filled(self._engine, asked) for output in outputs]

    def tokenize(self, prompt: str) -> list[int]:
        """The ids of a prompt, with any special ones that the model expects around it."""
        return self._model.encode_prompt(_text(prompt))

    def call(self, inputs: Mapping[str, Any]) -> jax.Array:
        """The `[rows, length, vocab]` logits of the next ids, without dropout.

        The inputs have KerasHub's names: `token_ids` and, if there is any padding, `padding_mask`,
        which is true on real ids. Both are `[rows, length]`. An encoder-decoder takes each with
        `encoder_` and with `decoder_` before it.
        """
        sides = ("encoder_", "decoder_") if self.network.is_encoder_decoder else ("",)
        needed = {f"{side}token_ids" for side in sides}
        known = needed | {f"{side}padding_mask" for side in sides}
        if not isinstance(inputs, Mapping) or not needed <= inputs.keys() <= known:
            raise InputError(f"The model takes a dictionary of {', '.join(sorted(known))}.")
        *read, target = (
            _stream(inputs[f"{side}token_ids"], inputs.get(f"{side}padding_mask")) for side in sides
        )
        context = read[0] if read else jax.tree.map(lambda x: x[:, :0], target)
        return self.network.logits(self.network.hidden(context, target))

    def count_params(self) -> int:
        return self.network.count_params()

    def write_files(self, folder: Path) -> None:
        self._model.save(folder)

    def described(self) -> dict[str, Any]:
        model = self._model
        return {
            "config": hugging_face.without_path(self.network.config),
            "precision": self.network.compute_dtype,
            "frozen_weights": self.network.storage,
            "lora": lora.settings_of(self.network).flat(),
            "tokenizer": model.tokenizer.contents,
            "stop_ids": model.stop_ids,
            "prompt": model.prompt and dataclasses.asdict(model.prompt),
        }

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        storage = description.get("frozen_weights", "float32")
        generator = hugging_face.build(
            description["config"], "The .keras file", None, storage, True
        )
        generator.set_precision(description["precision"])
        for matrix in generator.matrices() if storage != "float32" else ():
            matrix.weight.trainable = False
        if (adapters := LoraSettings.from_flat(description["lora"])).lora_rank:
            lora.add_adapters(generator, adapters, seed=0)
        if prompt := description["prompt"]:
            prompt = PromptFormat(prompt["template"], tuple(prompt["stop_strings"]), prompt["chat"])
        tokenizer, stop_ids = Tokenizer(*description["tokenizer"]), tuple(description["stop_ids"])
        return cls(LanguageModel(generator, tokenizer, stop_ids, prompt))


def _texts(given: Any, repeats: int = 1) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(_text, given if is_several else [given] * repeats))


def _text(prompt: Any) -> str:
    if not isinstance(prompt, str):
        raise InputError(f"A prompt must be a string, and this is a {type(prompt).__name__}.")
    return prompt


def _stream(ids: Any, mask: Any | None) -> Tokens:
    ids = jnp.asarray(ids, jnp.int32)
    real = jnp.ones_like(ids) if mask is None else jnp.asarray(mask, bool).astype(jnp.int32)
    return Tokens(ids, real, jnp.maximum(real.cumsum(axis=1) - 1, 0))
