"""The flags of `kcode serve`."""

import ipaddress
import os

from kcode.config.command import Verb
from kcode.config.settings import Settings, setting
from kcode.errors import InputError

KEY_VARIABLE = "KCODE_API_KEY"


class ServeSettings(Settings):
    """General."""

    model: str | None = setting(None, "A run folder, or anything else that training takes.")
    revision: str | None = setting(None, "The hub branch, tag or commit to load.")
    host: str = setting("127.0.0.1", "The address to listen on. Any but loopback needs a key.")
    port: int = setting(8012, "The port; 0 takes a free one.", at_least=0, below=2**16)
    api_key: str | None = setting(
        None,
        f"What clients must send. Other users can see a flag, so prefer {KEY_VARIABLE}.",
        secret=True,
        free=True,
    )
    context: int | None = setting(
        None,
        "The most tokens in a prompt and its output. Default: 4,608, or the model's positions.",
        at_least=32,
    )
    decode_batch_size: int | None = setting(
        None,
        "Outputs written at once, each with a KV cache. Default: 16 on a CPU, and 64 on an "
        "accelerator, or as many as fit.",
        at_least=1,
        at_most=256,
    )
    max_queue: int = setting(64, "Requests that may wait, before one gets 429.", at_least=0)
    precision: str = setting(
        "float32", "The type that matrix products take.", choices=("float32", "bfloat16")
    )
    frozen_weights: str | None = setting(
        None,
        "How matrices are held. It follows --precision.",
        choices=("float32", "bfloat16", "int8", "nf4"),
    )
    device: str | None = setting(
        None,
        "The kind of device. Default: the best there is.",
        choices=("cpu", "gpu", "cuda", "tpu"),
    )
    cache_dir: str | None = setting(None, "Where downloads and compiled programs go.")
    json: bool = setting(False, "Prints, once it is stopped, one JSON object.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise InputError("Give --model, as in: kcode serve --model=runs/causal_lm")
        if self.api_key is not None and not self.api_key.strip():
            raise InputError("--api-key is empty; give a key, or drop it.")
        if not self.key and not is_loopback(self.host):
            raise InputError(
                f"On --host={self.host}, anyone who can reach this machine could use the model, "
                f"and draw its training data out of it. Set {KEY_VARIABLE} or --api-key."
            )

    @property
    def key(self) -> str:
        return (self.api_key or os.environ.get(KEY_VARIABLE, "")).strip()


def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(one) for one in ("LocalHost", "::1", "127.0.0.1.example.org", "")]
    [True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


SERVE = Verb(
    "Serve a model to editors and OpenAI clients.",
    ServeSettings,
    "kcode.serving.command:serve",
    examples=("--model=runs/causal_lm",),
)
