"""For processes of their own: the `tiny` presets with few steps, and a count of compilations."""

import collections
import importlib
import sys

import jax

_SHORTER = {
    "causal_lm.presets": {"max_steps": 2},
    "code_search.presets": {"max_steps": 2},
    "kernel_synthesis.presets": {"max_steps": 2, "count": 4},
    "mbpp.settings": {"max_steps": 2, "limit": 4},
    "translate.presets": {"baseline_steps": 2, "rl_steps": 2, "round_steps": 2, "rollouts": 4}
    | {"limit": 4, "validation_limit": 4, "starter_pairs": 100, "max_new_tokens": 16}
    | {"batch_size": 2, "round_batch_size": 2, "rollout_tokens": 16},
}
_events = collections.Counter()


def shorten_presets():
    for module, flags in _SHORTER.items():
        importlib.import_module(f"kcode.tasks.{module}").PRESETS["tiny"] |= flags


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
