"""For new processes: `tiny` with few steps of small models, and a count of compilations."""

import collections
import importlib
import sys

import jax

from kcode.models.sources import SCRATCH

SMALL_SCRATCH = {
    "scratch-t5": {"num_layers": 1, "d_model": 32, "d_ff": 48, "d_kv": 8, "num_heads": 2},
    "scratch-llama": {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 48}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": False},
}
_SHORTER = {
    "causal_lm.presets": {"max_steps": 2},
    "code_search.presets": {"max_steps": 2},
    "kernel_synthesis.presets": {"max_steps": 2, "count": 4, "layers": 1},
    "mbpp.settings": {"max_steps": 2, "limit": 4, "batch_size": 4, "max_new_tokens": 16},
    "translate.presets": {"baseline_steps": 2, "rl_steps": 2, "round_steps": 2, "rollouts": 4}
    | {"limit": 4, "validation_limit": 4, "starter_pairs": 100, "max_new_tokens": 16}
    | {"batch_size": 2, "round_batch_size": 2, "rollout_tokens": 16}
    | {"learning_rate": 1e-6},  # Two real steps can teach it to write nothing.
}
_events = collections.Counter()


def shorten_presets():
    for module, flags in _SHORTER.items():
        importlib.import_module(f"kcode.tasks.{module}").PRESETS["tiny"] |= flags
    for name, sizes in SMALL_SCRATCH.items():
        SCRATCH[name] |= sizes


def forbid_the_network():
    def refuse(event, arguments):
        assert event not in ("socket.connect", "socket.getaddrinfo"), arguments

    sys.addaudithook(refuse)


def count_compilations():
    jax.monitoring.register_event_listener(lambda name, **_: _events.update([name]))
    jax.monitoring.register_event_duration_secs_listener(lambda n, *_, **__: _events.update([n]))


def forget():
    _events.clear()


def compiled():
    """How many programs were needed and not found in the cache."""
    needed = _events["/jax/core/compile/backend_compile_duration"]
    assert needed > 0
    return needed - _events["/jax/compilation_cache/cache_hits"]
