"""Runs the commands and Python examples of the README and the manual, in a reader's order."""

import dataclasses
import gzip
import json
import re
import shlex
import shutil
import string
import tarfile
import tomllib
from pathlib import Path
from unittest import mock

import optax
import pytest
from markdown_it import MarkdownIt

from kcode.cli import main
from kcode.config.command import Verb
from kcode.data.tally import tally_records
from kcode.models.language_model import load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import SCRATCH, locate
from kcode.tasks.mbpp import sources
from tests import embedders
from tests.rollouts.endpoint.stand_in import StandIn
from tests.stored.test_formats import STORED

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
README = ROOT / "README.md"
PAGES = [
    README,
    *dict.fromkeys(
        ROOT / p for p, _ in LINK.findall(README.read_text()) if re.match(r"docs/.*md", p)
    ),
]

# The values that cut a command down, for those that have the flag.
SMALL = {"max_steps": 2, "limit": 2, "validation_limit": 2, "count": 2, "max_new_tokens": 8}
SMALL |= {"depth": 1, "workload": 2, "beam_width": 2, "epoch_samples": 0, "layers": 1}
SMALL_SCRATCH = {
    "scratch-t5": {"num_layers": 1, "d_model": 32, "d_ff": 48, "d_kv": 8},
    "scratch-llama": {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 48},
}
JAVA = "public class Main { public static void main(String[] a) { System.out.println(%d); } }"


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [
        (t.info if t.type == "fence" else "sh", t.content)
        for t in tokens
        if t.type in ("fence", "code_block")
    ]


def test_the_readme_leads_to_every_page_and_every_link_leads_somewhere():
    assert set(PAGES[1:]) == set(ROOT.glob("docs/*.md"))
    for page in PAGES:
        for path, anchor in LINK.findall(page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page.name, path, anchor)


def copy_samples(real_data):
    """Some of each split of MBPP and of AVATAR-TC, the outputs for those, and of the plus sets."""
    tasks = (real_data / "mbpp/mbpp.jsonl").read_bytes().splitlines(keepends=True)
    Path("mbpp.jsonl").write_bytes(b"".join(tasks[:20] + tasks[20::20]))
    for name in "MbppPlus", "HumanEvalPlus":
        with gzip.open(real_data / f"evalplus/{name}.jsonl.gz") as file:
            line = file.readline()
        Path(f"{name}.jsonl.gz").write_bytes(gzip.compress(line))
        sample = {"task_id": json.loads(line)["task_id"], "solution": "pass"}
        Path(f"{name}-samples.jsonl").write_text(json.dumps(sample))
    Path("avatar-tc").mkdir()
    for path in real_data.glob("avatar-tc/**/*.*"):
        lines = path.read_bytes().splitlines(keepends=True)
        folder = Path("avatar-tc" if path.parent.name == "avatar-tc" else ".")
        (folder / path.name).write_bytes(b"".join(lines if path.suffix == ".json" else lines[:60]))


@pytest.fixture
def workspace(tmp_path, monkeypatch, real_data, transformers, torch):
    """Holds what the examples name. A folder comes before the hub's model of that name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "SmolLM2-135M", "SmolLM2-360M-Instruct":
        shutil.copytree(STORED / "base", f"HuggingFaceTB/{name}")
    for name, sizes in SMALL_SCRATCH.items():
        monkeypatch.setitem(SCRATCH, name, SCRATCH[name] | sizes)
    copy_samples(real_data)
    monkeypatch.setitem(sources._BUNDLED, "tally", lambda: tally_records()[::20])
    texts = Path("avatar-tc/valid.java-python.java").read_text().splitlines()
    load_model(locate("scratch-t5"), ModelSettings(), texts).save(Path("google-t5/t5-small"))
    for name, kind in ("all-MiniLM-L6-v2", "bert"), ("all-mpnet-base-v2", "mpnet"):
        embedders.save_encoder(transformers, torch, Path("sentence-transformers", name), kind)
    shutil.copytree(ROOT / "kcode/data", "path/to/repository/src")
    shutil.copytree(Path(optax.__file__).with_name("losses"), "site-packages/optax")

    kernel = "kernel void k(global int* a) { a[get_global_id(0)] += 1; }"
    pairs = [
        json.dumps({"java": JAVA % n, "python": f"print({n})", "tests": [["", str(n)]], "split": s})
        for n, s in enumerate(["train"] * 8 + ["validation", "test"])
    ]
    files = dict.fromkeys(
        ["kernel.cl", "path/to/kernels/a.cl", "path/to/suite/a.cl", "CLGEN/a.cl"], kernel
    )
    files |= dict.fromkeys(["pairs.jsonl", "pairs/pairs.jsonl"], "\n".join(pairs))
    files |= {"types.h": "typedef int count;", "sum.py": "print(1 + 2)", "out.txt": JAVA % 9}
    files["Sum.java"] = JAVA % 3
    files |= {"samples.jsonl": '{"task_id": 11, "completion": "pass"}'}
    for number, sign in enumerate(["+", "-", "*", "//", "%", "**", "<<", "|", "&", "^"]):
        body = f"def f{number}(a):\n    return a {sign} 3\n"
        test = f"def test():\n    assert f{number}(7) == 7 {sign} 3\n"
        files[f"path/to/project/m{number}.py"] = body
        files[f"path/to/project/test_{number}.py"] = f"from m{number} import *\n\n{test}"
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    with tarfile.open("more.tar.gz", "w:gz") as archive:
        archive.add("kernel.cl")

    whole = {"mbpp": "mbpp/mbpp.jsonl", "humaneval": "humaneval/HumanEval.jsonl.gz"}
    run, server = Verb.run, StandIn()
    server.answer = f"```java\n{JAVA % 3}\n```"

    def cut_down(verb, call):
        given, flags = dict(verb.implied(call.given)), {f.name for _, f in verb.settings.leaves()}
        small = SMALL | {"labeller": "cost-model"} | ({"rounds": 1} if "labeller" in flags else {})
        if verb.function.endswith(":tasks"):
            del small["limit"]
        if given.get("protocol"):
            del small["max_new_tokens"]
        if "base_url" in given:
            given["base_url"] = server.url
        if given.get("rl"):
            small |= {"rollout_tokens": 8, "rollouts": 8}
        if "max_steps" in flags and "data" not in given:
            small["starter_pairs"] = 40
        if given.get("data") == "mbpp" and not given.get("protocol"):
            given["data"] = "mbpp.jsonl"
        elif str(given.get("data")) in whole:
            given["data"] = str(real_data / whole[given["data"]])
        if "max_steps" in flags and "output_dir" not in given:  # Pages share the default folders.
            shutil.rmtree(Path("runs", verb.function.split(".")[2]), ignore_errors=True)
        given |= {name: value for name, value in small.items() if name in flags}
        return run(verb, dataclasses.replace(call, given=given))

    monkeypatch.setattr(Verb, "run", cut_down)
    with server:
        yield


def run_line(line, variables):
    if re.match(r"gcloud |(KCODE_TEST_DATA=\w+ )?pytest ", line):
        return
    for command in string.Template(line).safe_substitute(variables).split(" && "):
        match shlex.split(command, comments=True):
            case ["kcode", "serve", *words]:
                with mock.patch("kcode.serving.service.Service.run", side_effect=KeyboardInterrupt):
                    assert main(["serve", *words, "--port=0", "--context=128"]) == 130, command
            case ["kcode", *words]:
                assert main(words) == 0, command
            case ["python", script, *words] if script.startswith("recipes/"):
                assert (ROOT / script).exists()
                assert main([Path(script).stem, *words]) == 0, command
            case ["python", script, *_] | ["taskset", "-c", _, "python", script, *_]:
                assert (ROOT / script).parent.samefile(ROOT / "benchmarks")
                assert (ROOT / script).exists()
            case ["pip", "install", "-e", wanted]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert set(re.findall(r"\w+", wanted)) <= project["optional-dependencies"].keys()
            case [assignment] if "=" in assignment:
                variables.update([assignment.split("=", 1)])
            case words:
                assert words[0] == "pytest", command


@pytest.mark.slow
def test_every_example_runs(workspace, subtests):
    if not shutil.which("javac"):
        pytest.skip("needs a JDK")
    for page in PAGES:
        variables = {}
        for kind, text in blocks(page):
            if kind == "toml" or text.startswith("# mine.py"):
                Path("tuning.toml" if kind == "toml" else "mine.py").write_text(text)
            elif kind == "python":
                with subtests.test(page.name, example=text[-80:]):
                    exec(text, {"__name__": "__main__"})
            elif kind == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    with subtests.test(page.name, example=line):
                        run_line(line, variables)
    (logged,) = Path().glob("wandb/offline-run-*/*.wandb")
    assert b"batch/loss" in logged.read_bytes()
    assert b"epoch/val_loss" in logged.read_bytes()
