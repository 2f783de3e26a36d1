"""Lets the processes of one run share the outcome of a step that each takes for itself."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import orbax.checkpoint as ocp

from kcode.errors import InputError, KcodeError

T = TypeVar("T")
Item = TypeVar("Item")

# Long enough for the slowest host to write its part of a checkpoint. A process that has died is
# noticed much sooner, by the heartbeat of `jax.distributed`.
_TIMEOUT_MS = 3_600_000
_channels = itertools.count()


class Consensus:
    """Every process must make the same calls in the same order, from one thread at a time.

    It talks through the coordinator's key-value store and not through the devices, so it is safe
    on a background thread while training goes on.
    """

    def __init__(self) -> None:
        self._channel = next(_channels)
        self._rounds = itertools.count()

    def each(self, action: Callable[[], T]) -> list[T]:
        """Runs `action` in every process. Gives each one's JSON result, or raises in them all."""
        if jax.process_count() == 1:
            return [action()]
        try:
            own = json.dumps({"result": action()})
        except Exception as error:
            failure = {"error": str(error), "input": isinstance(error, InputError)}
            self._exchange(json.dumps(failure))
            raise
        outcomes = self._exchange(own)
        for process, outcome in enumerate(outcomes):
            if "error" in outcome:
                kind = InputError if outcome["input"] else KcodeError
                raise kind(f"Process {process} failed: {outcome['error']}")
        return [outcome["result"] for outcome in outcomes]

    def first(self, action: Callable[[], T]) -> T:
        """Runs `action` in process 0 alone. Gives its JSON result, or raises, in them all."""
        return self.each(lambda: [] if jax.process_index() else [action()])[0][0]

    def shared(
        self, action: Callable[[Sequence[Item]], Sequence[T]], items: Sequence[Item], group: int = 1
    ) -> list[T]:
        """Gives each process its own whole groups of `items`, and joins their results in order."""
        groups, count, index = len(items) // group, jax.process_count(), jax.process_index()
        own = items[group * (groups * index // count) : group * (groups * (index + 1) // count)]
        parts = self.each(lambda: list(action(own)) if own else [])
        return [result for part in parts for result in part]

    def _exchange(self, own: str) -> list[dict]:
        client = ocp.multihost.get_jax_distributed_client()
        prefix, now = f"kcode/consensus/{self._channel}", next(self._rounds)
        try:
            client.key_value_set(f"{prefix}/{now}/{jax.process_index()}", own)
            values = [
                json.loads(client.blocking_key_value_get(f"{prefix}/{now}/{process}", _TIMEOUT_MS))
                for process in range(jax.process_count())
            ]
            if now:  # Everyone has reached this round, and so has read the last.
                client.key_value_delete(f"{prefix}/{now - 1}/{jax.process_index()}")
        except jax.errors.JaxRuntimeError as error:
            raise KcodeError(
                f"Lost contact with another process of this run ({error}). "
                "Run the same command again on every host to resume."
            ) from error
        return values
