"""What `kcode.load_model` gives is an ordinary Keras model."""

import hashlib
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest

import kcode
from kcode.models import lora
from kcode.models.settings import LoraSettings
from kcode.tasks.kernel_synthesis.settings import ArchitectureSettings
from kcode.tasks.kernel_synthesis.synthesizer import KernelModel, Synthesizer
from tests import embedders, toys
from tests.stored.test_formats import STORED

FOLDERS = {"text": "mbpp", "joint": "search/model", "kernel": "synthesis"}


def files(model, folder):
    model.export_to(folder)
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def check_round_trip(model, tmp_path, capsys):
    model.summary()
    assert f"{model.count_params():,}" in capsys.readouterr().out
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    assert files(again, tmp_path / "again") == files(model, tmp_path / "first")
    assert type(kcode.load_model(tmp_path / "again")) is type(model)
    return again


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_keras_file_holds_the_whole_model_and_a_stored_one_opens(kind, tmp_path, capsys):
    model = kcode.load_model(STORED / FOLDERS[kind])
    check_round_trip(model, tmp_path, capsys)
    stored = kcode.load_model(STORED / "keras" / f"{kind}.keras")
    assert files(stored, tmp_path / "stored") == files(model, tmp_path / "own")


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_so_does_an_encoders(kind, transformers, torch, tmp_path, capsys):
    model = kcode.load_model(embedders.save_encoder(transformers, torch, tmp_path / kind, kind))
    model.pooler["pooler.dense.bias"] = np.arange(16, dtype=np.float32)
    check_round_trip(model, tmp_path, capsys)


def test_a_stored_encoder_gives_the_vectors_that_it_gave():
    stored = kcode.load_model(STORED / "keras" / "encoder.keras")
    expected = np.load(STORED / "keras" / "encoder.npy")
    np.testing.assert_allclose(
        stored.vectors(stored.queries(["ba ce"]), False), expected, atol=1e-5
    )


def test_adapters_and_precision_are_saved_too(tmp_path, capsys):
    model = kcode.load_model(STORED / "base", precision="bfloat16")
    lora.add_adapters(model.network, LoraSettings(2, 3, lora_targets=("v_proj",)), seed=4)
    lora.adapted(model.network)[0][1].up.assign(np.ones((8, 2)))
    again = check_round_trip(model, tmp_path, capsys)
    assert (again.network.compute_dtype, len(again.trainable_variables)) == ("bfloat16", 2)
    model.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match="other weights, such as adapters"):
        kcode.load_model(STORED / "base").load_weights(tmp_path / "a.weights.h5")


def test_generate_writes_what_transformers_does(transformers, torch):
    model, peer = kcode.load_model(STORED / "base"), toys.torch_model(transformers, STORED / "base")
    tokenizer, prompts = transformers.AutoTokenizer.from_pretrained(STORED / "base"), ["def f", "x"]
    ids = [toys.torch_greedy(torch, peer, tokenizer.encode(prompt), 6) for prompt in prompts]
    assert model.generate(prompts, max_new_tokens=6) == tokenizer.batch_decode(
        ids, skip_special_tokens=True
    )

    def drawn(prompts, seed):
        return model.generate(prompts, max_new_tokens=6, temperature=1, seed=seed)

    first, second = drawn(["x", "x"], 0)
    assert drawn(["y", "x"], 0)[1] == first != second
    assert drawn(["x", "x"], 1)[0] != first


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_padded_rows_give_each_ones_own_logits_and_can_be_fitted(name):
    model, (prompt, target) = kcode.TextModel(toys.toy_model(name)), ([5, 6, 7], [8, 9])
    rows = {"encoder_": prompt, "decoder_": [0, 8]} if name == "t5" else {"": [*prompt, 8]}
    inputs = {f"{side}token_ids": np.array([[3, *ids]]) for side, ids in rows.items()}
    inputs |= {f"{s}padding_mask": np.arange(len(ids) + 1)[None] > 0 for s, ids in rows.items()}
    logits = model.predict(inputs, verbose=0)
    toys.assert_close(logits[0, -2:], toys.logits_alone(model.network, prompt, target))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(inputs, np.full(logits.shape[:2], 9), epochs=3, verbose=0).history["loss"]
    assert losses[2] < losses[0]


def test_a_later_format_a_foreign_file_and_a_used_folder_are_refused(tmp_path):
    with zipfile.ZipFile(STORED / "keras/text.keras") as old:
        members = {name: old.read(name) for name in old.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["format_version"] = 2
    for content, message in (config, "Upgrade kcode"), ({"registered_name": "A"}, "not a whole"):
        with zipfile.ZipFile(tmp_path / "new.keras", "w") as new:
            for name, value in (members | {"config.json": json.dumps(content)}).items():
                new.writestr(name, value)
        with pytest.raises(kcode.InputError, match=message):
            kcode.load_model(tmp_path / "new.keras")
    for folder in tmp_path, tmp_path / "new.keras", "gs://bucket/model":
        with pytest.raises(kcode.InputError, match="a new or empty local folder"):
            kcode.load_model(STORED / "base").export_to(folder)


def weight_paths(model, file):
    model.save_weights(file)
    with h5py.File(file) as stored:
        paths = []
        stored.visititems(lambda k, v: paths.append(k) if isinstance(v, h5py.Dataset) else None)
    return hashlib.sha256(" ".join(sorted(paths)).encode()).hexdigest()[:16]


def adapted_models():
    for name in toys.CONFIGS:
        model = kcode.TextModel(toys.toy_model(name))
        lora.add_adapters(model.network, LoraSettings(2), seed=0)
        yield name, model
    sizes = ArchitectureSettings(
        filler="bert", directed=("grewe",), hidden_size=8, heads=2, layers=1, intermediate_size=8
    )
    yield "hole-bert", KernelModel(Synthesizer.new(["a"], sizes, seed=None))


def test_every_architecture_files_its_weights_where_stored_files_have_them(tmp_path):
    found = {k: weight_paths(model, tmp_path / "a.weights.h5") for k, model in adapted_models()}
    assert json.loads((STORED / "keras/paths.json").read_text()).items() <= found.items()
