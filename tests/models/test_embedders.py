"""Both embedders against PyTorch and sentence-transformers."""

import functools
import json

import numpy as np
import pytest

from kcode.data.functions.function import Features, Function
from kcode.data.vocabularies import FIELDS, WordVocabulary
from kcode.errors import InputError
from kcode.metrics.similarity import similarities
from kcode.models import arithmetic, numpy_encoder
from kcode.models.deepcs import JointEmbedder
from kcode.models.sentence_config import SentenceConfig
from kcode.tasks.code_search import loading
from kcode.tasks.code_search.settings import EmbedderSettings
from tests import embedders

GENERAL = "config_sentence_transformers.json"
TEXTS = [" ".join((embedders.WORDS * 9)[n : 2 * n]) for n in (1, 2, 5, 30, 31, 70, 100, 135)]


@pytest.fixture(scope="module")
def sentence_transformers(torch):
    return pytest.importorskip("sentence_transformers", reason="install the `reference` extra")


def vectors(model, texts):
    return model.vectors(model.queries(texts), is_code=False)


def in_numpy(name):
    return loading.load_numpy_encoder(loading.find_model(str(name), None, None), EmbedderSettings())


@pytest.mark.parametrize("name", arithmetic.ACTIVATIONS)
def test_numpys_activations_are_jaxs(name):
    x = np.linspace(-30, 30, 6001, dtype=np.float32)
    found = numpy_encoder.ACTIVATIONS[name](x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, arithmetic.ACTIVATIONS[name](x), atol=2e-6, rtol=1e-6)


def test_the_joint_embedders_vectors_are_pytorchs_and_come_back_from_its_export(torch, tmp_path):
    model, pairs = embedders.joint(), embedders.pairs(50)
    _, embed = embedders.torch_joint(torch, model)
    model.export_to(tmp_path)
    codes, queries = model.codes(pairs), model.queries(["", *TEXTS, "unheard of"])
    assert any(not name for name, _, _ in codes)
    for one in model, embedders.load(tmp_path):
        for texts in codes, queries:
            found = one.vectors(texts, is_code=texts is codes)
            np.testing.assert_allclose(found, embed(texts).detach(), atol=1e-6)


def test_the_originals_sizes_give_its_count_of_weights():
    vocabulary = WordVocabulary({"<unk>": 9999})
    sizes = {"embedding_size": 512, "lstm_dims": 1024, "n_hidden": 512}
    model = JointEmbedder(sizes, dict.fromkeys(FIELDS, vocabulary), seed=None)
    assert model.count_params() == 61_950_464


@pytest.mark.parametrize(
    ("kind", "pooling"),
    [
        ("roberta", None),
        ("mpnet", None),
        ("bert", "cls"),
        ("bert", "max"),
        ("bert", "mean_sqrt_len_tokens"),
    ],
)
def test_an_encoder_and_its_export_agree_with_sentence_transformers(
    kind, pooling, transformers, torch, sentence_transformers, tmp_path
):
    folder = embedders.save_encoder(transformers, torch, tmp_path / "model", kind)
    if pooling:
        SentenceConfig(pooling, pooling == "cls", 100, query_prompt="ba be ").write(folder, 16)
    model = embedders.load(folder)
    (exported := tmp_path / "exported").mkdir()
    model.export_to(exported)
    found = vectors(model, TEXTS)
    np.testing.assert_allclose(vectors(in_numpy(folder), TEXTS), found, atol=1e-4)
    for path in folder, exported:
        reference = sentence_transformers.SentenceTransformer(str(path), device="cpu")
        reference.max_seq_length = 100 if pooling else 128
        np.testing.assert_allclose(found, reference.encode_query(TEXTS), atol=1e-4)
    reference.save(str(tmp_path / "saved"))
    assert (
        SentenceConfig.read(loading.find_model(str(tmp_path / "saved"), None, None))[:2]
        == (model.sentence[:2])
    )


@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
def test_what_sentence_transformers_saves_keeps_its_length_width_and_similarity(
    similarity, transformers, torch, sentence_transformers, tmp_path
):
    load = functools.partial(sentence_transformers.SentenceTransformer, device="cpu")
    plain = embedders.save_encoder(transformers, torch, tmp_path / "plain")
    reference = load(str(plain), similarity_fn_name=similarity, truncate_dim=10)
    reference.max_seq_length = 40
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    model, expected = embedders.load(tmp_path / "saved"), reference.encode(TEXTS)
    found = vectors(model, TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(vectors(in_numpy(tmp_path / "saved"), TEXTS), expected, atol=1e-4)
    scores = reference.similarity(expected[:3], expected[3:]).numpy()
    scores = scores if similarity == "dot" else 1 / (1 - scores)
    np.testing.assert_allclose(similarities(model.measure, found[:3], found[3:]), scores, atol=1e-3)

    model.export_to(tmp_path / "exported")
    again = load(str(tmp_path / "exported"))
    np.testing.assert_allclose(again.encode(TEXTS), expected, atol=1e-4)
    assert again.similarity_fn_name == similarity
    assert embedders.load(tmp_path / "exported").sentence == model.sentence

    # A run or an index that has no record of its reading was made without these settings.
    source = loading.find_model(str(tmp_path / "saved"), None, None).as_read_by({})
    old = loading.load_embedder(source, EmbedderSettings())
    assert (old.max_tokens, old.width, old.measure) == (130, 16, "cos")


def test_windows_cover_a_long_function_whole(transformers, torch, tmp_path):
    words = tuple(embedders.WORDS * 5)
    function = Function(" ".join(words), "", "", Features(words, words, words))
    encoder = embedders.load(embedders.save_encoder(transformers, torch, tmp_path), max_tokens=42)
    (windows,) = encoder.windows([function])
    assert [len(ids) for (ids,) in windows] == [42, 42, 42, 32]
    assert [i for (ids,) in windows for i in ids[1:-1]] == list(range(4, 34)) * 5
    (windows,) = embedders.joint().windows([function])
    assert [sum(map(len, side)) for side in zip(*windows, strict=True)] == [5 * 6, 150, 150]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pools by mean and"),
        ("config.json", {"position_embedding_type": "relative_key"}, "does not implement"),
        ("config.json", {"num_hidden_layers": 1}, "they hold encoder.layer.1"),
        ("sentence_bert_config.json", {"max_seq_length": 500}, "from 3 to 130"),
        ("sentence_bert_config.json", {"query_length": 32}, "`query_length` is 32"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "`truncation_side` is 'left'"),
        ("tokenizer_config.json", {"model_max_length": "long"}, "`model_max_length` is 'long'"),
        (GENERAL, {"model_type": "SparseEncoder"}, "`model_type` is 'SparseEncoder'"),
        (GENERAL, {"similarity_fn_name": "manhattan", "kcode_sim_measure": None}, "'manhattan'"),
    ],
)
def test_what_would_give_other_vectors_is_refused(
    name, change, message, transformers, torch, tmp_path
):
    SentenceConfig().write(embedders.save_encoder(transformers, torch, tmp_path), 16)
    (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()) | change))
    with pytest.raises(InputError, match=message):
        embedders.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"), [(loading.FAST_ENCODER, 30), (loading.DEFAULT_ENCODER, 3)]
)
def test_a_published_encoder_agrees_with_sentence_transformers(
    name, count, sentence_transformers, hub_folder, real_data
):
    hub_folder(name)
    codes = list(json.loads((real_data / "codesearch/cosqa/code_idx_map.txt").read_bytes()))
    texts = [*codes[:count], max(codes, key=len), "Sort a list, naïvely"]
    model = loading.load_embedder(loading.find_model(name, None, None), EmbedderSettings())
    expected = sentence_transformers.SentenceTransformer(name, device="cpu").encode(texts)
    for one in model, in_numpy(name):
        np.testing.assert_allclose(vectors(one, texts), expected, atol=1e-4)
