import collections

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.errors import InputError
from kcode.execution.opencl.lexer import PUNCTUATION, lex
from kcode.execution.opencl.splitting import definitions
from kcode.metrics.features import grid_walk, with_ratios
from kcode.tasks.kernel_synthesis.batches import HoleBatches
from kcode.tasks.kernel_synthesis.corpus import Kernel
from kcode.tasks.kernel_synthesis.edits import Editor
from kcode.tasks.kernel_synthesis.holes import Holes, holed
from kcode.tasks.kernel_synthesis.layouts import Bert, Causal
from kcode.tasks.kernel_synthesis.settings import ArchitectureSettings, HoleSettings, TrainSettings
from kcode.tasks.kernel_synthesis.slices import Slicer
from kcode.tasks.kernel_synthesis.sources import STARTER
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.tasks.kernel_synthesis.tokenizer import END, END_HOLE, HOLE, START, KernelTokenizer
from kcode.training.objectives.sft import Supervised

TOKENIZER = KernelTokenizer.learned([])
KERNEL = (
    "kernel void A(global float2* a, int b) { int c[] = {1}; if (b) { a[b].x = 1; } else { b++; } }"
)
ROW = [START, *TOKENIZER.encode(lex(KERNEL)), END]


def text_of(ids):
    return " ".join(lex(TOKENIZER.decode(ids)))


def draws(settings, count=400, **options):
    holes, random = Holes(TOKENIZER, settings), np.random.RandomState(0)
    return [holes.spans(ROW, random, **{"room": 9} | options) for _ in range(count)]


@given(st.lists(st.sampled_from([*PUNCTUATION, "a", "int", "new_name", "e", "1", "1.5", '"a b"'])))
def test_decoding_gives_the_tokens_again(tokens):
    assert lex(TOKENIZER.decode(TOKENIZER.encode(tokens))) == tokens


def test_a_prompt_is_framed_once():
    expected = [START, TOKENIZER.ids["kernel"], HOLE, TOKENIZER.ids["}"], END]
    assert TOKENIZER.encode_prompt("[START]kernel [HOLE]}[END]") == expected
    assert TOKENIZER.encode_prompt("// mine\n__kernel[HOLE] }") == expected
    with pytest.raises(InputError, match="not printable ASCII"):
        TOKENIZER.encode_prompt("é [HOLE]")


def test_holes_have_the_lengths_asked_for():
    spans = [span for (span,) in draws(HoleSettings(hole_length=3), 2000)]
    lengths = collections.Counter(stop - start for start, stop in spans)
    assert [lengths[n] / 2000 for n in range(4)] == pytest.approx([0.25] * 4, abs=0.04)
    assert (min(spans)[0], max(stop for _, stop in spans)) == (1, len(ROW) - 1)
    assert (len(ROW) - 1,) * 2 not in spans
    assert all(a < b for ((a, b),) in draws(HoleSettings(hole_length=3), room=0))
    normal = [b - a for ((a, b),) in draws(HoleSettings(hole_length=9, hole_mean=3))]
    assert (np.mean(normal), np.std(normal)) == pytest.approx((3, 1), abs=0.2)


def test_several_holes_never_touch_or_overfill_a_row():
    for spans in draws(HoleSettings(hole_length=2), hidden=8, room=1):
        assert sum(max(1, stop - start) for start, stop in spans) >= 8
        assert all(a[1] < b[0] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007
        assert len(holed(ROW, spans)) <= len(ROW) + 1


def test_statement_holes_hide_whole_statements():
    hidden = {text_of(ROW[a:b]) for ((a, b),) in draws(HoleSettings(1.0, statement_holes=1))}
    first, second = "int c [ ] = { 1 } ;", "if ( b ) { a [ b ] . x = 1 ; } else { b ++ ; }"
    assert hidden == {"", first, second, f"{first} {second}", "a [ b ] . x = 1 ;", "b ++ ;"}


def test_slices_and_random_names_compile(toolchain):
    files = sorted(STARTER.iterdir())[::3]
    kernels = [one.tokens for file in files for one in definitions(file.read_text())]
    renamed = [r.tokens for r in toolchain.run([toolchain.renaming(tokens) for tokens in kernels])]
    random, holes = np.random.RandomState(0), Holes(TOKENIZER, HoleSettings())
    slices = [one for k in renamed if (one := Slicer(k).slice(len(k) * 3 // 4, random))]
    assert len(slices) > len(renamed) / 3
    lettered = [lex(TOKENIZER.decode(holes.renamed(TOKENIZER.encode(k), random))) for k in slices]
    assert sum(a != b for a, b in zip(slices, lettered, strict=True)) == len(slices)
    assert [r.tokens for r in toolchain.run([toolchain.renaming(k) for k in lettered])] == slices


def test_a_slice_keeps_only_what_its_statements_need():
    text = "kernel void A(int a, global int* b, global int* c) { "
    text += "int d = a; int e = 2; b[d] = 1; if (e) { c[e] = 3; } }"
    found = {" ".join(Slicer(lex(text)).slice(33, np.random.RandomState(n))) for n in range(20)}
    assert found == {
        "kernel void A ( int a , global int * b ) { int c = a ; b [ c ] = 1 ; }",
        "kernel void A ( global int * a ) { int b = 2 ; if ( b ) { a [ b ] = 3 ; } }",
    }


def test_each_layout_teaches_what_it_is_later_asked():
    row, sizes = [START, 50, 51, 52, 53, END], ArchitectureSettings(directed=("grewe",))
    wish = "grewe", with_ratios({"comp": 600, "mem": 7})
    causal = Causal(100, sizes)
    example, unscored = causal.lesson(row, [(2, 4)], wish)
    prompt = causal.prompt(holed(row, [(2, 4)]), wish)
    assert [example.first, *example.target] == [*prompt, 51, 52, END_HOLE]
    assert example.target[unscored:] == [50, 51, 52, END_HOLE]
    example, _ = Bert(100, sizes).lesson(row, [(1, 1), (2, 4)], wish)
    assert example.context[:7] == [1, 1, 513, 1, 8, 1, 0]  # atomic, coalesced, comp, … rational
    assert example.context[256:] == [START, HOLE, 50, HOLE, 53, END]
    assert example.target == [END_HOLE, 51]


@pytest.mark.parametrize("filler", ["causal", "bert"])
def test_a_batch_follows_from_its_step_and_holes_are_fresh(filler):
    values = {"filler": filler, "layers": 1, "hidden_size": 8, "heads": 1, "intermediate_size": 8}
    settings = TrainSettings.from_flat(
        values | {"sequence_length": 128, "batch_size": 3, "pack": True}
    )
    model = Synthesizer.new(TOKENIZER.words, settings.architecture, None)
    one, wider = (
        HoleBatches(model, [Kernel("", KERNEL, 0, None)], {}, settings, n, [0]) for n in (1, 4)
    )
    batch = one.batch(5)
    np.testing.assert_array_equal(wider.batch(5).labels[:3], batch.labels)
    assert not wider.batch(5).scored[3].any()
    unscored, fitted = one.batch(5, without=range(99)), Supervised(model.generator)
    weights = [variable.value for variable in fitted.trainable_variables]
    loss, _ = jax.jit(fitted.loss_and_gradients)(weights, [], unscored)
    assert (unscored.scored.sum(), loss) == (0, 0)
    assert batch.target.segments.max() > 3
    assert len({tuple(draw.spans) for step in range(3) for draw in one.draws(step)}) > 10
    draws, (_, chosen) = one.draws(5), one.packed(one.draws(5), 5)
    for segment, number in enumerate(chosen, 1):
        example, unscored = draws[number].lesson
        own = batch.scored & (batch.target.segments == segment)
        assert batch.labels[own].tolist() == example.target[unscored:]


def test_the_grid_walk():
    grid = list(grid_walk())
    assert (len(grid), list(grid[49].values())[:6]) == (100, [127, 30, 53, 52, 50, 10])


def test_a_long_kernel_is_edited_through_a_slice(toolchain):
    body = "".join(f"int v{n} = x[{n}]; if (v{n}) {{ y[v{n}] = {n}; }} " for n in range(40))
    text = f"kernel void k(global int* unused, global int* x, global int* y) {{ {body} }}"
    (whole,) = toolchain.run([toolchain.renaming(lex(text))])
    sizes = ArchitectureSettings(None, "causal", 1, 8, 1, 8, sequence_length=128)
    editor = Editor(Synthesizer.new(TOKENIZER.words, sizes, None), HoleSettings(hole_length=0), 126)
    edits = [editor.cut(" ".join(whole.tokens), np.random.RandomState(n)) for n in range(20)]
    assert all(len(edit.row) < 126 and edit.spliced([]) == whole.tokens for edit in edits)
    # The slice calls x `a`, and has no `z`, which the kernel has.
    grown = [edit.spliced(lex("int2 z; z.x = a[0]; a[1] = z.x;")) for edit in edits]
    assert len(set(map(tuple, grown))) > 10
    for report in toolchain.run([toolchain.renaming(tokens) for tokens in grown]):
        assert report.features["grewe"]["mem"] == 82
        assert report.tokens.count("a") == 1


@pytest.mark.parametrize("statements", [2, 60])
def test_an_insertion_begins_a_statement_and_hides_nothing(statements):
    tokens = lex("kernel void A(global int* a) {" + "a[0] = 1; " * statements + "}")
    sizes = ArchitectureSettings(None, "causal", 1, 8, 1, 8, sequence_length=128)
    editor = Editor(Synthesizer.new(TOKENIZER.words, sizes, None), HoleSettings(), 126, 1.0)
    edits = [editor.cut(" ".join(tokens), np.random.RandomState(n)) for n in range(20)]
    begun = [
        e for e in edits if e.row[e.row.index(HOLE) - 1] == TOKENIZER.ids["a"] and not e.hidden
    ]
    assert len(begun) >= 10
    for edit in begun:
        rest, place = lex("[0] = 1;"), edit.row.index(HOLE)
        filled = TOKENIZER.decode([*edit.row[:place], *TOKENIZER.encode(rest), *edit.row[place:]])
        found = edit.spliced(rest) if edit.spliced else lex(filled)
        assert found == [*tokens[:-1], "a", *rest, "}"]
