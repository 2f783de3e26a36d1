"""Reads a command line into the flat mapping that `Settings.from_flat` takes."""

import argparse
import dataclasses
import difflib
import numbers
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

from kcode.config.files import read_config_file
from kcode.config.settings import Settings, flag
from kcode.errors import InputError

OLD_FLAG_USED = "old flag used"
REPEATED_RUN = "repeated run"  # Under this name, the content of a run's `config.json`.

SWITCH_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        if action.option_strings and arg_strings == ["--"]:  # Python 3.11 would drop this value.
            return self._get_value(action, "--")
        return super()._get_values(action, arg_strings)


def read_flags(
    settings: type[Settings],
    arguments: Sequence[str],
    program: str,
    description: str,
    old_flags: Mapping[str, str] = MappingProxyType({}),
) -> dict[str, Any]:
    """The settings that `arguments` give, and no others. `--help` prints and exits.

    `old_flags` maps other names to settings. If one is used, the result has `OLD_FLAG_USED` too.
    The settings in a `--config` file count as given. A run's own are its `REPEATED_RUN`.
    """
    parser = _Parser(
        program,
        usage="%(prog)s [flags]",
        description=description,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    groups, fields = {}, {}
    for owner, field in settings.leaves():
        if owner not in groups:
            groups[owner] = parser.add_argument_group(_title(owner))
        _add(groups[owner], field)
        fields[field.name] = field
        if field.metadata["positional"]:
            parser.usage = f"{parser.usage} {field.name.upper()}"
    parser.add_argument(
        "--config",
        metavar="FILE",
        action="append",
        help="Settings in a .toml or .json file, or a run's config.json. Flags override them.",
    )

    def parsed(arguments: Sequence[str]) -> dict[str, Any]:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments, text = arguments[:end], arguments[end:]
        renamed = [_renamed(word, old_flags) for word in arguments]
        words = [_spelled(word, fields) for word in _joined(renamed, fields)]
        given, unknown = parser.parse_known_args([*words, *text])
        if unknown:
            word, known = unknown[0].partition("=")[0], map(flag, [*fields, "config"])
            close = difflib.get_close_matches(word, known, n=1, cutoff=0.75)
            parser.error(f"{word} is not known" + (f"; did you mean {close[0]}" if close else ""))
        return vars(given) | ({OLD_FLAG_USED: True} if renamed != list(arguments) else {})

    typed, saved = parsed(arguments), dict[str, Any]()
    for name in typed.pop("config", ()):
        content = read_config_file(name)
        if {"format_version", "recipe"} <= content.keys():
            saved[REPEATED_RUN] = content | {"file": name}
            continue
        try:
            saved = overridden(saved, parsed(_as_flags(content, fields)))
        except InputError as error:
            raise InputError(f"--config={name}: {error}") from None
    return overridden(saved, typed)


def keywords_as_flags(settings: type[Settings], keywords: Mapping[str, Any]) -> list[str]:
    """The command line that a function's keyword arguments stand for. None leaves a flag out."""
    content = {k: list(v) if isinstance(v, tuple) else v for k, v in keywords.items()}
    for name, value in content.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str | numbers.Real | os.PathLike | None):
                way_out = "export it with `export_to`, and give the folder"
                raise InputError(
                    f"{name} cannot be of the type {type(item).__name__}; "
                    f"{way_out if name == 'model' else 'give text, a number or a path'}."
                )
    files = content.pop("config", None) or []
    files = [f"--config={file}" for file in (files if isinstance(files, list) else [files])]
    return files + _as_flags(content, {field.name: field for _, field in settings.leaves()})


def _as_flags(
    content: Mapping[str, Any], fields: Mapping[str, dataclasses.Field[Any]]
) -> list[str]:
    """The command line that a file stands for, so that its values get the same checks."""
    flags, words, seen = list[str](), list[str](), set[str]()
    for key, value in content.items():
        field = fields.get(name := key.strip().lstrip("-").lower().replace("-", "_"))
        items = value if isinstance(value, list) else [] if value is None else [value]
        takes_list = field is not None and typing.get_origin(field.type) is tuple
        if name in seen:
            raise InputError(f"`{key}` is given twice; keep one.")
        if name in ("config", "help"):
            raise InputError(f"`{key}` belongs on the command line.")
        if any(isinstance(item, dict | list) for item in items):
            raise InputError(f"`{key}` is nested; put every setting at the top level.")
        if isinstance(value, list) and field and not takes_list:
            raise InputError(f"`{key}` takes one value, not a list.")
        seen.add(name)
        if field and field.metadata["positional"]:
            words += map(str, items)
        elif value == [] and field and field.metadata["separator"]:
            flags.append(f"{flag(name)}=")
        else:
            flags += [f"{flag(name)}={item}" for item in items]
    return [*flags, "--", *words] if words else flags


def overridden(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """A length in epochs replaces one in steps, which would otherwise win."""
    kept = {k: v for k, v in below.items() if k != "max_steps" or "epochs" not in above}
    return kept | above


def _title(group: type[Settings]) -> str:
    """A dataclass without a docstring of its own has its signature as one."""
    own = (group.__doc__ or "").splitlines()[0].rstrip(".")
    return group.__name__.removesuffix("Settings") if own.startswith(group.__name__) else own


def _add(group: argparse._ArgumentGroup, field: dataclasses.Field[Any]) -> None:
    kind: Any = next(iter(typing.get_args(field.type)), field.type)
    text, choices = field.metadata["help"], field.metadata["choices"]
    if field.default and kind is not bool:
        shown = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        text += f" [{shown}]"
    options: dict[str, Any] = {"help": text.replace("%", "%%")}
    if field.metadata["positional"]:
        count = "*" if typing.get_origin(field.type) is tuple else "?"
        group.add_argument(field.name, nargs=count, metavar=field.name.upper(), **options)
        return
    if kind is bool:
        options["action"] = argparse.BooleanOptionalAction
    elif typing.get_origin(field.type) is tuple:
        options |= {"action": "extend", "type": _items(kind, field.metadata["separator"])}
    else:
        options["type"] = (lambda word: word.lower().replace("_", "-")) if choices else kind
    if kind is not bool:
        options["metavar"] = "|".join(choices) if choices else {int: "N", float: "X"}.get(kind, "S")
    group.add_argument(flag(field.name), **options)


def _items(kind: Any, separator: str | None) -> Callable[[str], list[Any]]:
    def read(word: str) -> list[Any]:
        if separator is None:
            return [word]
        return [kind(part.strip()) for part in word.split(separator) if part.strip()]

    read.__name__ = f"list of {kind.__name__}"  # argparse puts this in its message.
    return read


def _renamed(word: str, old_flags: Mapping[str, str]) -> str:
    name, equals, value = word.partition("=")
    new = old_flags.get(name.replace("-", "_").removeprefix("__")) if name[:2] == "--" else None
    return flag(new) + equals + value if new else word


def _joined(words: Sequence[str], fields: dict[str, dataclasses.Field[Any]]) -> list[str]:
    """`--remat True` as `--remat=True`, unless the second word could be the command's own."""
    joined: list[str] = []
    takes_words = any(field.metadata["positional"] for field in fields.values())
    for word in words:
        field = fields.get("".join(joined[-1:]).replace("-", "_").removeprefix("__"))
        if field and field.type is bool and word.lower() in SWITCH_WORDS and not takes_words:
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def _spelled(word: str, fields: dict[str, dataclasses.Field[Any]]) -> str:
    """`--max_steps` as `--max-steps`, and `--remat=false` as `--no-remat`."""
    name, equals, value = word.partition("=")
    field = fields.get(name.replace("-", "_").removeprefix("__").removeprefix("no_"))
    if not name.startswith("--") or field is None:
        return word
    if field.type is bool and value.lower() in SWITCH_WORDS and not name.startswith("--no"):
        return flag(field.name if SWITCH_WORDS[value.lower()] else f"no_{field.name}")
    return name.replace("_", "-") + equals + value
