"""The engine against plain loops that have no cache, no batch and no chunks."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

from kcode.data.packing import pack
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from tests import toys
from tests.toys import assert_close

PROMPTS = [prompt for prompt, _ in toys.random_pairs(9)]
STOP_IDS = (2, *range(10, 264, 9))  # So many that outputs end at all sorts of lengths.


@pytest.fixture(scope="module", params=["flan", "llama"])
def model(request):
    return toys.toy_model(request.param, STOP_IDS)


@pytest.fixture(scope="module")
def next_logits(model):
    call = toys.compiled(model.generator, model.generator.call)

    @functools.cache
    def compute(prompt, ids):
        batch = pack([model.generator.example(prompt, [*ids, 0])], [0], (1, 24, 32))
        return np.asarray(call(batch))[0, len(ids)].astype(float)

    return lambda prompt, ids: compute(tuple(prompt), tuple(ids)).copy()


def generate(model, requests, seed=0, **settings):
    settings = DecodingSettings(**{"max_new_tokens": 20, "decode_batch_size": 4} | settings)
    return Engine(model, settings, seed).generate(requests)


def slow_greedy(next_logits, prompt, start=(), banned=()):
    ids = list(start)
    while len(ids) < 20 and (len(ids) == len(start) or ids[-1] not in STOP_IDS):
        logits = next_logits(prompt, ids)
        logits[list(banned)] = -np.inf
        ids.append(int(logits.argmax()))
    return ids


def slow_beams(next_logits, prompt, width, penalty, ended, most=8):
    beams = [((), 0.0)]
    while not all(ended(ids) or len(ids) == most for ids, _ in beams):
        candidates = [(ids, total) for ids, total in beams if ended(ids)]
        for ids, total in beams:
            if not ended(ids):
                log_probs = special.log_softmax(next_logits(prompt, ids))
                candidates += [((*ids, i), total + p) for i, p in enumerate(log_probs)]
        beams = sorted(candidates, key=lambda beam: -beam[1] / len(beam[0]) ** penalty)[:width]
    return [list(ids) for ids, _ in beams]


@pytest.mark.parametrize("paged", [False, True], ids=["whole", "paged"])
def test_greedy_with_refilled_rows(model, next_logits, paged, monkeypatch):
    monkeypatch.setattr("kcode.models.masks.is_paged", lambda cache: paged)
    outputs = [output for (output,) in generate(model, [Request(prompt) for prompt in PROMPTS])]
    assert [output.ids for output in outputs] == [slow_greedy(next_logits, p) for p in PROMPTS]
    assert len({len(output.ids) for output in outputs}) >= 3
    for ids, text, ended_by in outputs:
        assert ended_by == ("stop_id" if ids[-1] in STOP_IDS else "length")
        assert text == model.tokenizer.decode(i for i in ids if i not in STOP_IDS)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_shared_prefix_is_prefilled_once_and_changes_no_sample(kind, monkeypatch):
    model, prefix = toys.toy_model(kind, STOP_IDS), PROMPTS[1][:1] * 7 + list(range(40, 66))
    requests = [Request(prefix + p[:size], size) for size, p in enumerate(PROMPTS, 1)]
    options = {"temperature": 0.3, "num_samples": 3, "repetition_penalty": 1.5}
    engine = Engine(model, DecodingSettings(max_new_tokens=12, decode_batch_size=4, **options))
    prefill, counts = engine.loop.prefill, []

    def counted(weights, state, context, *rest):
        counts[-1] += np.count_nonzero(context.segments)
        return prefill(weights, state, context, *rest)

    monkeypatch.setattr(engine.loop, "prefill", counted)
    counts.append(0)
    apart = engine.generate(requests)
    monkeypatch.setattr("kcode.decoding.engine._WORK_IN_A_COMPILE", 0)
    counts.append(0)
    assert engine.generate(requests) == apart
    whole = sum(len(request.prompt) - 1 for request in requests)
    assert counts == [whole, whole - len(prefix) * (len(requests) - 1)]


def test_banned_ids_and_a_forced_beginning(model, next_logits):
    start = [50, STOP_IDS[1], 51]
    banned = (*STOP_IDS, *slow_greedy(next_logits, PROMPTS[1], start)[3:])
    outputs = generate(model, [Request(p, start=start) for p in PROMPTS[:3]], banned_ids=banned)
    expected = [slow_greedy(next_logits, prompt, start, banned) for prompt in PROMPTS[:3]]
    assert [output.ids for (output,) in outputs] == expected
    assert {output.ended_by for (output,) in outputs} == {"length"}


@pytest.mark.slow
def test_repetition_penalty_is_that_of_transformers(model, torch, transformers, tmp_path):
    model.save(tmp_path)
    reference, requests = toys.torch_model(transformers, tmp_path), list(map(Request, PROMPTS))
    outputs = generate(model, requests, repetition_penalty=2.0)
    expected = [toys.torch_greedy(torch, reference, p, 20, repetition_penalty=2.0) for p in PROMPTS]
    assert [output.ids for (output,) in outputs] == expected
    assert expected != [toys.torch_greedy(torch, reference, prompt, 20) for prompt in PROMPTS]


def test_a_stop_string_cuts_where_a_token_by_token_check_would(model, next_logits):
    banned = (*STOP_IDS, 0, 1, *range(97, 259))  # Leaves printable characters.
    ids = slow_greedy(next_logits, PROMPTS[2], banned=banned)
    text = model.tokenizer.decode(ids)
    # The longer string begins first but ends later, and a chunk runs past both.
    stops = [text[2:7], text[3:5]]
    ((output,),) = generate(model, [Request(PROMPTS[2], stop_strings=stops)], banned_ids=banned)
    count = next(n for n in range(21) if stops[1] in model.tokenizer.decode(ids[:n]))
    assert output == (ids[:count], text[: text.index(stops[1])], "stop_string")


@pytest.mark.parametrize(("penalty", "stops"), [(0.0, ""), (1.0, "aeiouAEIOU0123456789")])
def test_beam_search(model, next_logits, penalty, stops):
    def ended(ids):
        return bool(set(ids) & set(STOP_IDS) or set(model.tokenizer.decode(ids)) & set(stops))

    requests = [Request(prompt, stop_strings=list(stops)) for prompt in PROMPTS[:5]]
    options = {"num_beams": 3, "num_samples": 3, "length_penalty": penalty, "max_new_tokens": 8}
    outputs = generate(model, requests, decode_batch_size=6, **options)
    expected = [slow_beams(next_logits, prompt, 3, penalty, ended) for prompt in PROMPTS[:5]]
    assert [[output.ids for output in beams] for beams in outputs] == expected


def test_a_sample_depends_on_its_seed_example_and_number_alone(model):
    requests = [Request(prompt, key=index) for index, prompt in enumerate(PROMPTS)]
    sample = functools.partial(generate, model, temperature=1.0, top_p=0.95)
    many = sample(requests, num_samples=3)
    few = sample(requests[:2:-1], num_samples=2, decode_batch_size=1)
    assert few == [outputs[:2] for outputs in many[:2:-1]]
    assert len({tuple(output.ids) for outputs in many for output in outputs}) > 24
    assert sample(requests, num_samples=3, seed=1) != many


def test_samples_follow_the_models_distribution(model, next_logits):
    options = {"temperature": 0.7, "top_k": 3, "max_new_tokens": 2, "banned_ids": STOP_IDS}
    options |= {"num_samples": 900, "decode_batch_size": 64}
    (outputs,) = generate(model, [Request(PROMPTS[1])], **options)

    def top(ids):
        logits = next_logits(PROMPTS[1], ids)
        logits[list(STOP_IDS)] = -np.inf
        best = np.argsort(-logits)[:3]
        return zip(best.tolist(), special.softmax(logits[best] / 0.7), strict=True)

    expected = {(a, b): 900 * p * q for a, p in top([]) for b, q in top([a])}
    counts = [sum(tuple(output.ids) == pair for output in outputs) for pair in expected]
    assert sum(counts) == 900
    assert stats.chisquare(counts, list(expected.values())).pvalue > 0.001


@pytest.mark.slow
def test_long_prompts_that_decode_by_themselves_come_back_in_their_place(model):
    requests = [Request(prompt) for prompt in PROMPTS * 8]
    requests.insert(3, Request(PROMPTS[1] * 12))
    engine = Engine(model, DecodingSettings(max_new_tokens=6))
    outputs = engine.generate(requests)
    assert engine.loop.run._cache_size() == 2
    assert outputs[:6] == engine.generate(requests[:6])


def test_new_prompts_and_weights_compile_nothing(caplog):
    model = toys.toy_model("llama", STOP_IDS)
    engine = Engine(model, DecodingSettings(max_new_tokens=20, temperature=1.0))
    counts = []
    for seed, (count, longest) in enumerate([(9, 20), (12, 5), (10, 60)]):
        model.generator.embedding.randomize(np.random.RandomState(seed))
        requests = [Request(prompt) for prompt, _ in toys.random_pairs(count, seed, longest)]
        caplog.clear()
        with jax.log_compiles():
            engine.generate(requests)
        counts.append(caplog.text.count("Finished XLA compilation"))
    assert counts == [5, 0, 0]  # Two empty states, and to prefill, move and run.


def test_bfloat16_decodes_as_the_whole_model_predicts(monkeypatch):
    monkeypatch.setattr("kcode.decoding.engine._WORK_IN_A_COMPILE", 0)
    model = toys.toy_model("llama", STOP_IDS)
    model.generator.set_precision("bfloat16")
    pairs = []
    for rows, prompts in (1, PROMPTS[:4]), (4, [[*range(30, 63), *p[:5]] for p in PROMPTS[:4]]):
        outputs = generate(model, list(map(Request, prompts)), decode_batch_size=rows)
        pairs += [(p, output.ids) for p, (output,) in zip(prompts, outputs, strict=True)]
    for (_, ids), logits in zip(pairs, toys.logits_together(model.generator, pairs), strict=True):
        assert_close(logits[range(len(logits)), ids], logits.max(axis=1), 0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_p": 0.9}, "--top-p=0.9 does nothing in greedy decoding; add --temperature"),
        ({"top_k": 5}, "--top-k=5 does nothing"),
        ({"num_samples": 4}, "--num-samples=4 would repeat one output"),
        ({"num_beams": 2, "temperature": 1.0}, "does not sample"),
        ({"banned_ids": (264,)}, "264 is not an id"),
        ({"banned_ids": tuple(range(264))}, "leaves only 0 ids"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(model, settings, message):
    with pytest.raises(InputError, match=message):
        generate(model, [], **settings)
