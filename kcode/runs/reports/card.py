"""The model card that an export carries as its `README.md`."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from kcode.config.command import OWN_OBJECTIVE, OWN_OPTIMIZER
from kcode.config.settings import flag
from kcode.console import printable
from kcode.runs.reports.private import without_credentials, without_folders
from kcode.runs.reports.run import Run, Score


def model_card(run: Run, is_adapter: bool = False) -> str:
    """Whatever users or their data named stands in a code block, and so stays text.

    A card is for others to read, so it has no credential, and of a path only the last part.
    """
    config, base = run.config, run.config["settings"].get("model")
    front: dict[str, Any] = {"tags": ["kcode", "code"]}
    front |= {"base_model": base.removeprefix("hf://")} if "hub commit" in config["inputs"] else {}
    front |= {"library_name": "peft"} if is_adapter else {}
    # The others describe the caller's own code, with its names and constants.
    inputs = {name: value for name, value in config["inputs"].items() if isinstance(value, str)}
    facts = {
        "Started from": _named(base) or "random weights",
        "Trained on": _named(config["settings"].get("data")),
        "Scored on": _named(run.measured_on()),
        "Contaminated": run.contamination(),
        "Steps": f"{run.results['steps']}, of which this is {run.results['best_step']}",
        "Inputs": "; ".join(f"{name}: {_named(value)}" for name, value in inputs.items()),
        "Versions": ", ".join(f"{name} {number}" for name, number in config["versions"].items()),
    }
    columns, is_own = run.columns(), config["inputs"].get("optimizer") == OWN_OPTIMIZER
    has_own_loss = len(config["inputs"].get(OWN_OBJECTIVE, ())) > 1
    names = dict.fromkeys(name for column in reversed(columns) for name in column.scores)
    rows = [["", *(column.title for column in columns)], ["---"] * (len(columns) + 1)]
    rows += [[name, *(_cell(column.scores.get(name)) for column in columns)] for name in names]
    if comparison := run.results.get("comparison"):
        paired = {
            "paired difference": _cell(Score(comparison["difference"], comparison["interval"])),
            "p-value": f"{comparison['p_value']:.3g}",
            "better, worse": f"{len(comparison['fixed'])}, {len(comparison['broken'])}",
        }
        of, blank = comparison["metric"], [""] * (len(columns) - 1)
        of += f" against {comparison['against']}" if "against" in comparison else ""
        rows += [[f"{of}: {name}", *blank, cell] for name, cell in paired.items()]
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items()), "---"]),
        f"# A {'LoRA adapter' if is_adapter else 'model'} from kcode's `{config['recipe']}` recipe",
        "## Command",
        _block(shlex.join(["kcode", config["recipe"], *_flags(config["flags"])])),
        *["It was run from Python, with an optimizer that the command does not name."] * is_own,
        *["It was run from Python, with a loss that the command does not name."] * has_own_loss,
        "## Data and origin",
        _block("\n".join(f"{name}: {value}" for name, value in facts.items() if value)),
        "## Scores",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "Rates are fractions of 1, and the brackets hold 95% intervals.",
    ]
    return "\n\n".join(parts)


def _flags(flags: dict[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        for item in (value or [""]) if isinstance(value, list) else [value]:
            yield f"{flag(name)}={without_folders(without_credentials(name, str(item)))}"


def _named(value: str | list[str] | None) -> str:
    names = value if isinstance(value, list) else [value or ""]
    return ", ".join(without_folders(without_credentials("", name)) for name in names)


def _block(text: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}\n{printable(text)}\n{fence}"


def _cell(score: Score | None) -> str:
    if score is None:
        return ""
    return f"{score.value:.4g}" + (
        " ({:.3f} to {:.3f})".format(*i) if (i := score.interval) else ""
    )
