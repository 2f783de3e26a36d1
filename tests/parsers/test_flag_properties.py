"""Flags, settings files, and the small languages inside a flag's value."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.config.command_line import read_flags
from kcode.config.flags import OLD_FLAG_USED, read_keywords
from kcode.config.settings import Settings, setting
from kcode.environments.programs.prompts import render, shortened
from kcode.environments.rewards import read_weights
from kcode.errors import InputError
from kcode.metrics.features import SPACES
from kcode.tasks.kernel_synthesis.settings import TargetSettings
from kcode.tasks.kernel_synthesis.targets import typed_targets
from tests.parsers.strategies import JSON_VALUES, joined


class Kinds(Settings):
    """One setting of each kind."""

    max_steps: int = setting(1, "", at_least=0)
    top_rate: float = setting(0.5, "")
    own_text: str = setting("", "")
    is_on: bool = setting(False, "")
    all_ks: tuple[int, ...] = setting((), "")
    stop_at: tuple[str, ...] = setting((), "", separator=None)


FINITE = st.floats(allow_nan=False, allow_infinity=False)
TEXTS = joined(*"-_=, \"'\\\n#aé", "true", "--is-on", most=4)
VALUES = {
    "max_steps": st.integers(0, 10**12),
    "top_rate": FINITE,
    "own_text": TEXTS,
    "is_on": st.booleans(),
    "all_ks": st.lists(st.integers(-9, 9), min_size=1, max_size=3),
    "stop_at": st.lists(TEXTS, min_size=1, max_size=3),
}


def read(*words):
    return read_flags(Kinds, words, "kcode", "")


@settings(max_examples=100)
@given(st.fixed_dictionaries({}, optional=VALUES), st.sampled_from("-_"))
def test_flags_toml_and_json_give_the_same_settings(tmp_path_factory, values, dash):
    named = {name.replace("_", dash): value for name, value in values.items()}
    lists = {name: value if isinstance(value, list) else [value] for name, value in named.items()}
    assert read(*(f"--{name}={item}" for name in lists for item in lists[name])) == values
    toml = "\n".join(f"{name} = {json.dumps(value)}" for name, value in named.items())
    for name, text in ("a.toml", toml), ("a.json", json.dumps(named)):
        (path := tmp_path_factory.getbasetemp() / name).write_text(text)
        assert read(f"--config={path}") == values


class MoreKinds(Kinds):
    may_be: bool | None = setting(None, "")
    one_way: str = setting("a-b", "", choices=("a-b", "c"))
    last_word: str | None = setting(None, "", positional=True)


OLD_NAMES = {"oldSteps": "max_steps", "old_stop": "stop_at"}
SCALARS = st.sampled_from(
    [3, -1, 0.5, 2.0, True, False, np.int64(1), np.float32(0.5), Path("a/b")]
) | st.sampled_from(["7", "1e-3", "1, 2,", "No", "A_B", "", "--is-on"])
KEYWORDS = st.sampled_from([*vars(MoreKinds()), *OLD_NAMES, "max_step"]).flatmap(
    lambda name: st.tuples(
        st.just(name),
        st.none() | SCALARS | VALUES.get(name, SCALARS),
    )
)


def result(reader, *arguments):
    """With each value's `repr`, so that 1, 1.0 and True differ."""
    try:
        return {name: repr(value) for name, value in reader(MoreKinds, *arguments).items()}
    except InputError:
        return "refused"


@settings(max_examples=300)
@given(st.lists(KEYWORDS, max_size=3).map(dict))
def test_keywords_give_what_the_equal_command_line_does(keywords):
    lists = {k: v if isinstance(v, list) else [v] for k, v in keywords.items() if v is not None}
    last = [f"{word}" for word in lists.pop("last_word", [])]
    words = [f"--{name}={item}" for name in lists for item in lists[name]]
    words += ["--", *last] if last else []
    expected = result(read_flags, words, "kcode", "", OLD_NAMES)
    assert result(read_keywords, keywords, OLD_NAMES) == expected


def test_keywords_take_the_forms_that_flags_do():
    keywords = {"oldSteps": np.int64(3), "top_rate": "1e-3", "own_text": Path("a"), "is_on": None}
    keywords |= {"all_ks": ("1, 2", 3), "may_be": False, "one_way": "A_B"}
    assert read_keywords(MoreKinds, keywords, OLD_NAMES) == {
        "max_steps": 3,
        "top_rate": 0.001,
        "own_text": "a",
        "all_ks": [1, 2, 3],
        "may_be": False,
        "one_way": "a-b",
        OLD_FLAG_USED: True,
    }


def assert_is_typed_or_refused(*words):
    try:
        found = Kinds.from_flat(read(*words))
    except InputError:
        return
    for name, value in vars(Kinds()).items():
        assert type(getattr(found, name)) is type(value)
    assert math.isfinite(found.top_rate)
    assert all(type(k) is int for k in found.all_ks)


FLAGS = [f"--{name}" for name in [*VALUES, "no-is-on", "other", ""]]
ENDS = ["", "=", "=1", "=-1", "=nan", "=a", "=1,,2", "=-", "=no"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*(a + b for a in FLAGS for b in ENDS), "1", "no"]), max_size=3))
def test_any_words_are_settings_or_an_error(words):
    assert_is_typed_or_refused(*words)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from([*VALUES, "Is-On", "", "-"]), JSON_VALUES, max_size=2))
def test_any_file_is_settings_or_an_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any.json").write_text(json.dumps(content))
    assert_is_typed_or_refused(f"--config={path}")


REWARDS = ["tests", "no-crash"]


@given(
    st.dictionaries(st.sampled_from([*REWARDS, "My_own:f"]), FINITE, min_size=1),
    st.sampled_from(["=", " = "]),
)
def test_reward_weights_come_back(weights, equals):
    words = [f"{name}{equals}{weight}" for name, weight in weights.items()]
    assert read_weights(words, REWARDS) == weights


@given(st.sampled_from(["Tests", "NO_CRASH", "other"]), joined(*"= -1.e", "inf", "nan", most=4))
def test_any_reward_has_a_finite_weight_or_is_refused(name, rest):
    try:
        ((found, weight),) = read_weights([f"{name}={rest}"], REWARDS).items()
    except InputError:
        return
    assert found in REWARDS
    assert math.isfinite(weight)


def target(text, space):
    (found,) = typed_targets(TargetSettings(space=space, target=text))
    return found.features


@pytest.mark.parametrize("space", SPACES)
@given(data=st.data())
def test_a_vector_comes_back_from_either_spelling(space, data):
    numbers = st.integers(0, 10**6) | st.floats(0, 1e6)
    names = st.sampled_from(SPACES[space])
    vector = data.draw(st.dictionaries(names, numbers, min_size=1, max_size=5))
    assert target(json.dumps(vector), space) == vector
    assert target(", ".join(f"{k.upper()} = {v}" for k, v in vector.items()), space) == vector


@settings(max_examples=200)
@given(
    st.sampled_from(["comp=", '{"comp":', "{", "="]),
    joined(*'=,:"{}[]-1 ', "mem", "nan", "1e99", most=5),
)
def test_any_vector_has_known_features_or_is_refused(start, rest):
    try:
        vector = target(start + rest, "grewe")
    except InputError:
        return
    assert vector
    assert all(name in SPACES["grewe"] and 0 <= value < math.inf for name, value in vector.items())


FIELDS = st.fixed_dictionaries(
    dict.fromkeys(
        ["text", "test", "tests", "signature"],
        joined("a", "\n", "{text}", "{test}", "\\1", "{", most=4).filter(bool),
    )
)
PIECES = st.lists(
    st.sampled_from(["{text}", "{test}", "{tests}", "{signature}", "{}", "{x}", "\n"])
)


@given(PIECES, FIELDS)
def test_a_template_is_filled_in_once(pieces, fields):
    expected = "".join(fields.get(piece[1:-1], piece) for piece in pieces)
    assert render("".join(pieces), fields) == expected


@given(PIECES, FIELDS, st.integers(0, 60))
def test_a_shortened_prompt_fits_and_one_that_fits_is_whole(pieces, fields, room):
    template = "".join(pieces)
    room += len(render(template, fields | {"text": "", "test": "", "tests": ""}))
    prompt, whole = shortened(template, fields, lambda p: len(p) <= room), render(template, fields)
    assert len(prompt) <= room
    assert prompt == whole or len(whole) > room
