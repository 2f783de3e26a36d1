"""Each way of keeping a prompt to its budget. The model is a stand-in, with an id for each byte."""

from types import SimpleNamespace

import pytest

from kcode.decoding.engine import Output
from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Prompt, Task
from kcode.environments.programs import prompts
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.models.prompt_format import PromptFormat
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.rollouts.rollout import rollout
from kcode.training.sft import demonstrations

MODEL = SimpleNamespace(
    encode_prompt=lambda text: list(f"<{text}>".encode()),
    encode_target=lambda text: list(text.encode()),
    tokenizer=SimpleNamespace(prefix_ids=b"<"),
    generator=SimpleNamespace(max_positions=100, example=lambda *ids: tuple(map(bytes, ids))),
)
TASK = ProgramTask("t", "Double.", tests=("assert f(1) == 2", "assert f(2) == 4"))


class Silent(EnginePolicy):
    """It writes nothing."""

    engine = SimpleNamespace(
        generate=lambda requests, advance: [[Output([], "", "stop_id")] for _ in requests]
    )


def policy(tokens):
    return Silent(MODEL, DecodingSettings(), 0, tokens and Budget(tokens))


@pytest.mark.parametrize(
    ("tokens", "keeps", "read"),
    [
        (None, "start", b"<abcdef>"),
        (8, "start", b"<abcdef>"),
        (7, "start", b"<abcde>"),
        (7, "end", b"<bcdef>"),
    ],
)
def test_a_long_prompt_keeps_one_end_and_the_ids_that_frame_it(tokens, keeps, read, caplog):
    tasks, asked = [Task("a", ""), Task("b", "")], [Prompt("a"), Prompt("abcdef", keeps=keeps)]
    (short,), (long,) = policy(tokens).write(tasks, asked)
    assert (bytes(short.prompt_ids), short.is_shortened) == (b"<a>", False)
    assert (bytes(long.prompt_ids), long.is_shortened) == (read, tokens == 7)
    message = "1 of 2 prompts are over 7 tokens (--max-prompt-tokens), and were shortened (b)."
    assert caplog.messages == [message] * (tokens == 7)


@pytest.mark.parametrize(
    ("tokens", "read", "shown"),
    [
        (44, b"<Double.|assert f(1) == 2\nassert f(2) == 4.>", [True, True]),
        (30, b"<Double.|assert f(1) == 2\nas.>", [True, False]),
        (8, b"<Doub|.>", [False, False]),
    ],
)
def test_a_template_loses_its_tests_first_and_those_are_then_not_shown(tokens, read, shown):
    environment = Functions(None, form=PromptFormat("{text}|{tests}."))
    (episode,) = rollout(policy(tokens), environment, [TASK], judge=False)
    (turn,) = episode.turns
    assert (bytes(turn.prompt_ids), turn.is_shortened) == (read, tokens < 44)
    assert prompts.shown_tests(TASK, turn.prompt.text) == shown


def test_a_template_that_is_itself_too_long_is_refused():
    environment = Functions(None, form=PromptFormat("Write this: {text}"))
    with pytest.raises(InputError, match="template alone is over --max-prompt-tokens"):
        rollout(policy(8), environment, [TASK])


def test_a_long_demonstration_is_left_out_and_never_cut(caplog):
    solutions = {ProgramTask("short", "abc"): "x = 1", ProgramTask("long", "abcd"): "x = 2"}
    assert demonstrations(policy(5), Functions(None), solutions, "train") == [(b"<abc>", b"x = 1")]
    assert "1 of 2 train tasks are over 5 tokens (--max-prompt-tokens)" in caplog.text
    assert "are left out (long)" in caplog.text


@pytest.mark.parametrize(
    ("tokens", "new_tokens", "budget"),
    [(70, 30, Budget(70)), (71, 30, Budget(70, "the model's limit")), (50, 99, Budget(50))],
)
def test_a_budget_leaves_room_for_the_output_in_up_to_half_the_positions(
    tokens, new_tokens, budget
):
    decoding = DecodingSettings(max_new_tokens=new_tokens)
    assert Silent.budgeted(MODEL, decoding, 0, Budget(tokens)).budget == budget
