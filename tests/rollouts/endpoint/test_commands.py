"""`--base-url` in each recipe, from the command line."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from kcode.cli import main
from kcode.runs.folder import RunFolder

KEY = "sk-Zq81xWv7LmPd02TtYyUu55"
DOUBLE = "def double(x):\n    return 2 * x\n"
JAVA = """public class Main {
    public static void main(String[] a) { System.out.println("a b" + %d); } // Prints.
}"""


def lines(path, *records):
    Path(path).write_text("".join(f"{json.dumps(record)}\n" for record in records))


@pytest.fixture
def kcode(server, capfd):
    """The result of a command that succeeds, and otherwise its messages."""

    def kcode(command, *flags, status=0):
        words = [*command.split(), f"--base-url={server.url}", "--json", *flags]
        words += ["--workers=1", "--timeout=60"] * (command != "causal_lm generate")
        ended, (result, messages) = main(words), capfd.readouterr()
        assert (ended, KEY in result + messages) == (status, False), messages
        return messages if status else json.loads(result)

    return kcode


def test_mbpp_is_scored_once_every_reply_has_come(server, kcode, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    tests = ["assert double(1) == 2", "assert double(4) == 8"]
    tasks = [{"task_id": n, "text": f"Double {n}.", "test_list": tests} for n in range(3)]
    lines("tasks.jsonl", *tasks)
    curious = "import os\ndef double(x):\n    raise ValueError(os.environ.get('OPENAI_API_KEY'))"
    server.script = [f"Here:\n```python\n{DOUBLE}```\nDone.", curious, (401, f"Not {KEY}")]
    command = "mbpp evaluate --data=tasks.jsonl --split=all --concurrency=1"
    assert "2 of 3 replies are kept" in kcode(command, status=2)
    assert not Path("runs/mbpp/evaluations").exists()

    server.answer = DOUBLE
    results = kcode(command)
    assert (results["pass@1"], len(server.requests)) == (pytest.approx(2 / 3), 4)
    assert server.requests[0].body["max_tokens"] == 2048
    assert "assert double(4)" not in server.requests[0].text
    saved = json.loads(Path("runs/mbpp/evaluations/1/results.json").read_text())["settings"]
    assert (results["model"], results["endpoint"]) == ("coder", server.url)
    assert (saved["model"], saved["base_url"]) == ("coder", server.url)
    assert not any(KEY in path.read_text() for path in Path("runs").rglob("*.*"))
    with RunFolder("runs/mbpp"):  # A run may still begin there.
        pass


def test_mbpp_generate_continues_a_plain_prompt(server, kcode):
    server.answer = "\n    return 2 * x\n\ndef more("
    flags = "Double.", "--test=assert double(2) == 4", "--signature=double(x)"
    results = kcode("mbpp generate --prompt=signature", *flags)
    assert (results["code"], results["verdict"], results["model"]) == (DOUBLE, "passed", "coder")
    assert server.requests[0].body["prompt"].endswith('"""\ndef double(x):')


@pytest.mark.parametrize(
    ("flag", "answer", "ending"),
    [
        ("--chat", f"```python\n{DOUBLE}```", "```"),
        ("--protocol=evalplus", f"Below:\n```python\n{DOUBLE}```\nThat is all.", "```"),
        ("--no-chat", "\n    return 2 * x\nprint(", '"""'),
    ],
)
def test_humaneval(server, kcode, flag, answer, ending):
    task = {"task_id": "HumanEval/0", "prompt": 'def double(x):\n    """Twice x."""\n'}
    test = "def check(candidate):\n    assert candidate(2) == 4"
    lines("tasks.jsonl", task | {"entry_point": "double", "test": test})
    server.answer = answer
    results = kcode("causal_lm evaluate --data=tasks.jsonl", flag)
    assert (results["pass@1"], results["endpoint"]) == (1, server.url)
    assert server.requests[0].text.endswith(ending)


def test_translate_evaluate_asks_in_ordinary_source(server, kcode):
    pairs = [{"java": JAVA % n, "python": f"print('a b{n}')"} for n in range(3)]
    lines(
        "pairs.jsonl",
        *(p | {"tests": [["", f"a b{n}"]], "split": "test"} for n, p in enumerate(pairs)),
    )
    server.script = ["So:\n```python\nprint('a b0')  # Prints.\n```", "Sorry", "```\nprint('a\n```"]
    results = kcode("translate evaluate --data=pairs.jsonl --src-lang=java --concurrency=1")
    assert 'System.out.println("a b" + 0);\n' in server.requests[0].text
    rates = [results[name] for name in ("pass_rate", "compile_rate", "exact_match")]
    assert (rates, results["endpoint"]) == (pytest.approx([1 / 3] * 3), server.url)


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_translate_run_prints_the_candidate_that_agrees_as_it_was_written(server, kcode):
    Path("a.py").write_text(source := "print('a b1')  # Mine.\n")
    server.script = ["I cannot.", f"```python\n{source}```\nbecomes\n```java\n{JAVA % 1}\n```"]
    results = kcode("translate run a.py --samples=2")
    assert (results["code"].strip(), results["equivalent"]) == (JAVA % 1, True)
    assert source in server.requests[0].text
    assert [one.body["temperature"] for one in server.requests] == [0, 0.8]


@pytest.mark.parametrize(
    "answer", ["", "I am sorry, but I can't.", "```python\n```", "<think>f(x)"]
)
def test_no_translation_is_a_failure(server, kcode, answer):
    Path("A.java").write_text(JAVA % 1)
    server.answer = answer
    assert "wrote no translation of A.java" in kcode("translate run A.java", status=1)


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("mbpp evaluate", "--num-beams=2"),
        ("mbpp evaluate --temperature=1", "--top-k=5"),
        ("mbpp evaluate", "--max-prompt-tokens=99"),
        ("mbpp evaluate", "--protocol=bigcode"),
        ("mbpp generate Add.", "--precision=bfloat16"),
        ("causal_lm evaluate", "--device=cpu"),
        ("translate run a.py", "--max-source-tokens=99"),
    ],
)
def test_a_flag_that_means_nothing_there_is_refused_by_name(server, kcode, command, flag):
    message = kcode(command, flag, status=2)
    assert flag.partition("=")[0] in message
    assert "--base-url" in message
    assert (server.requests, server.listings) == ([], 0)


def test_perplexity_needs_weights_and_concurrency_an_endpoint(kcode, capfd):
    assert "--base-url does nothing on a corpus" in kcode("causal_lm evaluate --data=.", status=2)
    assert main(["mbpp", "evaluate", "--concurrency=2"]) == 2
    assert "without --base-url" in capfd.readouterr().err


def test_ctrl_c_does_not_wait_for_the_server_and_loses_nothing_and_jax_is_not_needed(server, kcode):
    waiting = threading.Event()
    server.script = ["x = 1", lambda request: waiting.set() or server.hang(request)]
    script = """if True:
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.modules["jax"] = None
        import kcode.cli, kcode.tasks.causal_lm.evaluate, kcode.tasks.mbpp.inference
        import kcode.tasks.translate.evaluate, kcode.tasks.translate.run
        sys.exit(kcode.cli.main())"""
    flags = ["Write.", "--num-samples=2", "--temperature=1", "--concurrency=1"]
    words = ["causal_lm", "generate", f"--base-url={server.url}", *flags]
    with subprocess.Popen([sys.executable, "-c", script, *words]) as process:
        assert waiting.wait(50)
        process.send_signal(signal.SIGINT)
        assert process.wait(50) == 130
    server.answer = "x = 2"
    samples = kcode("causal_lm generate", *flags)["samples"]
    assert ([one["code"] for one in samples], len(server.requests)) == (["x = 1", "x = 2"], 3)
