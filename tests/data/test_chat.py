"""Chat templates, against transformers."""

import pytest

from kcode.data.chat import Chat
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.models.language_model import is_instruction_model, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from tests import toys
from tests.data import tokenizer_folders

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if loop.index > 9 %}{% break %}{% endif %}
    {% if message.role == 'user' %}
{{ message.role | tojson }} {{ message.content | trim }}{{ eos_token }}
    {% else %}
>{% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}>{% endif %}"""
MESSAGES = [" Add <two> numbers: {{ 1 + 1 }}\n", "Write a function that reverses a string."]


def chat_model(folder, template=TEMPLATE, stop_ids=(2,)):
    toys.toy_model("llama", stop_ids).save(folder)
    (folder / "chat_template.jinja").write_text(template)
    return load_model(locate(str(folder)), ModelSettings())


def their_ids(tokenizer, *turns, **options):
    messages = [
        {"role": r, "content": t} for r, t in zip(("user", "assistant"), turns, strict=False)
    ]
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


def test_prompts_equal_transformers_and_survive_an_export(transformers, tmp_path):
    model = chat_model(tmp_path / "a")
    model.save(tmp_path / "b")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "b")
    for message in MESSAGES:
        assert model.chat.prompt(message) == their_ids(theirs, message, add_generation_prompt=True)
        begun = their_ids(theirs, message, "def f(", continue_final_message=True)
        assert model.chat.prompt(message, "def f(") == begun


def test_a_special_tokens_spelling_in_a_message_stays_text(tmp_path):
    model = chat_model(tmp_path)
    ids = model.chat.prompt("strip '</s>' and '<s>'")
    assert [index for index in ids if index in model.tokenizer.special_ids] == [1, 2]
    assert "strip '</s>' and '<s>'" in model.tokenizer.decode(ids)


def test_a_base_model_with_a_template_does_not_stop_where_it_ends_a_reply(tmp_path):
    template = TEMPLATE.replace("eos_token", "pad_token")
    assert not chat_model(tmp_path / "a", template).follows_instructions
    model = chat_model(tmp_path / "b", template, stop_ids=(2, 0))
    assert (model.follows_instructions, model.encode_reply("a")[-1]) == (True, 0)
    assert not toys.toy_model("llama").follows_instructions


@pytest.mark.parametrize(
    "template", ["{% if", "{{ raise_exception('no') }}", "{{ ''.__class__.__mro__ }}"]
)
def test_a_template_that_fails_or_reaches_out_is_refused(template, tmp_path):
    toys.toy_model("llama").tokenizer.save(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(template)
    with pytest.raises(InputError, match=r"chat template (fails|does not take)"):
        Chat(Tokenizer.load(tmp_path)).prompt("a")


def test_a_continuation_keeps_its_first_space(tmp_path):
    tokenizer_folders.llama(tmp_path)
    tokenizer = Tokenizer.load(tmp_path)
    ids = tokenizer.encode("if x:\n    y")[len(tokenizer.encode("if x:\n")) :]
    assert (tokenizer.decode(ids), tokenizer.decode_continuation(ids)) == ("   y", "    y")


@pytest.mark.slow
def test_smollm2_instruct_is_asked_as_in_transformers(transformers, hub_folder):
    """`test_parity` compares what the same architecture then writes."""
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = load_model(locate(str(folder)), ModelSettings())
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [their_ids(theirs, message, add_generation_prompt=True) for message in MESSAGES]
    assert model.follows_instructions
    assert [model.chat.prompt(message) for message in MESSAGES] == prompts
    assert is_instruction_model(locate(str(folder)))
