"""The habits of published code models: their ends, added tokens, forced classes and gates."""

import functools
import http.server
import json
import math
import shutil
import threading

import huggingface_hub
import pytest
import tokenizers

from kcode.config.command import Call
from kcode.data.tokenizer import Tokenizer
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.decoding.text_model import TextModel
from kcode.errors import InputError
from kcode.models.hugging_face import save_generator
from kcode.models.language_model import is_instruction_model, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.tasks.causal_lm.commands import VERBS
from tests import toys
from tests.data.tokenizer_folders import CODE, PROSE, codet5, edit_json, llama

BOS, EOS = "<\uff5cbegin▁of▁sentence\uff5c>", "<\uff5cend▁of▁sentence\uff5c>"
UMLAUTS = "name = 'Müller'  # Größe ÷ 2, Àÿ, café é 中"


def load(folder):
    return load_model(locate(str(folder)), ModelSettings())


def add_tokens(folder, names, special=False):
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    (backend.add_special_tokens if special else backend.add_tokens)(names)
    backend.save(str(folder / "tokenizer.json"))
    return [backend.token_to_id(name) for name in names]


@pytest.fixture
def base(tmp_path):
    toys.toy_model("llama").save(tmp_path / "base")
    return tmp_path / "base"


@pytest.mark.parametrize(("bos", "eos"), [(True, False), (False, True), (True, True)])
def test_the_config_adds_ends_beside_a_tokenizer_json(base, bos, eos, transformers, tmp_path):
    edit_json(base / "tokenizer_config.json", add_bos_token=bos, add_eos_token=eos)
    ours = Tokenizer.load(base)
    assert (ours.prefix_ids, ours.suffix_ids) == ((1,) * bos, (2,) * eos)
    ours.save(tmp_path / "export")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    assert theirs("a").input_ids == [1] * bos + ours.encode("a") + [2] * eos


@pytest.mark.parametrize("asked", [True, False])
def test_a_templates_own_bos_is_neither_doubled_nor_removed(asked, tmp_path):
    llama(tmp_path)
    before = Tokenizer.load(tmp_path).fingerprint()
    edit_json(tmp_path / "tokenizer_config.json", add_bos_token=asked)
    assert Tokenizer.load(tmp_path).fingerprint() == before


def test_perplexity_is_transformers_with_a_bos_before_every_block(
    base, torch, transformers, tmp_path
):
    edit_json(base / "tokenizer_config.json", add_bos_token=True)
    (tmp_path / "a.jsonl").write_text(json.dumps({"code": CODE[1]}) + "\n")
    ids, reference = (
        [*Tokenizer.load(base).encode(CODE[1]), 2],
        toys.torch_model(transformers, base),
    )
    nats = 0
    for start in range(-1, len(ids), 15):  # The stream's own BOS is at -1.
        read, scored = [1, *ids[max(start, 0) - 1 : max(start, 0)]], ids[max(start, 0) : start + 15]
        logits = toys.torch_logits(torch, reference, read, scored)
        nats += torch.nn.functional.cross_entropy(
            logits, torch.tensor(scored), reduction="sum"
        ).item()
    given = {"model": str(base), "data": str(tmp_path / "a.jsonl"), "block_size": 16}
    given |= {"cache_dir": str(tmp_path / "cache"), "output_dir": str(tmp_path / "run")}
    result = VERBS["evaluate"].run(Call(given | {"part_tokens": 64})).values
    assert result["perplexity"] == pytest.approx(math.exp(nats / len(ids)), rel=1e-4)
    assert result["bits_per_byte"] == pytest.approx(nats / math.log(2) / len(CODE[1]), rel=1e-4)
    assert result["tokens"] == len(ids)


@pytest.mark.parametrize("in_template", [False, True])
def test_a_run_trains_on_blocks_with_a_bos_unless_it_began_without(base, in_template, tmp_path):
    edit_json(base / "tokenizer_config.json", add_bos_token=True)
    if in_template:
        Tokenizer.load(base).save(base)
    (tmp_path / "a.jsonl").write_text(json.dumps({"code": CODE[1]}) + "\n")
    given = {"model": str(base), "data": str(tmp_path / "a.jsonl"), "block_size": 16}
    given |= {"cache_dir": str(tmp_path / "cache"), "output_dir": str(tmp_path / "run")}
    given |= {"validation_fraction": 0.0, "batch_size": 8, "dry_run": True}
    new = VERBS["train"].run(Call(given)).values
    assert [block["reads"][:3] for block in new["batch"]] == ["<s>"] * new["counts"]["blocks"]

    def resumed(inputs):
        config = {"format_version": 1, "recipe": "causal_lm", "settings": new["settings"]}
        (tmp_path / "run").mkdir(exist_ok=True)
        (tmp_path / "run/config.json").write_text(json.dumps(config | {"inputs": inputs}))
        return VERBS["train"].run(Call(given)).values["batch"]

    assert resumed({"reading": "2"}) == new["batch"]
    old = resumed({})
    assert not any(block["reads"].startswith("<s>") for block in old)
    assert any("<s>" in block["learns"] for block in old) == in_template
    with pytest.raises(InputError, match="Upgrade kcode"):
        resumed({"reading": "3"})


@pytest.mark.parametrize("name", ["t5", "llama", "codegen", "gpt2", "qwen2", "qwen3"])
def test_an_export_with_a_trained_tokenizer_gets_the_same_ids(name, transformers, tmp_path):
    model, texts = toys.toy_model(name), [*CODE, *PROSE, "x = 100  # e\u0301"]
    model.tokenizer = Tokenizer.train(texts, 400)
    model.save(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert theirs(texts).input_ids == model.tokenizer.encode_batch(texts)
    assert len(theirs) == model.tokenizer.vocab_size


@pytest.mark.parametrize("model_type", ["qwen2", "llama"])
def test_a_qwen2_is_exported_as_one_only_with_qwens_tokenizer(
    model_type, torch, transformers, tmp_path
):
    model = toys.toy_model("qwen2")
    if model_type == "llama":
        codet5(tmp_path)
        model.tokenizer = Tokenizer.load(tmp_path)
    model.save(export := tmp_path / "export")
    theirs = transformers.AutoTokenizer.from_pretrained(export)
    assert theirs(CODE, add_special_tokens=False).input_ids == model.tokenizer.encode_batch(CODE)
    reference, (prompt, target) = toys.torch_model(transformers, export), toys.random_pairs(2)[1]
    assert reference.config.model_type == model_type
    assert reference.config.max_position_embeddings == model.generator.max_positions
    expected = toys.torch_logits(torch, reference, prompt, target).detach()
    toys.assert_close(toys.logits_alone(model.generator, prompt, target), expected)


def test_a_keras_file_does_not_keep_the_folder_that_transformers_recorded(base):
    edit_json(base / "config.json", _name_or_path="/home/someone/model")
    assert "someone" not in TextModel(load(base)).get_config()["description"]


def test_added_tokens_that_look_like_bytes_decode_as_their_text(tmp_path):
    """`ü` stands for a byte that UTF-8 never has, and `é` for one that `锅` needs."""
    pipeline, config = Tokenizer.train(["a"], 259).contents
    vocab = [piece for piece in pipeline["model"]["vocab"] if piece != "ü"]
    pipeline["model"]["vocab"] = {piece: index for index, piece in enumerate(vocab)}
    Tokenizer(pipeline, config).save(tmp_path)
    umlaut, byte, word = add_tokens(tmp_path, ["ü", "é", "café"])
    tokenizer = Tokenizer.load(tmp_path).repaired()
    assert tokenizer.decode(tokenizer.encode(UMLAUTS + "锅")) == UMLAUTS + "锅"
    assert tokenizer.encode("ücafé锅")[:3] == [umlaut, word, byte]
    assert tokenizer.vocab_size == word + 1


def test_deepseek_coders_tokenizer_keeps_its_ids_and_holds_code(real_data, transformers, tmp_path):
    if not (file := real_data / "tokenizers/deepseek-coder.json").exists():
        pytest.skip(f"there is no {file}")
    shutil.copy(file, tmp_path / "tokenizer.json")
    config = {"bos_token": BOS, "eos_token": EOS, "add_bos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ours, texts = Tokenizer.load(tmp_path).repaired(), [*CODE, UMLAUTS, "õ÷ÁýÀÿøúþüùöû"]
    expected = [one.ids for one in tokenizers.Tokenizer.from_file(str(file)).encode_batch(texts)]
    assert ours.encode_batch(texts) == expected
    assert expected[-1] == list(range(32000, 32013))
    assert [ours.decode(ids) for ids in expected] == texts
    assert (ours.vocab_size, ours.prefix_ids, ours.eos_id) == (32022, (32013,), 32014)
    assert ours.sentinel_ids == [32015, 32016, 32017]

    ours.save(tmp_path / "export")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    assert theirs(texts).input_ids == [[32013, *ids] for ids in expected]
    assert theirs.batch_decode(expected) == texts


def test_sentinels_are_stop_ids_whether_or_not_they_are_special(base, tmp_path):
    qwen = ["fim_prefix", "fim_middle", "fim_suffix", "fim_pad", "repo_name", "file_sep"]
    plain = [*(f"<|{name}|>" for name in qwen), "<\uff5cfim▁end\uff5c>", "<|file_separator|>"]
    ids = add_tokens(base, plain) + add_tokens(base, ["<file_sep>", "<filename>", "▁<EOT>"], True)
    add_tokens(base, ["<tool_call>", "<think>", "<|im_end|>", "filename"])
    model = load(base)
    assert model.stop_ids == (2, *ids)
    model.save(tmp_path / "export")
    listed = json.loads((tmp_path / "export/generation_config.json").read_text())["eos_token_id"]
    assert listed == [2, *ids]
    assert load_model(locate(str(base)).as_read_by({}), ModelSettings()).stop_ids == (2,)


def test_a_sentinel_ends_an_output_and_is_no_part_of_it(base):
    (separator,) = add_tokens(base, ["<|file_sep|>"])
    model = load(base)
    settings = DecodingSettings(max_new_tokens=8, banned_ids=tuple(range(separator)))
    start = model.tokenizer.encode("x")
    ((output,),) = Engine(model, settings).generate([Request([5], start=start)])
    assert (output.text, output.ids) == ("x", [*start, separator])


@pytest.mark.parametrize(
    ("status", "code", "is_listed", "advice"),
    [
        (401, "GatedRepo", True, "gated: ask for access.*hf auth login.*HF_TOKEN"),
        (403, "GatedRepo", False, "gated: ask for access.*hf auth login"),
        (401, "RepoNotFound", False, "Check the name. If the model is private.*hf auth login"),
        (403, "", False, "refused: log in"),
        (404, "RevisionNotFound", False, "Check --revision"),
    ],
)
def test_a_refused_download_says_what_to_do(status, code, is_listed, advice, monkeypatch, tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        """A gated model's list of files is public."""

        def do_GET(self):
            if not (is_listed and self.path.startswith("/api/")):
                self.do_HEAD()
                return
            files = [{"type": "file", "path": "config.json", "size": 2, "oid": "b" * 40}]
            answer = files if "/tree/" in self.path else {"id": "a/model", "sha": "a" * 40}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        download = functools.partial(huggingface_hub.snapshot_download, **local)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(InputError, match=advice) as caught:
            locate("a/model", cache_dir=tmp_path)
        server.shutdown()
    assert "the connection" not in str(caught.value)


def test_a_gemma_keeps_its_rows_its_sentinels_and_the_end_of_its_turns(tmp_path):
    """Its tokenizer has a tab in place of that byte, and Gemma 3's one id more than the model."""
    pieces = ["<pad>", "<eos>", "<bos>", "<end_of_turn>", "<|file_separator|>", "▁", "▁▁", "a"]
    pieces += ["\t" if byte == 9 else f"<0x{byte:02X}>" for byte in range(256)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("▁", "▁")], byte_fallback=True))
    backend.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    steps = tokenizers.decoders.Replace("▁", " "), tokenizers.decoders.ByteFallback()
    backend.decoder = tokenizers.decoders.Sequence([*steps, tokenizers.decoders.Fuse()])
    backend.add_tokens(["<|file_separator|>", "▁▁"])
    backend.add_special_tokens([*pieces[:4], "<image_soft_token>"])
    save_generator(toys.toy_generator("gemma"), tmp_path, eos_token_id=1)
    backend.save(str(tmp_path / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.content }}<end_of_turn>{% endfor %}"
    config = {"eos_token": "<eos>", "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    model, text = load(tmp_path), "a  a\t▁"
    assert (model.generator.vocab_size, model.has_new_rows) == (toys.VOCAB, False)
    assert model.stop_ids == (1, 3, 4)
    assert model.follows_instructions
    assert is_instruction_model(locate(str(tmp_path)))
    assert model.tokenizer.encode(text)[:4] == [7, 6, 7, vocab["\t"]]
    assert model.tokenizer.decode(model.tokenizer.encode(text)) == text
