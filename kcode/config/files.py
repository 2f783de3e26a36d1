"""Reads the file of `--config`: settings by their flags' names, or a run's own `config.json`."""

import collections
import json
import tomllib
from pathlib import Path
from typing import Any

from kcode.errors import InputError

MOST_CHARACTERS = 1 << 20


def read_config_file(name: str) -> dict[str, Any]:
    path = Path(name).expanduser()
    if (kind := path.suffix.lower()) not in (".json", ".toml"):
        raise InputError(f"--config={name} must be a .toml or a .json file.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
        if len(text) > MOST_CHARACTERS:
            raise ValueError("it is over the limit of 1 MB")
        if kind == ".toml":
            return tomllib.loads(text)
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise InputError(f"--config={name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"--config={name} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"--config={name} is not valid {kind[1:].upper()}: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f'--config={name} must hold one object, such as {{"seed": 1}}.')
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in collections.Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"`{name}` occurs twice")
    return dict(pairs)
