"""The functions of `import kcode`. A keyword is a flag, and gets the same checks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from kcode.cli import catalog
from kcode.cli.execute import execute
from kcode.config.command import Call
from kcode.config.flags import read_keywords
from kcode.console import printable
from kcode.errors import InputError
from kcode.models.kerashub import preset

if TYPE_CHECKING:
    import keras
    import optax

    Optimizer: TypeAlias = (
        optax.GradientTransformation | Callable[..., optax.GradientTransformation]
    )
    Reward = str | Callable[[list[Any], list[Any]], Sequence[float]]


class Results(dict[str, Any]):
    """What a command prints with `--json`. `print` shows what it prints without.

    `rows` has each output that was judged, as a row of `samples.jsonl`.
    """

    _rows: Sequence[dict[str, Any]] = ()
    _text = ""

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Those of `score` wait on disk until they are asked for."""
        return list(self._rows)

    def __str__(self) -> str:
        return self._text or super().__str__()


def run(command: str, /, **settings: Any) -> Results:
    """Runs any command, such as `run("mbpp evaluate", model="runs/mbpp", limit=10)`."""
    return _run(command, settings)


def train(
    recipe: str,
    /,
    *,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    optimizer: Optimizer | str | None = None,
    objective: type | Sequence[type] = (),
    reward: Reward | Sequence[Reward] | Mapping[Any, float] | None = None,
    **settings: Any,
) -> Results:
    """Trains a recipe, or resumes the run in `output_dir`.

    Args:
        recipe: such as `"mbpp"`.
        callbacks: Keras callbacks. An epoch is the steps up to a validation.
        optimizer: an Optax optimizer, or a function such as `optax.lion` that makes one from
            kcode's learning-rate schedule. It serves every phase.
        objective: a subclass of `Supervised`, `DPO`, `GRPO`, `PPO` or `Contrastive`, for the phases
            that would use its base. Or a list of them.
        reward: a function of `(outputs, examples)` that gives a number for each output, or a
            built-in reward's name, or a list of those, or a mapping from them to their weights.
        settings: the recipe's flags.
    """
    words, rewards = _named_rewards(reward)
    settings |= {"reward": words} if words else {}
    if isinstance(optimizer, str):
        settings, optimizer = settings | {"optimizer": optimizer}, None
    if callbacks:
        from keras.callbacks import Callback

        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        for one in (one for one in callbacks if not isinstance(one, Callback)):
            raise InputError(f"callbacks holds {one!r}, which is no keras.callbacks.Callback.")
    objectives = objective if isinstance(objective, list | tuple) else [objective] * bool(objective)
    own = {"optimizer": optimizer, "objectives": objectives, "rewards": rewards}
    return _run(f"{recipe} train", settings, callbacks=callbacks or (), **own)


def score(
    recipe: str,
    samples: Mapping[Any, str | Sequence[str]] | str | os.PathLike[str],
    /,
    **settings: Any,
) -> Results:
    """Runs programs in the sandbox against their tasks' tests.

    Args:
        recipe: `"mbpp"`, `"causal_lm"` or `"translate"`.
        samples: a program or a reply, or several, by the id of each task. Or a file, as the
            command takes it. Programs leave no folder behind unless there is an `output_dir`.
        settings: the other flags of `score`.
    """
    name, key, text = "samples", "task_id", "completion"
    if recipe == "translate":
        name, key, text = "predictions", "id", "code"
    if not isinstance(samples, Mapping):
        return run(f"{recipe} score", **{name: samples}, **settings)
    rows = [
        {key: str(task), text: program}
        for task, programs in samples.items()
        for program in (programs if _is_several(programs) else [programs])
    ]
    return _run(f"{recipe} score", {**settings, name: "samples"}, samples=rows)


def search(query: str, /, **settings: Any) -> list[dict[str, Any]]:
    """The best functions of an index, each with its `path`, `line`, `name`, `score` and `code`."""
    return run("code_search query", text=query, **settings)["hits"]


def load_model(
    name: str | os.PathLike[str] | keras.Model,
    /,
    *,
    revision: str | None = None,
    precision: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """A Keras model from a hub name, a Hugging Face folder, a run, a `.keras` file or KerasHub.

    It is a `TextModel`, unless it is one of `code_search` or of `kernel_synthesis`.
    """
    from kcode.api.any_model import load_any_model

    cache = None if cache_dir is None else Path(cache_dir).expanduser()
    with _by_name(name) as named:
        return load_any_model(os.fspath(named), revision, precision, cache)


def _by_name(model: Any) -> contextlib.AbstractContextManager[Any]:
    """A folder in place of a model of KerasHub."""
    return preset.saved(model) if preset.is_keras_hub(model) else contextlib.nullcontext(model)


def _is_several(programs: Any) -> bool:
    """A list of messages is one reply."""
    is_list = isinstance(programs, list | tuple)
    return is_list and not (programs and isinstance(programs[0], Mapping))


def _run(command: str, settings: Mapping[str, Any], **objects: Any) -> Results:
    name, _, word = command.strip().partition(" ")
    program, verb = catalog.find(name, word.strip())
    with _by_name(settings.get("model")) as model:
        named = settings if model is None else {**settings, "model": model}
        given = read_keywords(verb.settings, named, verb.old_flags, program)
        values, text, _, rows = execute(program, verb, Call(given, **objects))
    results = Results(json.loads(json.dumps(values)))
    results._rows, results._text = rows, printable(str(text))
    return results


def _named_rewards(reward: Any) -> tuple[list[str], dict[str, Callable[..., Any]]]:
    """The words of `--reward`, and the functions that some of them stand for."""
    several = [] if reward is None else reward
    several = several if isinstance(several, Mapping | list | tuple) else [several]
    if reward is not None and not several:
        raise InputError("reward is empty; name one, or leave it out for the recipe's own.")
    words, functions = [], dict[str, Callable[..., Any]]()
    for one in several:
        name = one
        if callable(one):
            named = one if hasattr(one, "__name__") else type(one)
            name = f"{named.__module__}:{named.__name__}"
            name += f"_{len(functions) + 1}" * (name in functions)  # As two lambdas are.
            functions[name] = one
        words.append(f"{name}={several[one]}" if isinstance(several, Mapping) else name)
    return words, functions
