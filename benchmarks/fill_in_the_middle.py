"""Whether tuning on one library raises the exact match of lines from its held-out files.

    python benchmarks/fill_in_the_middle.py project/library --tasks tasks.jsonl

The files are dealt into training, validation and test by a hash of their paths. Each model gets
the length of prompt that is best on validation lines, and the untuned one the best of several
layouts too. Both then fill in the same test lines, which no training file holds in any spacing.

Choose settings with `--split validation`, which scores no test line and no task, and with the same
`--tasks`, on which the deal depends. Other flags go to `kcode causal_lm`. Each stage is kept in
`--output-dir` with its time, so the same command goes on: use a new one once kcode has changed.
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

BLOCK, BATCH = 128, 8
ROOMS = 448, 896, 224, 128  # Tokens in a prompt. The layout is chosen at the first.
HELD_OUT = {"test": (0.15, 400_000), "validation": (0.06, 80_000)}  # A share, and most characters.
FEWEST_FILES = 4  # In each of those, so that no one file decides the score.
OTHER_SCORES = "pass@1", "perplexity"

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
    parser.add_argument("--steps", type=int, default=380)
    parser.add_argument("--lines", type=int, default=500)
    parser.add_argument("--validation-lines", type=int, default=100)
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

    def filled(name: str, split: str, parts: Sequence[str], room: int) -> list[dict[str, Any]]:
        def fill() -> list[dict[str, Any]]:
            prompts = [asked(loaded(name), hole, room, parts) for hole in holes[split]]
            return answered(loaded(name), holes[split], prompts)

        key = name, parts, room, len(holes[split])
        return stages.kept(stages.place(f"{split}-lines", *key), fill)

    def at_best(name: str, prompts: dict[str, Sequence[str]]) -> list[dict[str, Any]]:
        @functools.cache
        def merit(prompt: str, room: int) -> tuple[float, float]:
            scores = scores_of(filled(name, "validation", prompts[prompt], room))
            print(f"{name}, validation, {room} tokens of {prompt}: {scores['exact_match']:.3f}")
            return scores["exact_match"], scores["edit_similarity"]

        prompt = max(prompts, key=lambda prompt: merit(prompt, ROOMS[0]))
        room = max(ROOMS, key=lambda room: merit(prompt, room))
        print(f"{name} gets {room} tokens of {prompt}.", flush=True)
        return filled(name, flags.split, prompts[prompt], room)

    def command(name: str, *words: str) -> Path:
        def run() -> None:
            loaded.cache_clear()
            if status := kcode_main(["causal_lm", *words, f"--output-dir={folder}"]):
                raise SystemExit(status)

        stages.kept(folder := stages.place(name, words), run)
        return folder

    words = ["--preset=quick", f"--model={flags.model}", f"--data={stages.place('train')}"]
    words += ["--validation-fraction=0", "--lines=0", "--fim-rate=0.9"]
    words += [f"--block-size={BLOCK}", f"--batch-size={BATCH}", f"--max-steps={flags.steps}"]
    run = command("run", *words, *others)
    models = {"untuned": flags.model, "tuned": str(run)}
    rows = {"untuned": at_best(flags.model, PROMPTS), "tuned": at_best(str(run), {"FIM": ()})}
    columns = {title: scores_of(own) for title, own in rows.items()}
    if flags.tasks and flags.split == "test":
        words = [f"--data={stages.place('validation')}", f"--tasks={flags.tasks}", "--lines=0"]
        for title, name in models.items():
            folder = command("tasks", "evaluate", f"--model={name}", "--block-size=256", *words)
            file = max(folder.rglob("results.json"))
            scores, samples = json.loads(file.read_text()), file.with_name("samples.jsonl")
            columns[title] |= {k: v for k, v in scores.items() if k.startswith(OTHER_SCORES)}
            rows[title] += map(json.loads, samples.read_text().splitlines())

    sources = len({hole.file.path for hole in holes[flags.split]})
    heading = f"{flags.library}: {len(holes[flags.split])} {flags.split} lines of {sources} files"
    labels = LABELS | {"perplexity": "validation perplexity", "pass@1": "tasks: pass@1"}
    print(table([heading], columns, labels))
    for comparison in comparisons(rows["untuned"], rows["tuned"]).values():
        print(f"Difference in {comparison['metric']}: {measured(comparison)}.")
    tuning = stages.seconds.pop(run) / 60
    print(f"Tuning took {tuning:.1f} minutes, and scoring {sum(stages.seconds.values()) / 60:.1f}.")


if __name__ == "__main__":
    main()
