import numpy as np
import pytest

from kcode.execution.opencl.lexer import lex
from kcode.tasks.kernel_synthesis.guard.guard import Guard
from kcode.tasks.kernel_synthesis.guard.reader import Words
from kcode.tasks.kernel_synthesis.tokenizer import END_HOLE, HOLE, KernelTokenizer

TOKENIZER = KernelTokenizer.learned([])
WORDS = Words(TOKENIZER)
HEAD = "kernel void A(global float* a, const global int4* b, local uint* c, int d, float4 e) {"


def allows(prompt, fill, limit=999):
    row, ids = TOKENIZER.encode_prompt(prompt), [*TOKENIZER.encode(lex(fill)), END_HOLE]
    guard = Guard(WORDS, row, limit, TOKENIZER.vocab_size)
    return all(guard(ids[:n])[one] for n, one in enumerate(ids))


@pytest.mark.parametrize(
    ("around", "good", "bad"),
    [
        ("[HOLE]", "a[d] = 1;", "a[f] = 1;"),
        ("[HOLE]", "a[d] = (d + 1);", "a[d] = (d + 1;"),
        ("[HOLE]", "if (d) { a[0] = 1; } else a[1] = 2;", "if (d) { a[0] = 1;"),
        ("[HOLE]", "int f = d;", "int d = 1;"),
        ("[HOLE]", "for (int f = 0; f < d; f++) a[f] = 0;", "for (int f = 0; f < d; f++) { } f++;"),
        ("[HOLE]", "while (d) { if (d) break; }", "if (d) break;"),
        ("[HOLE]", "d = b[0].x % 2;", "d = a[0] % 2;"),
        ("[HOLE]", "a[b[d].w] = e.x;", "a[e.x] = 1;"),
        ("[HOLE]", "d = c[0];", "d = d[0];"),
        ("[HOLE]", "c[0] = 1;", "b[0] = 1;"),
        ("[HOLE]", "e = e * 2.0f;", "a[0] = e * 2.0f;"),
        ("[HOLE]", "a[0] = sqrt((float)d);", "a[0] = sqrt(d);"),
        ("[HOLE]", "a[0] = pow(a[1], 2.5f);", "a[0] = pow(a[1]);"),
        ("[HOLE]", "d = max(d, 1);", "d = max(d, c[0]);"),
        ("[HOLE]", "atomic_add(&c[d], 1);", "atomic_add(e, 1);"),
        ("[HOLE]", "e = (float4)(1, 2, 3, 4);", "e = (float4)(1, 2, 3);"),
        ("[HOLE]", "a[0] = 1e-3f + 0x1f;", "a[0] = 2f;"),
        ("[HOLE]", "local int f[8];", "if (d) { local int f[8]; }"),
        ("[HOLE] a[f] = 0;", "int f = 1;", "int g = 1;"),
        ("[HOLE] int f = 0, g;", "int h;", "int g;"),
        ("a[[HOLE]] = 0;", "d + 1", "d +"),
        ("[HOLE] a[0] = 1; }", "if (d) {", "d++;"),
    ],
)
def test_it_agrees_with_the_compiler(toolchain, around, good, bad):
    prompt = f"{HEAD} {around} }}"
    reports = toolchain.measure([prompt.replace("[HOLE]", fill) for fill in (good, bad)])
    assert [not report.error for report in reports] == [True, False]
    assert [allows(prompt, fill) for fill in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("prompt", "fill"),
    [
        (f"{HEAD} int f = [HOLE]; a[f] = 0; }}", "d + 1"),
        (f"{HEAD} [HOLE] prefetch(a, 4); }}", "d++;"),
        (f'{HEAD} [HOLE] printf("%d", d); }}', "d++;"),
        (f"{HEAD} [HOLE] write_mem_fence(1); }}", "d++;"),
        (f"{HEAD} [HOLE] constant int f = 1; }}", "d++;"),
        (f"{HEAD} [HOLE] goto end; end: d++; }}", "d++;"),
        (f"{HEAD} [HOLE] ptrdiff_t f = 1; a[f] = 0; }}", "d++;"),
        (f"{HEAD} d = [HOLE] select(d, 1, d); }}", "2 *"),
        (f"{HEAD} d = [HOLE] ~d; }}", "2 *"),
        (f"[HOLE] {HEAD} }}", "typedef int z;"),
        (f"{HEAD} }} [HOLE]", "typedef int z;"),
    ],
)
def test_a_hole_closes_before_what_it_would_not_have_offered(toolchain, prompt, fill):
    assert not toolchain.measure([prompt.replace("[HOLE]", fill)])[0].error
    assert allows(prompt, fill)


def test_a_fill_may_nest_deeper_than_python_does():
    row = TOKENIZER.encode_prompt(f"{HEAD} d = [HOLE]; }}")
    assert Guard(WORDS, row, 9999, TOKENIZER.vocab_size)([TOKENIZER.ids["("]] * 700).any()


def test_a_prompt_that_it_cannot_parse_is_not_guarded():
    assert allows(f"{HEAD} switch (d) {{ [HOLE] }} }}", "case 1: break;")


def test_fills_drawn_at_random_that_come_to_an_end_compile(toolchain):
    row, random, texts = TOKENIZER.encode_prompt(f"{HEAD} [HOLE] }}"), np.random.RandomState(0), []
    weights = np.array([20 if p in ";)],=d" else 1 if len(p) < 3 else 0.2 for p in WORDS.pieces])
    for _ in range(60):
        guard, fill, place = Guard(WORDS, row, 60, TOKENIZER.vocab_size), [], row.index(HOLE)
        while len(fill) < 60 and END_HOLE not in fill:
            chances = guard(fill) * weights
            fill.append(random.choice(len(chances), p=chances / chances.sum()))
        texts += [TOKENIZER.decode([*row[:place], *fill, *row[place:]])] * (END_HOLE in fill)
    assert len(set(texts)) > 25
    assert sum(not report.error for report in toolchain.measure(texts)) >= 0.9 * len(texts)
