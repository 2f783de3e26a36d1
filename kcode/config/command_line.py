"""Reads a command line into the flat mapping that `Settings.from_flat` takes."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

from kcode.config import flags
from kcode.config.flags import OLD_FLAG_USED, SWITCH_WORDS, item_type, takes_list
from kcode.config.settings import Settings, flag
from kcode.errors import InputError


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
    end = arguments.index("--") if "--" in arguments else len(arguments)
    renamed = [_renamed(word, old_flags) for word in arguments[:end]]
    words = [_spelled(word, fields) for word in _joined(renamed, fields)]
    parsed, unknown = parser.parse_known_args([*words, *arguments[end:]])
    if unknown:
        parser.error(flags.not_known(unknown[0].partition("=")[0], fields))
    given: dict[str, Any] = vars(parsed)
    given |= {OLD_FLAG_USED: True} if renamed != list(arguments[:end]) else {}
    saved = flags.read_files(settings, given.pop("config", ()), old_flags, program)
    return flags.overridden(saved, given)


def _title(group: type[Settings]) -> str:
    """A dataclass without a docstring of its own has its signature as one."""
    own = (group.__doc__ or "").splitlines()[0].rstrip(".")
    return group.__name__.removesuffix("Settings") if own.startswith(group.__name__) else own


def _add(group: argparse._ArgumentGroup, field: dataclasses.Field[Any]) -> None:
    kind, text, choices = item_type(field), field.metadata["help"], field.metadata["choices"]
    if field.default and kind is not bool:
        shown = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        text += f" [{shown}]"
    options: dict[str, Any] = {"help": text.replace("%", "%%")}
    if field.metadata["positional"]:
        count = "*" if takes_list(field) else "?"
        group.add_argument(field.name, nargs=count, metavar=field.name.upper(), **options)
        return
    if kind is bool:
        options["action"] = argparse.BooleanOptionalAction
    else:
        options["action"] = "extend" if takes_list(field) else "store"
        options["type"] = flags.text_reader(field)
        options["metavar"] = "|".join(choices) if choices else {int: "N", float: "X"}.get(kind, "S")
    group.add_argument(flag(field.name), **options)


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
        if field and item_type(field) is bool and word.lower() in SWITCH_WORDS and not takes_words:
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def _spelled(word: str, fields: dict[str, dataclasses.Field[Any]]) -> str:
    """`--max_steps` as `--max-steps`, and `--remat=false` as `--no-remat`."""
    name, equals, value = word.partition("=")
    field = fields.get(name.replace("-", "_").removeprefix("__").removeprefix("no_"))
    if not name.startswith("--") or field is None:
        return word
    if item_type(field) is bool and value.lower() in SWITCH_WORDS and not name.startswith("--no"):
        return flag(field.name if SWITCH_WORDS[value.lower()] else f"no_{field.name}")
    return name.replace("_", "-") + equals + value
