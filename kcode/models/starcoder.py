"""StarCoder2 (arXiv 2402.19173): Llama's attention, with GPT's layer norms and plain MLP."""

from collections.abc import Sequence

import keras

from kcode.models.arithmetic import ACTIVATIONS
from kcode.models.attention import Attention
from kcode.models.config import ConfigReader
from kcode.models.decoder import Block
from kcode.models.layers import FeedForward, LayerNorm, Linear, Module
from kcode.models.llama import Llama, Variant


@keras.saving.register_keras_serializable("kcode")
class StarCoder2(Llama):
    """`model_type: starcoder2`."""

    transformers_class = "Starcoder2ForCausalLM"
    tied_by_default = True

    def make_layers(self) -> None:
        super().make_layers()
        self.embedding_dropout = ConfigReader(self.config).number("embedding_dropout", 0)

    def variant(self, reader: ConfigReader) -> Variant:
        return Variant(None, 4096, 2, "qkvo" * reader.switch("use_bias", True))

    def read_windows(self, reader: ConfigReader, layers: int) -> Sequence[int | None]:
        return [reader.unless_null(reader.size, "sliding_window", None)] * layers

    def make_norm(self, name: str, reader: ConfigReader, width: int | None = None) -> Module:
        return LayerNorm(name, width or self.width, reader.number("norm_epsilon", 1e-5))

    def make_block(self, name: str, reader: ConfigReader, attention: Attention) -> Block:
        is_biased = reader.switch("use_bias", True)
        up = Linear(f"{name}.mlp.c_fc", self.width, self.inner_width, self.std, is_biased)
        down = Linear(f"{name}.mlp.c_proj", self.inner_width, self.width, self.std, is_biased)
        activation = reader.choice("hidden_act", "gelu_pytorch_tanh", ACTIVATIONS)
        return Block(
            name,
            self.make_norm(f"{name}.input_layernorm", reader),
            attention,
            self.make_norm(f"{name}.post_attention_layernorm", reader),
            FeedForward(f"{name}.mlp", None, up, down, activation),
            reader.number("residual_dropout", 0),
        )
