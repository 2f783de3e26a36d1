import contextlib
import json
import math
import shutil
import signal
import sqlite3
import sys
import time
from pathlib import Path

import pytest

from kcode.execution.opencl.lexer import lex
from kcode.tasks.kernel_synthesis import tuning
from kcode.tasks.kernel_synthesis.corpus import skeleton
from kcode.tasks.kernel_synthesis.presets import PRESETS
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, TrainSettings
from kcode.tasks.kernel_synthesis.trained import using_values
from kcode.training.defaults import Flags
from tests.processes import command
from tests.tasks.kernel_synthesis.conftest import SMALL, STORED

NEAR = "--target=comp=3,rational=0,mem=5,localmem=0,coalesced=5,atomic=0"
EVENTS = []


def notify(event):
    EVENTS.append(event)


def table(path, query):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        return database.execute(query).fetchall()


def test_a_run_learns_and_leaves_its_stores_and_plots(finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    assert results["compile_rate"] >= 0.75
    assert results["validation_loss"] < 0.5
    assert table(finished_run / "samples.sqlite", "SELECT DISTINCT step FROM samples") == [
        (150,),
        (300,),
    ]
    rows = table(finished_run / "samples.sqlite", "SELECT loss, targets FROM validation")
    mean = sum(loss for loss, _ in rows) / sum(len(json.loads(targets)) for _, targets in rows)
    assert mean == pytest.approx(results["validation_loss"])
    names = {path.stem for path in (finished_run / "plots").iterdir()}
    assert names == {"lengths", "features", "map", "training"}


def test_sampling_keeps_the_prompt_and_does_not_depend_on_the_batch(synthesis, run, toolchain):
    prompt = (
        "kernel void A(global float* a, [HOLE]) { int c = get_global_id(0); b[c] = a[c] [HOLE]; }"
    )
    flags = "sample", f"--model={run}", "--count=12", f"--prompt={prompt}", "--temperature=1"
    result, _ = synthesis(*flags, "--output-dir=one", "--clang=none-is-needed")
    synthesis(*flags, "--output-dir=other", "--decode-batch-size=5")
    one, other = (
        table(f"{f}/samples.sqlite", "SELECT text, error FROM samples") for f in ("one", "other")
    )
    assert one == other
    assert all(lex(text)[:9] == lex(prompt)[:9] and "get_global_id" in text for text, _ in one)
    files = [path.read_text() for path in Path("one/samples").glob("*.cl")]
    assert len(files) == result["unique_compiling"] == sum(not error for _, error in one)
    assert not any(report.error for report in toolchain.measure(files))
    assert (result["samples"], result["unique"]) == (12, len(one))


def test_search_reaches_its_target_and_writes_what_it_claims(synthesis, run, toolchain):
    result, _ = synthesis("search", f"--model={run}", NEAR, "--store-candidates")
    (found,) = result["targets"]
    (report,) = toolchain.measure([Path(found["file"]).read_text()])
    assert report.features["grewe"] == found["features"] == found["target"]
    assert (found["distance"], found["proximity"]) == (0, 1)
    assert table(run / "search.sqlite", "SELECT count(*) FROM candidates") == [
        (found["candidates"],)
    ]


def test_each_candidate_comes_from_a_survivor_of_the_generation_before(synthesis, run):
    flags = "--target=test", "--limit=1", "--start=nearest", "--checkpoint-step=150"
    assert synthesis("search", f"--model={run}", *flags)[0]["targets"][0]["corpus_distance"] == 0
    result, _ = synthesis(
        "search", f"--model={run}", "--target=comp=40.5,mem=9", "--store-candidates"
    )
    store, (found,) = run / "search.sqlite", result["targets"]
    feeds = table(
        store, "SELECT feeds FROM generations WHERE search IN (SELECT search FROM candidates)"
    )
    rows = table(store, "SELECT generation, parent, holed, new_ids, distance FROM candidates")
    assert {generation for generation, *_ in rows} == {0, 1, 2, 3}
    known = [[*json.loads(texts), EMPTY_PROMPT] for (texts,) in feeds]
    assert all(parent in known[g - 1] for g, parent, *_ in rows if g)
    assert found["distance"] == min(gap for *_, gap in rows if gap is not None)
    assert found["distance"] == math.dist(
        (40.5, 9), [found["features"][n] for n in ("comp", "mem")]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "--prompt=kernel void A() { }"], "The prompt has no [HOLE]"),
        (["sample", "--prompt=" + "a " * 99 + "[HOLE]"], "this model takes under"),
        (["sample", "--checkpoint-step=7"], "no checkpoint of step 7"),
        (["search"], "Give a --target"),
        (["search", "--target=Add=3"], "not a feature of --space=grewe"),
        (["search", NEAR, "--direct"], "train one with --directed=grewe"),
        (["search", NEAR, "--start=earlier"], "has no kernel to start from"),
        (["search", NEAR, "--header=a.h"], "--header is for"),
        (["search", NEAR, "--hole-deviation=2"], "does nothing without --hole-mean"),
        (["search", "--target=Add=3", "--space=instcount", "--recombinations=0.2"], "add up"),
        (["train", "--rollout-temperature=2"], "does nothing without --rollouts"),
        (["train", "--layers=3"], "--layers is 1 in"),
        (["train", "--notify=absent-program"], "no such program"),
        (["train", "--pretrain-steps=3"], "together"),
        (["train", "--optimizer=muon", "--adam-epsilon=1e-8"], "--adam-epsilon does nothing"),
        (["train", "--preset=tiny", "--adam-epsilon=1e-8"], "or use --optimizer=adamw"),
    ],
)
def test_bad_input(synthesis, run, arguments, message):
    assert message in synthesis(*arguments, f"--model={run}", status=2)[0]


def test_a_corpus_where_nothing_compiles(synthesis, tmp_path):
    (tmp_path / "a.cl").write_text("kernel void A() { x = 1; }")
    said = synthesis("--preset=tiny", "--data=a.cl", status=2)[1]
    assert "No kernel in" in said
    assert "1 use of undeclared identifier" in said


def test_format_1_opens(synthesis, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "stored")
    (asked,) = synthesis("explore", f"--model={run}", "--rounds=1")[0]["targets"]
    assert asked["examples"] > 0
    committees = (table(f / "explore.sqlite", "SELECT * FROM committee") for f in (run, STORED))
    assert next(committees) == next(committees)
    (found,) = synthesis("search", f"--model={run}", "--target=comp=40,mem=9", "--depth=1")[0][
        "targets"
    ]
    assert table(run / "search.sqlite", "SELECT max(id) FROM generations") == [(2,)]
    assert table(STORED / "search.sqlite", "SELECT min(distance) FROM survivors") == [
        (found["distance"],)
    ]
    assert (
        synthesis("sample", f"--model={run}", "--count=4", "--temperature=0")[0]["compile_rate"]
        == 1
    )


@pytest.mark.slow
def test_the_original_method_with_every_option(synthesis, simple_kernels, tmp_path):
    (tmp_path / "a.c").write_text("int f(int x) { return x + 1; }\nint g(int* y) { return *y; }")
    flags = "--preset=original --layers=1 --hidden-size=16 --heads=2 --intermediate-size=16 "
    flags += "--sequence-length=72 --batch-size=4 --max-steps=4 --eval-steps=4 --count=2 "
    flags += "--epoch-samples=2 --max-new-tokens=4 --max-predictions=3 --directed=grewe "
    flags += f"--pretrain-data=a.c --pretrain-steps=2 --notify={__name__}:notify"
    result, _ = synthesis(*flags.split(), f"--data={simple_kernels}")
    assert result["steps"] == 6
    assert [(e["event"], e.get("step")) for e in EVENTS] == [
        ("epoch", 2),
        ("epoch", 6),
        ("end", None),
    ]
    flags = "--direct --workload=2 --beam-width=2 --depth=1 --max-new-tokens=2 --start=corpus"
    assert synthesis("search", NEAR, *flags.split())[0]["targets"][0]["candidates"] >= 4


@pytest.mark.slow
def test_the_compile_reward_drops_the_examples_that_compile(
    synthesis, stored_run, simple_kernels, tmp_path
):
    flags = (
        *SMALL.split(),
        f"--data={simple_kernels}",
        f"--model={stored_run}",
        "--max-steps=3",
        "--count=1",
    )
    hook = f"--notify={sys.executable} -c \"import sys; open('told', 'a').write(sys.stdin.read())\""
    synthesis(*flags, "--output-dir=new", "--compile-reward-from=1", "--learning-rate=1e-9", hook)
    first, *later = map(json.loads, Path("new/metrics.jsonl").read_text().splitlines())
    assert "compiled" not in first
    assert all(row["compiled"] > 4 and row["tokens"] < first["tokens"] / 2 for row in later)
    assert table("new/samples.sqlite", "SELECT DISTINCT error FROM rewarded") == [("",)]
    assert '"event": "end"' in (tmp_path / "told").read_text()


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_rows(synthesis, stored_run):
    flags = [
        f"--model={stored_run}",
        "--target=comp=40.5,mem=9",
        "--depth=12",
        "--store-candidates",
    ]
    for reached in 2, 6:
        with command("kernel_synthesis", "search", *flags, "--output-dir=cut") as process:
            done = 0
            while done < reached and process.poll() is None:
                time.sleep(0.02)
                with contextlib.suppress(sqlite3.OperationalError):
                    ((done,),) = table("cut/search.sqlite", "SELECT count(*) FROM generations")
        assert process.returncode == -signal.SIGKILL
    cut, whole = (
        synthesis("search", *flags, f"--output-dir={name}")[0] for name in ("cut", "whole")
    )
    assert cut["targets"][0] | {"file": ""} == whole["targets"][0] | {"file": ""}
    for name in "searches", "generations", "survivors", "candidates", "donors":
        one, other = (
            table(f"{f}/search.sqlite", f"SELECT * FROM {name}") for f in ("cut", "whole")
        )
        assert [(row[0], *row[2:]) for row in one] == [(row[0], *row[2:]) for row in other] != []


@pytest.mark.parametrize(("given", "guard"), [({}, False), ({"guard": True}, True)])
def test_a_run_that_records_no_guard_resumes_without_one(stored_run, given, guard):
    flags = Flags(
        "kernel_synthesis", TrainSettings, PRESETS, given | {"output_dir": str(stored_run)}
    )
    assert TrainSettings.from_flat(tuning.resolve(flags).values).filling.guard is guard


def test_the_originals_samples_are_not_guarded(stored_run):
    config = json.loads((stored_run / "config.json").read_text())
    config["settings"]["preset"] = "original"
    (stored_run / "config.json").write_text(json.dumps(config))
    assert using_values({"model": str(stored_run)}, searches=False)["guard"] is False


def test_a_long_feed_has_fewer_candidates(synthesis, stored_run, monkeypatch):
    monkeypatch.setattr("kcode.tasks.kernel_synthesis.beam._FULL_TOKENS", 20)
    synthesis("search", f"--model={stored_run}", "--target=comp=99", "--depth=0")
    ((start,),) = table(stored_run / "search.sqlite", "SELECT start FROM searches")
    ((count,),) = table(stored_run / "search.sqlite", "SELECT candidates FROM generations")
    assert 4 <= count <= 32 * 20 / min(len(lex(text)) for text in json.loads(start)) < 32


def test_the_guard_keeps_hot_samples_compiling(synthesis, stored_run):
    flags = "sample", f"--model={stored_run}", "--count=32", "--temperature=2.5"
    guarded, plain = (synthesis(*flags, *more)[0] for more in ([], ["--no-guard"]))
    assert guarded["compile_rate"] >= 0.75 > 2 * plain["compile_rate"]


def test_a_search_recombines_its_way_to_a_kernel_longer_than_a_row(
    synthesis, stored_run, toolchain
):
    flags = "--target=comp=40,mem=60", "--start=prompt", "--store-candidates"
    (found,) = synthesis("search", f"--model={stored_run}", *flags)[0]["targets"]
    (report,) = toolchain.run([toolchain.renaming(lex(Path(found["file"]).read_text()))])
    assert (report.writes, report.warning) == (True, "")
    assert report.features["grewe"] == found["features"]
    assert found["proximity"] > 0.95
    store = stored_run / "search.sqlite"
    assert table(store, "SELECT count(*) FROM candidates") == [(found["candidates"],)]
    assert not table(store, "SELECT text FROM donors EXCEPT SELECT text FROM candidates")


@pytest.mark.slow
def test_rounds_learn_new_fills_with_their_own_features_and_resume(
    synthesis, stored_run, simple_kernels, toolchain
):
    flags = f"{SMALL} --max-steps=6 --eval-steps=2 --rollouts=48 --rollout-temperature=1.5 "
    flags += (
        "--epoch-samples=0 --count=32 --temperature=1.5 --test-fraction=0.1 --keep-checkpoints=3"
    )
    flags = *flags.split(), f"--data={simple_kernels}", f"--model={stored_run}"
    whole, _ = synthesis(*flags, "--output-dir=whole")
    learned = table("whole/samples.sqlite", "SELECT step, text, features FROM learned")
    assert {step for step, *_ in learned} == {2, 4}
    reports = toolchain.run([toolchain.renaming(lex(text)) for _, text, _ in learned])
    assert [(r.writes, r.features) for r in reports] == [(True, json.loads(f)) for *_, f in learned]
    corpus = {
        skeleton(text) for (text,) in table("whole/corpus.sqlite", "SELECT text FROM members")
    }
    assert len({skeleton(text) for _, text, _ in learned} - corpus) == len(learned)

    shutil.copytree("whole", "cut")  # As if it had been killed while sampling its second round.
    for name in "checkpoints/6", "model":
        shutil.rmtree(f"cut/{name}")
    for name in "results.json", "attempts/1.json", "samples.sqlite":
        Path("cut", name).unlink()
    cut, _ = synthesis(*flags, "--output-dir=cut")
    assert (cut["resumed_from_step"], cut["novel"]) == (4, whole["novel"])
    for name in "model/model.safetensors", "model/synthesis.json", "attempts/1.json":
        assert Path("cut", name).read_bytes() == Path("whole", name).read_bytes()

    prompt = min((text for _, text, _ in learned), key=len).removesuffix("}") + "[HOLE] }"
    flags = "--count=1", "--temperature=0", "--max-new-tokens=1", f"--prompt={prompt}"
    again, _ = synthesis("sample", "--model=whole", *flags)
    assert (again["novel"], again["novel_to_corpus"]) == (0, 1)
