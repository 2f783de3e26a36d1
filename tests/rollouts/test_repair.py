"""Further turns see a failing visible test, never a hidden one, and stand beside plain samples."""

import json

import pytest

from kcode.cli import main
from kcode.environments.episode import Episode, Failure
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.prompts import NAMED
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import Case
from kcode.judging.extraction import Completion
from tests.rollouts.endpoint.stand_in import StandIn
from tests.rollouts.test_selection import (
    BROKEN,
    CRASH,
    DOUBLE,
    RIGHT,
    SQUARE,
    TESTS,
    WRONG,
    sandbox,  # noqa: F401  (a fixture)
)


@pytest.fixture
def functions(sandbox):  # noqa: F811
    return Functions(sandbox, form=NAMED["docstring"])


def test_what_a_turn_is_shown(functions):
    episodes = [Episode(DOUBLE, Completion(code)) for code in (WRONG, CRASH, BROKEN, SQUARE)]
    wrong, crash, broken, hidden = functions.failures(episodes)
    assert wrong.code == "def f(x):\n    return 0\n"
    assert "f(2) == 4" in wrong.error
    assert "0" in wrong.error
    assert "f(2) == 4" in crash.error
    assert "NameError" in crash.error
    assert "never closed" in broken.error
    assert hidden is None
    assert "f(5)" in functions.failures(episodes[3:], sees_all=True)[0].error


def test_a_script_is_shown_its_input(functions):
    task = ProgramTask("sum", "Add.", cases=(Case("21 3\n", "24"), Case("1 5\n", "6")))
    (failure,) = functions.failures([Episode(task, Completion("print(7)"))])
    assert failure.error.startswith("Input:\n21 3\nOutput:\n24\n")
    assert "7" in failure.error


def test_a_base_model_reads_it_as_a_comment_unless_that_is_too_long(functions):
    plain = functions.prompt(DOUBLE)
    revised = functions.revised(DOUBLE, plain, Failure('"""\n\nx', "It broke."))
    comment = (
        '# This attempt:\n# """\n# \n# x\n# fails with:\n# It broke.\n# The corrected program:\n'
    )
    assert (revised.text, revised.stops) == (comment + plain.text, plain.stops)
    assert revised.shorten(lambda text: len(text) <= len(plain.text)) == plain.text


def reply(request):
    """`easy` is mended when first told, `hard` when told again, and `sly` passes what it sees."""
    name, is_told = request.text.split()[0], "fails with" in request.text
    if name == "hard" and is_told and "return y" not in request.text:
        return f"```\n{CRASH}\n```"
    return f"```\n{SQUARE if name == 'sly' else RIGHT[0] if is_told else WRONG}\n```"


@pytest.mark.parametrize(("turns", "rate"), [(1, 1 / 3), (2, 2 / 3)])
def test_evaluate_gives_repair_beside_sampling_again(turns, rate, tmp_path, capsys):
    rows = [{"id": name, "text": name, "tests": TESTS} for name in ("easy", "hard", "sly")]
    rows.append({"id": "open", "text": "open", "tests": TESTS[:1]})
    (data := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with StandIn() as server:
        server.answer = reply
        flags = [f"--data={data}", "--split=all", f"--base-url={server.url}", "--json"]
        flags += [f"--repair-turns={turns}", f"--output-dir={tmp_path / 'out'}"]
        assert main(["mbpp", "evaluate", *flags]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["pass@1"], scores["resampled_pass_rate"]) == (0, 0)
    assert scores["repaired_pass_rate"] == scores["repair"]["difference"] == pytest.approx(rate)
    assert scores["repair"]["tasks"] == 3
    assert not any("f(5)" in request.text for request in server.requests)
    lines = (tmp_path / "out/evaluations/1/samples.jsonl").read_text().splitlines()
    repairs = [json.loads(line).get("repair", {}).get("verdict") for line in lines]
    assert repairs == ["passed", ["error", "passed"][turns - 1], None, None]


def test_generate_repairs_where_sampling_found_nothing(tmp_path, capsys):
    with StandIn() as server:
        server.answer = reply
        flags = [f"--base-url={server.url}", f"--output-dir={tmp_path}", "--repair-turns=3"]
        assert main(["mbpp", "generate", "hard", f"--test={TESTS[0]}", *flags]) == 0
    out, err = capsys.readouterr()
    assert (out.strip(), len(server.requests)) == (RIGHT[0], 16 + 2)
    assert "after 2 turns of repair" in err
