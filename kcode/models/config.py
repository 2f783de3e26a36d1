"""Reads an architecture's settings from the contents of a Hugging Face `config.json`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from kcode.errors import InputError

T = TypeVar("T")

_REQUIRED = object()


class ConfigReader:
    """Typed look-ups that refuse what would make kcode compute another model than was published."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self.only(quantization_config=None, auto_map=None, pruned_heads={})

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        """A positive whole number."""
        value = self._get(key, default)
        if type(value) is not int or value < 1:
            raise InputError(f"`{key}` is {value!r}; it must be a positive whole number.")
        return value

    def number(self, key: str, default: float) -> float:
        """A number that is not negative."""
        value = self._get(key, default)
        if type(value) not in (int, float) or not value >= 0:
            raise InputError(f"`{key}` is {value!r}; it must be a number, 0 or more.")
        return float(value)

    def unless_null(self, read: Callable[[str, Any], T], key: str, default: T | None) -> T | None:
        """For a setting that `null` switches off. Only an absent one has its default."""
        return None if self.config.get(key, default) is None else read(key, default)

    def choice(self, key: str, default: Any, implemented: Collection[Any]) -> Any:
        """One of the values that kcode implements."""
        value = self._get(key, default)
        if value not in list(implemented):
            known = ", ".join(map(repr, implemented))
            raise InputError(
                f"`{key}` is {value!r}, which kcode does not implement; choose a model where "
                f"it is {'one of ' * (len(implemented) > 1)}{known}."
            )
        return value

    def switch(self, key: str, default: bool) -> bool:
        """True or false."""
        return self.choice(key, default, (False, True))

    def only(self, **implemented: Any) -> None:
        """Refuses each of these keys unless it is absent or has the given value."""
        for key, value in implemented.items():
            self.choice(key, value, (value,))

    def _get(self, key: str, default: Any) -> Any:
        value = self.config.get(key)
        if value is None and default is _REQUIRED:
            raise InputError(f"`{key}` is missing; add it, or download the model again.")
        return default if value is None else value
