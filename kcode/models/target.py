"""The kind of device that code is traced for, which is the one at hand unless it is planned."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import keras

T = TypeVar("T")

_PLANNED = contextvars.ContextVar[str | None]("planned", default=None)


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return _PLANNED.get() or jax.default_backend()


@contextlib.contextmanager
def tracing_for(planned: str) -> Iterator[None]:
    token = _PLANNED.set(planned)
    try:
        yield
    finally:
        _PLANNED.reset(token)


def unallocated(make: Callable[[], T]) -> T:
    """A model whose variables have shapes and no values, and so take no memory."""
    made, distribution = list[T](), keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        jax.eval_shape(lambda: made.append(make()))
    finally:
        keras.distribution.set_distribution(distribution)
    return made[0]
