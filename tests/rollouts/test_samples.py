"""`score` on raw replies, on bigcode-evaluation-harness's lists, and a batch at a time."""

import json
import pickle
import weakref

import pytest

import kcode
from kcode.config.command import Call
from kcode.environments.programs import vetting
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import CaseResult, Outcome, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.rollouts import scoring
from kcode.rollouts.samples import read_samples
from tests.tasks.mbpp.task_files import read_lines, row, write

CODE = "def f():\n    return 1\n"
REPLY = f"Here:\n```python\n{CODE}```"
CHAT = [{"role": "user", "content": "```\nf = 0\n```"}, {"role": "assistant", "content": REPLY}]
TASKS = {key: ProgramTask(key, f"Task {key}.", tests=("assert f()",)) for key in "abc"}


def read(path, content, **more):
    path.write_text(json.dumps(content))
    samples = read_samples(Call(), str(path), Functions(None), TASKS, "the data", **more)
    return [(one.task.id, one.code) for one in samples]


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"completion": REPLY, "solution": "the reference"}, [CODE]),
        ({"completion": CHAT}, [CODE]),
        ({"Messages": json.dumps(CHAT)}, [CODE]),
        ({"conversations": [{"from": "gpt", "value": REPLY}]}, [CODE]),
        ({"response": {"role": "assistant", "content": [{"type": "text", "text": REPLY}]}}, [CODE]),
        ({"responses": [REPLY, "x"], "source_codes": ["y"], "is_solved": True}, [CODE, "x"]),
        ({"completion": REPLY, "ended_by": "length"}, [REPLY]),
    ],
)
def test_where_a_record_has_its_replies(fields, codes, tmp_path):
    assert read(tmp_path / "s.jsonl", {"task_id": "a", **fields}) == [("a", c) for c in codes]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"id": "a", "messages": CHAT[:1]}, "whose `role` is assistant"),
        ({"id": "a", "responses": []}, "a list of one sample or more"),
        ({"id": "a", "source_codes": [CODE]}, "no field `completion`"),
        ([["x"], [None], ["x"]], r"record 2: the list is \[None\]"),
        ([["x"], ["y"]], "2 lists of samples, without ids, for 3 tasks .* --limit=2"),
        ([["Task a."], ["Task c."]], "2 lists"),
        ([["x"]] * 4, "4 lists"),
    ],
)
def test_samples_that_cannot_be_placed_are_refused(content, message, tmp_path):
    with pytest.raises(kcode.InputError, match=message):
        read(tmp_path / "s.json", content)


def test_lists_without_ids_follow_the_order_that_their_number_or_their_prompts_show(tmp_path):
    def ids(lists, **more):
        found = read(tmp_path / "generations.json", lists, orders=["bc", "abc"], **more)
        assert [code for _, code in found] == [code for codes in lists for code in codes]
        return "".join(key for key, _ in found)

    assert ids([["w", "x"], ["y"], ["z"]]) == "aabc"
    assert ids([["x"], ["y"]]) == "bc"
    assert ids([["x"]], limit=1) == "b"
    assert ids([['"""\nTask a.\n"""'], ['"""\nTask b.\n"""']]) == "ab"


@pytest.mark.parametrize(
    ("recipe", "name", "least"), [("causal_lm", "Analogical", 102), ("causal_lm", "CoT", 111)]
)
def test_published_replies_score_as_well_as_their_authors_found(
    recipe, name, least, real_data, tmp_path
):
    replies = real_data / f"replies/ChatGPT-{name}-HumanEval.jsonl"
    data = real_data / "humaneval/HumanEval.jsonl.gz"
    results = kcode.score(recipe, replies, data=data, output_dir=tmp_path, timeout=1, workers=1)
    assert results["outcomes"]["passed"] >= least


@pytest.fixture
def score(tmp_path, monkeypatch):
    """Scores in batches of two, with a sandbox that passes `CODE` alone and notes its batches."""

    def run(self, programs, on_result=None):
        score.batches.append(len(programs))
        if any(program.code == "stop" for program in programs):
            raise KeyboardInterrupt
        verdicts = [Verdict.PASSED if one.code == CODE else Verdict.ERROR for one in programs]
        return [Outcome(verdict, tests=(CaseResult(verdict),)) for verdict in verdicts]

    def score(rows, **flags):
        samples = write(tmp_path / "s.jsonl", [{"id": k, "completion": code} for k, code in rows])
        return kcode.score("mbpp", samples, data=data, output_dir=tmp_path / "out", **flags)

    data, score.batches = write(tmp_path / "t.jsonl", [row(n, code=...) for n in (1, 2)]), []
    monkeypatch.setattr(scoring, "BATCH_SAMPLES", 2)
    monkeypatch.setattr(Sandbox, "__enter__", lambda self: self)
    monkeypatch.setattr(Sandbox, "run", run)
    monkeypatch.setattr(vetting, "examine", lambda tasks, *_: list(map(vetting.Finding, tasks)))
    return score


def test_batches_give_the_scores_and_rows_of_all_and_are_let_go(score, tmp_path, monkeypatch):
    judged, most, real = [], [], ProgramEnvironment.row

    def noted(self, episode):
        judged.append(weakref.ref(episode))
        most.append(sum(one() is not None for one in judged))
        return real(self, episode)

    monkeypatch.setattr(ProgramEnvironment, "row", noted)
    results = score([(1, REPLY), (2, ""), (1, "a"), (2, "b"), (1, CODE), (1, "c"), (2, "d")], k=2)
    assert (results["pass@1"], results["pass@2"]) == pytest.approx((1 / 4, 5 / 12))
    assert (results["outcomes"]["error"], results["parse_rate"]) == (5, 6 / 7)
    assert max(most) == 2
    assert [one["completion"] for one in results.rows] == [CODE, "", "a", "b", CODE, "c", "d"]
    assert results.rows == read_lines(tmp_path / "out/evaluations/1/samples.jsonl")
    assert pickle.loads(pickle.dumps(results)).rows == results.rows


def test_a_late_bad_record_or_too_large_a_k_is_refused_before_anything_runs(score):
    with pytest.raises(kcode.InputError, match="line 6: the task id 3"):
        score([(1, CODE)] * 5 + [(3, CODE)])
    with pytest.raises(kcode.InputError, match="pass@2 needs 2 samples"):
        score([(1, CODE)] * 5 + [(2, CODE)], k=2)
    assert not score.batches


def test_an_interruption_leaves_the_folder_as_it_was(score, tmp_path):
    def content():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.glob("out/**/*")}

    score([(1, CODE)])
    before = content()
    with pytest.raises(KeyboardInterrupt):
        score([(1, "a"), (1, "b"), (1, "stop")])
    assert content() == before
