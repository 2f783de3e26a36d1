"""Whether tuning on one library raises the exact match of lines from its held-out files.

    python benchmarks/fill_in_the_middle.py project/library --tasks tasks.jsonl

The files are dealt into training, validation and test by a hash of their paths. The untuned model
gets whichever of several prompts is best on validation lines. Both models then fill in the same
test lines, from as many tokens. No training file holds any of these lines, in any spacing.

Choose settings with `--split validation`, which scores no test line and no task. Other flags go to
`kcode causal_lm`. Each stage is kept in `--output-dir` with its time, so the same command goes on.
"""

import argparse
import dataclasses
import functools
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kcode.cli import main as kcode_main
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.source_folders import Skipped
from kcode.decoding.holes import Asked, at_its_best
from kcode.judging.comparison import measured
from kcode.judging.summary import table
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.runs.corpora import corpora_of
from kcode.runs.reports.pairing import comparisons
from kcode.tasks.causal_lm.filling import answered, request_of
from kcode.tasks.causal_lm.holes import LABELS, File, Hole, held_out_holes, scores_of

BLOCK, BATCH = 256, 4
HELD_OUT = {"test": (0.15, 400_000), "validation": (0.06, 80_000)}  # A share, and most characters.
FEWEST_FILES = 4  # In each of those, so that no one file decides the score.

# What the untuned model reads before the prefix. `END` is its end-of-text id.
PROMPTS = {
    "prefix": (),
    "path, prefix": ("# {path}\n",),
    "suffix, prefix": ("{suffix}", "\n\n"),
    "suffix, end of text, path, prefix": ("{suffix}", "END", "# {path}\n"),
}


def dealt(library: str, tasks: str | None) -> dict[str, list[File]]:
    corpus, _ = corpora_of(CorpusSettings(data=library, tasks=tasks, notebooks=False))
    paths = {text: corpus.path_of(where) for text, where in corpus.documents(Skipped())}
    files = [File(path, path, text) for text, path in paths.items()]
    files.sort(key=lambda file: hashlib.sha256(file.path.encode()).digest())
    splits, total = {"train": files}, sum(map(len, paths))
    for name, (share, most) in HELD_OUT.items():
        room = wanted = min(share * total, most)
        for file in list(files):
            if len(file.text) <= min(room, wanted / FEWEST_FILES):
                splits.setdefault(name, []).append(file)
                files.remove(file)
                room -= len(file.text)
    return splits


def asked(model: LanguageModel, hole: Hole, room: int, parts: Sequence[str]) -> Asked:
    """The suffix may have a quarter of the room, as for the tuned model."""
    encode, head = model.tokenizer.encode, []
    for part in parts:
        text = part.format(path=hole.file.path, suffix=hole.suffix[: 4 * room])
        head += model.stop_ids[:1] if part == "END" else encode(text)[: room // 4]
    rest = hole.prefix, hole.suffix, room - len(head), hole.file.path, request_of(hole)
    request, overlap = at_its_best(model, *rest)
    return Asked(dataclasses.replace(request, prompt=[*head, *request.prompt]), overlap)


class Stages:
    """Results by what they depend on, and the seconds that those in use took."""

    def __init__(self, folder: Path, common: Any) -> None:
        self.folder, self.common, self.seconds = folder, common, dict[Path, float]()

    def place(self, name: str, *key: Any) -> Path:
        digest = hashlib.sha256(json.dumps([self.common, key]).encode()).hexdigest()[:8]
        return self.folder / f"{name}-{digest}"

    def kept(self, place: Path, make: Callable[[], Any]) -> Any:
        file, clock = place.with_suffix(".json"), place.with_suffix(".seconds")
        spent = float(clock.read_text()) if clock.exists() else 0.0
        if not file.exists():
            began = time.monotonic()
            try:
                place.with_suffix(".partial").write_text(json.dumps(make()))
            finally:  # A start that is interrupted counts too.
                clock.write_text(str(spent := spent + time.monotonic() - began))
            place.with_suffix(".partial").replace(file)
        self.seconds[place] = spent
        return json.loads(file.read_text())


def read_flags() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("library", help="A folder of source code.")
    parser.add_argument("--tasks", help="A file from `kcode tasks`, for the pass rate.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--output-dir", type=Path, default=Path("runs/fill_in_the_middle"))
    parser.add_argument("--split", choices=list(HELD_OUT), default="test")
    parser.add_argument("--minutes", type=float, default=32, help="Of training steps.")
    parser.add_argument("--tokens-per-second", type=float, default=250, help="In training.")
    parser.add_argument("--lines", type=int, default=500)
    parser.add_argument("--validation-lines", type=int, default=100)
    parser.add_argument("--room", type=int, default=448, help="Tokens in a prompt.")
    return parser.parse_known_args()


def main() -> None:
    flags, others = read_flags()
    files = dealt(flags.library, flags.tasks)
    stages = Stages(flags.output_dir, [flags.model, files])
    for name in "train", "validation":
        for file in files.get(name, ()):
            if not (path := stages.place(name) / file.path).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(file.text, "utf-8")
    holes = {}
    for name, count in ("validation", flags.validation_lines), ("test", flags.lines):
        found = held_out_holes(files.get(name, ()), (one.text for one in files["train"]), count)
        holes[name] = [hole for hole in found if hole.kind == "line"]
        if len(holes[name]) < count:
            raise SystemExit(f"The {name} files have {len(holes[name])} new lines, not {count}.")

    @functools.lru_cache(1)
    def loaded(name: str) -> LanguageModel:
        return load_model(locate(name), ModelSettings())

    def filled(name: str, split: str, parts: Sequence[str]) -> list[dict[str, Any]]:
        def fill() -> list[dict[str, Any]]:
            prompts = [asked(loaded(name), hole, flags.room, parts) for hole in holes[split]]
            return answered(loaded(name), holes[split], prompts)

        key = name, parts, flags.room, len(holes[split])
        return stages.kept(stages.place(f"{split}-lines", *key), fill)

    tried = {k: scores_of(filled(flags.model, "validation", v)) for k, v in PROMPTS.items()}
    best = max(tried, key=lambda k: (tried[k]["exact_match"], tried[k]["edit_similarity"]))
    for name, scores in tried.items():
        print(
            f"Untuned, on validation lines, after {name}: {scores['exact_match']:.3f}", flush=True
        )
    before = filled(flags.model, flags.split, PROMPTS[best])
    loaded.cache_clear()

    steps = max(1, round(60 * flags.minutes * flags.tokens_per_second / (BLOCK * BATCH)))
    words = ["--preset=quick", f"--model={flags.model}", f"--data={stages.place('train')}"]
    words += [f"--validation-file={stages.place('validation')}", "--lines=0", "--fim-rate=0.9"]
    words += [f"--block-size={BLOCK}", f"--batch-size={BATCH}"]
    words += [f"--max-steps={steps}", f"--eval-steps={steps}"]
    scores_tasks = bool(flags.tasks) and flags.split == "test"
    words += [f"--tasks={flags.tasks}"] * scores_tasks + others
    run = stages.place("run", words)

    def train() -> Any:
        if status := kcode_main(["causal_lm", *words, f"--output-dir={run}"]):
            raise SystemExit(status)
        return json.loads((run / "results.json").read_text())

    trained = stages.kept(run, train)
    after = filled(str(run), flags.split, ())

    comparison = comparisons(before, after)["comparison"]
    columns = {"untuned": scores_of(before), "tuned": scores_of(after)}
    for title, scores in ("untuned", trained["before"]), ("tuned", trained):
        columns[title] |= {
            k: v for k, v in scores.items() if k.startswith(("pass@1", "perplexity"))
        }
    sources = len({hole.file.path for hole in holes[flags.split]})
    heading = f"{flags.library}: {len(after)} {flags.split} lines of {sources} files"
    labels = LABELS | {"perplexity": "validation perplexity", "pass@1": "tasks: pass@1"}
    print(table([heading, f"The untuned model's prompt: {best}"], columns, labels))
    print(f"Difference in exact match: {measured(comparison)}.")
    if scores_tasks:
        print(f"In pass@1, on {trained['tasks']} tasks: {measured(trained['task_comparison'])}.")
    minutes = stages.seconds[run] / 60, sum(stages.seconds.values()) / 60
    print("The run of {} steps took {:.1f} minutes, and all {:.1f}.".format(steps, *minutes))


if __name__ == "__main__":
    main()
