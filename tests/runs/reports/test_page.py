"""The page as an HTML parser reads it."""

import base64
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from kcode.cli import main
from kcode.runs.reports.curves import points
from kcode.runs.reports.page import MOST_EXAMPLES, page
from kcode.runs.reports.run import Run

STORED = Path(__file__).parents[2] / "stored/format-1"
HOSTILE = '</pre></style><script>alert("$x$")</script><img src=//a onerror=b>{{ 7*7 }}\x1b[2J[red]'
SPELLED = HOSTILE.replace("\x1b", r"\x1b")


class Parsed(HTMLParser):
    """Each element's tag, attributes and text, and each table row's cells."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.rows, self._open = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append(element := {"tag": tag, "text": "", **dict(attributes)})
        self._open += [element] * (tag not in ("meta", "img", "input", "br"))
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def handle_endtag(self, tag):
        element = self._open.pop()
        assert element["tag"] == tag
        if tag in ("td", "th"):
            self.rows[-1].append(element["text"].strip())

    def all(self, tag):
        return [element for element in self.elements if element["tag"] == tag]

    def texts(self, tag):
        return [element["text"] for element in self.all(tag)]


def run_of(name="a", results=(), metrics=(), samples=(), **settings):
    return Run(name, {"recipe": "toy", "settings": settings}, dict(results), metrics, samples)


def test_scores_stand_beside_their_baseline():
    before = {
        "pass@1": 0.1,
        "pass@1_interval": [0.02, 0.4],
        "outcomes": {"passed": 1, "timeout": 0},
    }
    after = {"pass@1": 0.5, "validation_loss": 1.23456, "outcomes": {"passed": 5, "timeout": 0}}
    rows = Parsed(page([run_of(results=after | {"before": before, "tasks": 10})])).rows
    assert rows == [
        ["", "before", "after"],
        ["pass@1", "0.100 (0.020 to 0.400)", "0.500"],
        ["validation loss", "", "1.235"],
        ["Verdicts"],
        ["passed", "1", "5"],
    ]


def test_search_is_set_beside_bm25_and_kernels_are_counted():
    ranks = [{"query": "q", "rank": rank, "bm25_rank": 2} for rank in (1, 10, 11, 12)]
    results = {"mrr": 0.3, "bm25_mrr": 0.5, "bm25_weight": 0.0}
    assert Parsed(page([run_of(results=results, samples=ranks)])).rows[:2] == [
        ["", "BM25", "after"],
        ["mrr", "0.500", "0.300"],
    ]
    assert run_of(samples=ranks).examples()[2].verdict == "ranked lower"
    kernels = [{"text": "k", "error": error} for error in (None, "", "no type")]
    rows = Parsed(page([run_of(results={"compile_rate": 2 / 3}, samples=kernels)])).rows
    assert rows[-2:] == [["compiles", "2"], ["does not compile", "1"]]


def test_whatever_a_model_or_a_user_wrote_stays_text():
    sample = dict.fromkeys(["task_id", "completion", "verdict", "detail"], HOSTILE)
    results = {"data": HOSTILE, f"validation_{HOSTILE}": 1.0}
    metrics = [{"step": 1, "loss": 1.0, f"validation_{HOSTILE}": 1.0}]
    hostile = run_of(HOSTILE, results, metrics, [sample], prompt=HOSTILE)
    html = page([hostile, run_of()])
    parsed = Parsed(html)
    assert parsed.texts("pre") == [SPELLED, SPELLED]
    assert ["--prompt", SPELLED, ""] in parsed.rows
    assert "\x1b" not in html
    assert not parsed.all("script")
    (address,) = [v for e in parsed.elements for k, v in e.items() if k in ("src", "href")]
    kind, _, content = address.partition(",")
    assert kind == "data:image/svg+xml;base64"
    assert f"validation {SPELLED}" in ElementTree.fromstring(base64.b64decode(content)).itertext()


def test_a_rare_verdict_is_shown_among_many_and_has_its_own_filter():
    samples = [{"completion": "x", "verdict": "wrong_answer"}] * 500
    samples.append({"completion": "y", "verdict": "timeout", "detail": "5 s"})
    parsed = Parsed(page([run_of(samples=samples)]))
    assert parsed.texts("label") == ["all 501", "wrong answer 500", "timeout 1"]
    assert [e["class"] for e in parsed.all("article")] == ["verdict0"] * MOST_EXAMPLES + [
        "verdict1"
    ]
    assert parsed.all("input")[2]["class"] == "only1"
    assert ".only1:checked ~ article:not(.verdict1)" in parsed.texts("style")[0]
    assert parsed.texts("pre")[-2:] == ["y", "5 s"]


def test_curves_start_before_training_break_between_phases_and_average_many_steps():
    metrics = [{"step": n, "phase": "ab"[n > 800], "loss": n} for n in range(1, 803)]
    metrics[799]["validation_loss"], metrics[801]["validation_loss"] = 2, 1
    run = run_of(results={"before": {"validation_loss": 3}}, metrics=metrics)
    first, second = points(run, "loss")
    np.testing.assert_equal(first, [np.arange(1.5, 800, 2)] * 2)
    assert second.tolist() == [[801, 802]] * 2
    assert [line.tolist() for line in points(run, "validation_loss")] == [
        [[0, 800, 802], [3, 2, 1]]
    ]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [shutil.copytree(STORED / "mbpp", tmp_path / name) for name in "ab"]


def change(file, edit):
    file.write_text(json.dumps(edit(json.loads(file.read_text()))))


def test_a_comparison_shows_what_differs(runs, capfd):
    change(runs[1] / "config.json", lambda c: c | {"settings": c["settings"] | {"seed": 9}})
    assert main(["report", "a", "b"]) == 0
    same = Path("report.html").read_text()
    assert [row for row in Parsed(same).rows if row[0][:2] == "--"] == [["--seed", "0", "9"]]
    assert "not measured on the same data" not in same
    change(runs[1] / "results.json", lambda results: results | {"tasks": 99})
    assert main(["report", "--json", "a", "b"]) == 0
    assert "not measured on the same data" in Path("report.html").read_text()
    assert capfd.readouterr().out.splitlines()[-1].startswith('{"report": "report.html", ')


def test_a_folder_of_scores_alone_shows_its_last(runs, capfd):
    for number in 9, 10:
        ignore = shutil.ignore_patterns("config.json", "model", "checkpoints")
        shutil.copytree(runs[0], f"scores/evaluations/{number}", ignore=ignore)
    Path("scores/evaluations/11").mkdir()
    assert main(["report", "a", "scores"]) == 0
    assert "From a to scores/evaluations/10:" in capfd.readouterr().out


def test_a_run_that_is_going_on_has_its_curves(runs):
    (runs[0] / "results.json").unlink()
    with (runs[0] / "metrics.jsonl").open("a") as log:
        log.write('{"step": 9, "lo')
    assert main(["report", "a", "--output=pages/a.html"]) == 0
    parsed = Parsed(Path("pages/a.html").read_text())
    assert "It has no results yet." in parsed.texts("p")[0]
    assert len(parsed.all("img")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give 1 to 10 run folders"),
        ("a missing", "missing holds no run"),
        ("a/model", "a/model holds no run"),
        ("a/config.json", "holds no run"),
        ("b", "b/samples.jsonl is damaged"),
        ("a --output=a/config.json", "is no report of kcode's"),
        ("a --output=b", "is no report of kcode's"),
    ],
)
def test_a_refusal_writes_nothing(runs, arguments, message, capfd):
    (runs[1] / "samples.jsonl").write_text("[1]\n")
    assert main(["report", *arguments.split()]) == 2
    assert message in capfd.readouterr().err
    assert not Path("report.html").exists()
    assert (runs[0] / "config.json").read_bytes() == (STORED / "mbpp/config.json").read_bytes()
