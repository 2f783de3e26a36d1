"""Reads keywords and `--config` files into the flat mapping that `Settings.from_flat` takes."""

import dataclasses
import difflib
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from kcode.config.files import read_config_file
from kcode.config.settings import Settings, flag
from kcode.errors import InputError

OLD_FLAG_USED = "old flag used"
REPEATED_RUN = "repeated run"  # Under this name, the content of a run's `config.json`.

SWITCH_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def read_keywords(
    settings: type[Settings],
    keywords: Mapping[str, Any],
    old_flags: Mapping[str, str] = MappingProxyType({}),
    program: str = "kcode",
) -> dict[str, Any]:
    """The settings that a function's keyword arguments give, and no others. None leaves one out.

    `old_flags` maps other names to settings. If one is used, the result has `OLD_FLAG_USED` too.
    `config` names settings files. An error refers to the help of `program`.
    """
    content = {k: list(v) if isinstance(v, tuple) else v for k, v in keywords.items()}
    for name, value in content.items():
        for item in _listed(value):
            if not isinstance(item, str | numbers.Real | os.PathLike | None):
                way_out = "export it with `export_to`, and give the folder"
                raise InputError(
                    f"{name} cannot be of the type {type(item).__name__}; "
                    f"{way_out if name == 'model' else 'give text, a number or a path'}."
                )
    files = map(_text, _listed(content.pop("config", None) or None))
    given = _read(settings, content, old_flags, program)
    return overridden(read_files(settings, files, old_flags, program), given)


def read_files(
    settings: type[Settings], names: Iterable[str], old_flags: Mapping[str, str], program: str
) -> dict[str, Any]:
    """The settings of `--config` files, of which the last wins. A run's are its `REPEATED_RUN`."""
    saved: dict[str, Any] = {}
    for name in names:
        content = read_config_file(name)
        if {"format_version", "recipe"} <= content.keys():
            saved[REPEATED_RUN] = content | {"file": name}
            continue
        try:
            saved = overridden(saved, _read(settings, content, old_flags, program))
        except InputError as error:
            raise InputError(f"--config={name}: {error}") from None
    return saved


def overridden(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """A length in epochs replaces one in steps, which would otherwise win."""
    kept = {k: v for k, v in below.items() if k != "max_steps" or "epochs" not in above}
    return kept | above


def item_type(field: dataclasses.Field[Any]) -> Any:
    """`int` for a field of the type `int`, `int | None` or `tuple[int, ...]`."""
    return next(iter(typing.get_args(field.type)), field.type)


def takes_list(field: dataclasses.Field[Any]) -> bool:
    return typing.get_origin(field.type) is tuple


def text_reader(field: dataclasses.Field[Any]) -> Callable[[str], Any]:
    """What turns text into the field's value, or raises ValueError. Errors show its name."""
    kind, separator = item_type(field), field.metadata["separator"]

    def items(text: str) -> list[Any]:
        if not _splits(field):
            return [text]
        return [kind(part.strip()) for part in text.split(separator) if part.strip()]

    def switch(text: str) -> bool:
        if text.lower() not in SWITCH_WORDS:
            raise ValueError(text)
        return SWITCH_WORDS[text.lower()]

    items.__name__, switch.__name__ = f"list of {kind.__name__}", "true or false"
    if takes_list(field):
        return items
    if field.metadata["choices"]:
        return lambda text: text.lower().replace("_", "-")
    return switch if kind is bool else kind


def not_known(word: str, names: Iterable[str]) -> str:
    """The message for a flag that is none of the settings in `names`."""
    close = difflib.get_close_matches(word, map(flag, [*names, "config"]), n=1, cutoff=0.75)
    return f"{word} is not known" + (f"; did you mean {close[0]}" if close else "")


def _read(
    settings: type[Settings], content: Mapping[str, Any], old_flags: Mapping[str, str], program: str
) -> dict[str, Any]:
    fields = {field.name: field for _, field in settings.leaves()}
    renamed = {old.lower(): new for old, new in old_flags.items()}
    given, seen, see_help = dict[str, Any](), set[str](), f"See `{program} --help`."
    for key, value in content.items():
        name, items = key.strip().lstrip("-").lower().replace("-", "_"), _listed(value)
        field = fields.get(renamed.get(name, name))
        if name in seen:
            raise InputError(f"`{key}` is given twice; keep one.")
        if name in ("config", "help"):
            raise InputError(f"`{key}` belongs on the command line.")
        if any(isinstance(item, dict | list) for item in items):
            raise InputError(f"`{key}` is nested; put every setting at the top level.")
        if isinstance(value, list) and field and not takes_list(field):
            raise InputError(f"`{key}` takes one value, not a list.")
        seen.add(name)
        if field is None:
            if items:
                raise InputError(f"{not_known(flag(name), fields)}. {see_help}")
            continue
        if isinstance(value, list) and _splits(field):
            given.setdefault(field.name, [])
        for item in items:
            typed = _typed(field, item, see_help)
            given[field.name] = given.get(field.name, []) + typed if takes_list(field) else typed
            given |= {OLD_FLAG_USED: True} if name in renamed else {}
    return given


def _typed(field: dataclasses.Field[Any], item: Any, see_help: str) -> Any:
    """A value of another type than the field's counts as its text, so 0.5 is no `int`."""
    if type(item) is (read := text_reader(field)):
        return item
    try:
        return read(_text(item))
    except ValueError:
        fault = f"invalid {read.__name__} value: {_text(item)!r}"
        raise InputError(f"argument {flag(field.name)}: {fault}. {see_help}") from None


def _splits(field: dataclasses.Field[Any]) -> bool:
    return bool(field.metadata["separator"]) and not field.metadata["positional"]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _text(item: Any) -> str:
    return os.fsdecode(item) if isinstance(item, os.PathLike) else f"{item}"
