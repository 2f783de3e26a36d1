"""The scheduler against the engine, which has no prefix cache and no drafts."""

import numpy as np
import pytest

from kcode.decoding.engine import Engine, Request
from kcode.decoding.passes import Sampling
from kcode.decoding.scheduler import Generation, Scheduler
from kcode.decoding.settings import DecodingSettings
from tests import toys

NEW = 24
RANDOM = np.random.RandomState(0)
TEXT = RANDOM.randint(3, 264, 200).tolist()
# Beginnings of one text, some with ends of their own, and one that repeats itself.
PROMPTS = [TEXT[:n] + RANDOM.randint(3, 264, n % 3).tolist() for n in (150, 3, 200, 141, 40, 129)]
PROMPTS += [TEXT[:5] * 6, TEXT[:1], PROMPTS[0]]


@pytest.fixture(scope="module")
def model():
    return toys.toy_model("llama", stop_ids=(2, 10, 50, 90))


@pytest.fixture(scope="module")
def scheduler(model):
    return Scheduler(model, rows=3, context=256)


@pytest.fixture
def passes(scheduler, monkeypatch):
    """The spans of each pass."""
    run, seen = scheduler.passes.run, []
    monkeypatch.setattr(scheduler.passes, "run", lambda s, *rest: seen.append(s) or run(s, *rest))
    return seen


def finished(scheduler, generations):
    """One arrives before each pass."""
    for generation in generations:
        scheduler.waiting.append(generation)
        scheduler.step()
    while not scheduler.is_idle:
        scheduler.step()
    return [generation.output for generation in generations]


def greedy(prompt, most=NEW, **sampling):
    return Generation(Request(prompt, most_tokens=most), Sampling(**sampling))


def test_requests_with_settings_of_their_own_get_the_engines_outputs(model, scheduler):
    requests = [Request(p, key, (), ["a"], most_tokens=NEW) for key, p in enumerate(PROMPTS)]
    sampled = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3}
    wanted, jobs = [], []
    for settings, count in ({}, 1), (sampled, 2):
        decoding = DecodingSettings(max_new_tokens=NEW, num_samples=count, **settings)
        wanted += [one for some in Engine(model, decoding, 5).generate(requests) for one in some]
        how = Sampling(seed=5, **settings)
        jobs += [(one, how, n) for one in requests for n in range(count)]
    assert {one.ended_by for one in wanted} == {"stop_id", "stop_string", "length"}
    for _ in range(2):  # In another order, with other beginnings cached and other drafts.
        order = RANDOM.permutation(len(wanted))
        fresh = [Generation(*jobs[i]) for i in order]
        assert finished(scheduler, fresh) == [wanted[i] for i in order]


def test_a_keystroke_feeds_only_what_is_new_and_drafts_from_the_last_output(scheduler, passes):
    printable = dict.fromkeys([0, 1, 2, 10, 50, 90, *range(97, 264)], -100.0)
    prompt = RANDOM.randint(3, 264, 140).tolist()
    (first,) = finished(scheduler, [greedy(prompt, logit_bias=printable)])
    assert len(first.ids) == NEW
    passes.clear()
    typed = greedy(prompt + first.ids[:2], NEW - 2, logit_bias=printable)
    assert finished(scheduler, [typed])[0].ids == first.ids[2:]
    assert typed.reused == 141
    assert [(span.position, len(span.ids)) for (span,) in passes] == [(141, 8), (149, 8), (157, 6)]


def test_a_prompt_is_fed_once_for_all_of_its_samples(scheduler, passes):
    request = Request(RANDOM.randint(3, 264, 200).tolist(), most_tokens=1)
    scheduler.waiting += [Generation(request, Sampling(1.0), n) for n in range(3)]
    finished(scheduler, [])
    assert sum(len(span.ids) for spans in passes for span in spans) == 200 + 2


def test_neither_many_samples_nor_a_long_prompt_hold_up_a_keystroke(scheduler):
    request = Request(RANDOM.randint(3, 264, 250).tolist(), most_tokens=6)
    many = [Generation(request, Sampling(1.0), n, client="one") for n in range(9)]
    scheduler.waiting += [*many, keystroke := greedy(RANDOM.randint(3, 264, 20).tolist(), 1)]
    scheduler.step()
    assert keystroke.output
    scheduler.step()
    scheduler.step()
    scheduler.waiting.append(keystroke := greedy(RANDOM.randint(3, 264, 5).tolist(), 1))
    scheduler.step()
    assert keystroke.output
    finished(scheduler, [])
    assert all(one.output for one in many)


def test_cancelled_generations_free_their_rows_and_spoil_no_other(scheduler):
    prompt = RANDOM.randint(3, 264, 200).tolist()
    doomed = [greedy(prompt[n:]) for n in range(5)]
    scheduler.waiting += doomed
    scheduler.step()
    for one in doomed:
        one.is_cancelled = True
    scheduler.step()
    assert scheduler.is_idle
    assert not any(one.output for one in doomed)
    (resumed,) = finished(scheduler, [again := greedy(prompt)])
    assert again.reused == 128 // 4  # The oldest's share of one pass.
    finished(scheduler, [greedy(prompt[n:]) for n in (9, 10, 11, 12, 13, 14)])
    assert finished(scheduler, [anew := greedy(prompt)]) == [resumed]
    assert anew.reused == 0


def test_openais_penalties_against_a_plain_loop(model, scheduler):
    bias, ids = {2: -100.0, 10: -100.0, 50: -100.0, 90: -100.0, 7: 4.0, 8: 4.0}, []
    call = toys.compiled(model.generator, model.generator.call)
    for count in range(NEW):
        example = model.generator.example(TEXT[:9], (ids + [0] * NEW)[:NEW])
        logits = np.array(call(toys.alone(example)))[0, count]
        logits[list(bias)] += list(bias.values())
        times = np.bincount(ids, minlength=264) if ids else np.zeros(264)
        ids.append(int((logits - 0.5 * (times > 0) - 0.3 * times).argmax()))
    how = {"presence_penalty": 0.5, "frequency_penalty": 0.3, "logit_bias": bias}
    penalized, plain = finished(
        scheduler, [greedy(TEXT[:9], **how), greedy(TEXT[:9], logit_bias=bias)]
    )
    assert penalized.ids == ids != plain.ids


def test_an_output_may_fill_the_context_or_be_empty(scheduler):
    never = dict.fromkeys((2, 10, 50, 90), -100.0)
    full, empty = finished(scheduler, [greedy(TEXT, 56, logit_bias=never), greedy(TEXT[:9], 0)])
    assert (len(full.ids), full.ended_by) == (56, "length")
    assert empty == ([], "", "length")
