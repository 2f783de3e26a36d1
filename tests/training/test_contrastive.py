"""The two losses and their gradients against plain loops, in parts, and on several devices."""

import functools

import jax
import numpy as np
import pytest

from kcode.models.arithmetic import device_count, shard_rows
from kcode.tasks.code_search.batches import PairBatches
from kcode.tasks.code_search.mining import hard_negatives
from kcode.tasks.code_search.settings import LossSettings
from kcode.training.devices.mesh import using_devices
from kcode.training.objectives.contrastive import Contrastive, info_nce, margin_loss
from kcode.training.settings import DeviceSettings
from tests import embedders
from tests.processes import calling, simulated

PAIRS = embedders.pairs(10)
PAIRS += [PAIRS[0]._replace(description="ba"), PAIRS[1]._replace(description=PAIRS[2].description)]
LOSSES = {
    "infonce": functools.partial(info_nce, temperature=0.2),
    "margin": functools.partial(margin_loss, margin=0.05),
}


def first_step(model, settings, accumulation=1, pairs=PAIRS):
    mined = hard_negatives(model, pairs, settings)
    batches = PairBatches(model, pairs, 12, settings, mined, device_count() * accumulation, seed=0)
    objective = Contrastive(model, LOSSES[settings.loss], batches.counts, accumulation)
    step = jax.jit(lambda w, b: objective.loss_and_gradients(w, jax.tree.map(shard_rows, b)))
    loss, gradients = step([v.value for v in objective.trainable_variables], batches.batch(0))
    names = [variable.name for variable in objective.trainable_variables]
    return batches, {"loss": loss, **dict(zip(names, gradients, strict=True))}


def assert_close(found, expected):
    largest = max(np.abs(value).max() for name, value in expected.items() if name != "loss")
    assert found.keys() == expected.keys()
    assert largest > 1e-3
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-5 * largest, err_msg=name)


@pytest.mark.parametrize(("loss", "measure"), [("infonce", "cos"), ("margin", "gesd")])
def test_the_loss_and_gradients_are_those_of_a_loop_in_pytorch(loss, measure, torch):
    model = embedders.joint(measure, dropout=0)
    batches, found = first_step(model, LossSettings(loss, hard_negatives=1))
    whole, embed = embedders.torch_joint(torch, model)
    texts = model.codes(PAIRS), model.queries([pair.description for pair in PAIRS])
    (codes, descriptions), (own, negatives) = map(embed, texts), batches.members(0)

    def score(code, description):
        c, d = codes[code], descriptions[description]
        gesd = torch.sigmoid(c @ d + 1) / (1 + torch.dist(c, d))
        return torch.cosine_similarity(c, d, 0) if measure == "cos" else gesd

    terms, dropped = [], 0
    for place, pair in enumerate(own):
        others = negatives[:, place] if loss == "margin" else [*own, *negatives.ravel()]
        unlike = [i for i in others if all(side[i] != side[pair] for side in texts)]
        dropped += len(others) - len(unlike)
        if loss == "margin":
            terms += [(0.05 - score(pair, pair) + score(pair, i)).clamp(min=1e-6) for i in unlike]
        else:
            logits = torch.stack([score(i, pair) / 0.2 for i in [pair, *unlike]])
            terms.append(-logits.log_softmax(0)[0])
    assert loss == "margin" or dropped > len(own) + 4
    (mean := torch.stack(terms).mean()).backward()
    expected = {name: weight.grad.numpy() for name, weight in whole.named_parameters()}
    assert_close(found, expected | {"loss": mean.item()})


def test_a_negative_is_never_its_pair_and_a_mined_one_is_no_copy():
    model, settings = embedders.joint(), LossSettings("margin", hard_negatives=1)
    mined = hard_negatives(model, PAIRS, settings)
    assert (10 in mined[0], 0 in mined[10], 11 in mined[2], 1 in mined[11]) == (False,) * 4
    batches = PairBatches(model, PAIRS, 5, settings, mined, 1, seed=0)
    assert all((own != negatives).all() for own, negatives in map(batches.members, range(100)))


@pytest.fixture(scope="module")
def encoder_folder(transformers, torch, tmp_path_factory):
    return embedders.save_encoder(transformers, torch, tmp_path_factory.mktemp("encoder"))


@pytest.mark.slow
def test_accumulation_keeps_every_negative(encoder_folder):
    model = embedders.load(encoder_folder)
    assert_close(first_step(model, LossSettings(), 3)[1], first_step(model, LossSettings())[1])


@pytest.mark.slow
def test_an_mpnets_gradients_are_those_of_transformers(transformers, torch, tmp_path):
    model = embedders.load(embedders.save_encoder(transformers, torch, tmp_path, "mpnet"))
    pairs, settings = embedders.pairs(12, seed=1), LossSettings()
    found = first_step(model, settings, pairs=pairs)[1]
    peer = transformers.AutoModel.from_pretrained(tmp_path, add_pooling_layer=False)
    codes, queries = (
        torch.stack([peer(torch.tensor(text)).last_hidden_state[0].mean(0) for text in texts])
        for texts in (model.codes(pairs), model.queries([pair.description for pair in pairs]))
    )
    scores = torch.cosine_similarity(queries[:, None], codes, dim=2) / 0.2
    (loss := torch.nn.functional.cross_entropy(scores, torch.arange(12))).backward()
    expected = {name: weight.grad.numpy() for name, weight in peer.named_parameters()}
    assert_close(found, expected | {"loss": loss.item()})


def both_models(folder):
    models = embedders.joint(), embedders.load(folder)
    return [first_step(model, LossSettings(hard_negatives=1))[1] for model in models]


def save_on_eight(encoder_folder, folder):
    with using_devices(DeviceSettings()):
        assert device_count() == 8
        for number, arrays in enumerate(both_models(encoder_folder)):
            np.savez(f"{folder}/{number}.npz", **arrays)


@pytest.mark.slow
def test_eight_devices_agree_with_one(encoder_folder, tmp_path):
    calling(save_on_eight, encoder_folder, tmp_path, env=simulated(8)).result()
    for number, expected in enumerate(both_models(encoder_folder)):
        assert_close(dict(np.load(tmp_path / f"{number}.npz")), expected)
