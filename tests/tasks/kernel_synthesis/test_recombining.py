import numpy as np
import pytest

from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.splitting import definitions
from kcode.metrics.features import GREWE_COUNTS, distance
from kcode.tasks.kernel_synthesis.donors import Donor
from kcode.tasks.kernel_synthesis.recombining import Recombiner
from kcode.tasks.kernel_synthesis.sources import STARTER
from tests.execution.opencl.test_toolchain import WORKED


def located(toolchain, kernels):
    return toolchain.run([toolchain.renaming(tokens, locate=True) for tokens in kernels])


@pytest.fixture(scope="module")
def starter(toolchain):
    texts = (path.read_text() for path in sorted(STARTER.glob("*.cl")))
    return located(toolchain, [one.tokens for text in texts for one in definitions(text)][::6])


@pytest.mark.parametrize(
    ("body", "is_warned"),
    [
        ("int c; c = b; a[c] = 1;", False),
        ("int c; a[c] = 1;", True),
        ("a; a[b] = 1;", True),
        ("if (b >= b) return; a[b] = 1;", True),
        ("a[b / 0] = 1;", True),
    ],
)
def test_undefined_and_idle_code_compiles_with_a_warning(toolchain, body, is_warned):
    (report,) = located(toolchain, [lex(f"kernel void A(global int* a, int b) {{ {body} }}")])
    assert (report.error, bool(report.warning)) == ("", is_warned)


def test_a_stores_slice_has_what_it_reads_and_no_more(toolchain):
    (report,) = located(toolchain, [lex(WORKED)])
    donor = Donor(report.tokens, report.counted)
    atomic, store, both = (donor.counts[sorted(one)].sum(axis=0) for one in donor.pieces())
    assert atomic.tolist() == [0, 0, 1, 0, 1, 1]
    assert store.tolist() == [20, 2, 6, 2, 3, 0]
    assert both.tolist() == [report.features["grewe"][name] for name in GREWE_COUNTS]


@pytest.mark.parametrize(
    "target",
    [
        dict(zip(GREWE_COUNTS, [75, 9, 24, 5, 12, 1], strict=True)),
        {"comp": 0, "mem": 1},
        {"comp": 400},
        {"mem": 10, "F4": 3.5},
    ],
)
def test_recombined_kernels_compile_write_and_meet_the_target(toolchain, starter, target):
    recombiner, random = Recombiner(target), np.random.RandomState(0)
    for report in starter:
        recombiner.add(formatted(report.tokens), report.counted)
    hosts = [text for one in starter if recombiner.can_change(text := formatted(one.tokens))][:12]
    reports = located(toolchain, [recombiner.changed(text, random) for text in hosts])
    assert [(report.error, report.writes) for report in reports] == [("", True)] * 12
    assert min(distance(report.features["grewe"], target) for report in reports) < 2
