"""What the running command was called with: its flags, and the objects that no flag can name.

The training loop reads these here, so a recipe takes callbacks, optimizers and rewards unasked.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

OWN_OPTIMIZER = "the caller's"  # A run's `optimizer` input, if it was passed one.


def is_transformation(optimizer: Any) -> bool:
    return hasattr(optimizer, "init") and hasattr(optimizer, "update")


@dataclasses.dataclass(frozen=True)
class Call:
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    callbacks: Sequence[Any] = ()
    optimizer: Any = None  # An Optax transformation, or a function from a schedule to one.
    rewards: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    saves_scores: bool = True  # Whether `evaluate` and `score` leave a folder.
    samples: list[Any] = dataclasses.field(default_factory=list)  # The command fills this.
    # Called whenever the rewards have run.
    after_rewards: list[Callable[[], None]] = dataclasses.field(default_factory=list)

    @property
    def has_own_rate(self) -> bool:
        """Whether the optimizer is ready made, so that kcode's schedule has no say."""
        return is_transformation(self.optimizer)


_current = contextvars.ContextVar[Call]("call")


def current_call() -> Call:
    return _current.get(Call())


@contextlib.contextmanager
def calling(call: Call) -> Iterator[None]:
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)
