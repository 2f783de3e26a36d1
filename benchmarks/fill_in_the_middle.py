"""Whether tuning on one library raises the exact match of lines from its held-out files.

    python benchmarks/fill_in_the_middle.py project/library --tasks tasks.jsonl

The files are dealt into training, validation and test by a hash of their paths. Each model gets
the layout and length of prompt that are best on validation lines. The untuned one is scored twice:
from the hole's own file, and with retrieval of similar training files, which a user could do
instead of tuning. All fill in the same test lines, which no training file holds in any spacing.
Of the tasks, those are scored that are in held-out files and have no copy in a training file.

Choose settings with `--split validation`, which scores no test line and no task. Other flags go to
`kcode causal_lm`. Each stage is kept in `--output-dir` with its time, so the same command goes on:
use a new one once kcode has changed.
"""

import argparse
import dataclasses
import functools
import hashlib
import itertools
import json
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kcode.cli import main as kcode_main
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.source_folders import Skipped
from kcode.decoding.holes import Asked, at_its_best
from kcode.environments.repository.copies import functions_in, shape_of
from kcode.environments.repository.task_file import read_task_file, row_of
from kcode.judging.comparison import measured
from kcode.judging.summary import table
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.runs.corpora import corpora_of
from kcode.runs.reports.pairing import comparisons
from kcode.tasks.causal_lm.filling import answered, request_of
from kcode.tasks.causal_lm.holes import LABELS, File, Hole, held_out_holes, scores_of

# Short blocks have many holes for their cost. Long ones then teach the model to use a long prompt.
SHORT = "--block-size=128", "--batch-size=8"
LONG = "--seed=1", "--learning-rate=5e-4", "--block-size=1024", "--batch-size=1"
ROOMS = 448, 896, 1792  # Tokens in a prompt. The layout is chosen at the first.
TUNED_ROOMS = ROOMS[:2]  # Those that fit its blocks.
HELD_OUT = {"test": (0.15, 400_000), "validation": (0.06, 80_000)}  # A share, and most characters.
FEWEST_FILES = 4  # In each of those, so that no one file decides the score.
WORD = re.compile(r"\w+")

# What the untuned model reads before the prefix. `END` is its end-of-text id.
PROMPTS = {
    "prefix": (),
    "path, prefix": ("# {path}\n",),
    "suffix, prefix": ("{suffix}", "\n\n"),
    "suffix, end of text, path, prefix": ("{suffix}", "END", "# {path}\n"),
}
RETRIEVAL_PROMPTS = {
    "similar files, path, prefix": ("SIMILAR", "# {path}\n"),
    "suffix, end of text, similar files, path, prefix": (
        *("{suffix}", "END"),
        *("SIMILAR", "# {path}\n"),
    ),
}
TUNED_PROMPTS = {"FIM": (), "a similar file, FIM": ("SIMILAR",)}


def dealt(library: str) -> dict[str, list[File]]:
    corpus, _ = corpora_of(CorpusSettings(data=library, notebooks=False))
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


def held_out_tasks(
    tasks: Path, library: Path, files: dict[str, list[File]]
) -> list[dict[str, Any]]:
    """The rows of a task file whose functions no training file holds, all as test tasks."""
    paths = {library.resolve() / file.path for name in HELD_OUT for file in files[name]}
    seen = {copy.shape for file in files["train"] for copy in functions_in(file.text)}
    found = read_task_file(tasks).tasks.values()
    return [
        row_of(task, "test", library)
        for task in found
        if Path(task.repository.root, task.path) in paths and shape_of(task.code) not in seen
    ]


def similar_files(holes: Sequence[Hole], files: Sequence[File]) -> list[list[File]]:
    """For each hole, `files` by the Jaccard index of their words and those around it.

    That is RepoCoder's retriever (Zhang et al., EMNLP 2023). BM25 would favour long files.
    """
    words = {file: set(WORD.findall(f"{file.path}\n{file.text}")) for file in files}

    def ranked(hole: Hole) -> list[File]:
        own = set(WORD.findall(f"{hole.file.path}\n{hole.prefix}{hole.suffix}"))
        return sorted(files, key=lambda file: -len(own & words[file]) / len(own | words[file]))

    return [ranked(hole) for hole in holes]


def asked(
    model: LanguageModel, hole: Hole, room: int, parts: Sequence[str], similar: Sequence[File]
) -> Asked:
    """The suffix may have a quarter of the room, and similar files half, or in FIM a quarter."""
    encode, head = model.tokenizer.encode, []
    if model.sentinels and "SIMILAR" in parts:
        space, related = model.infill_overlap(hole.prefix), [(similar[0].path, similar[0].text)]
        texts = hole.prefix.removesuffix(space), hole.suffix
        ids = model.encode_infill(*texts, room, hole.file.path, related)
        return Asked(dataclasses.replace(request_of(hole), prompt=ids, continues=True), space)
    for part in parts:
        if part == "SIMILAR":
            head += examples(encode, similar, room // 2)
        elif part == "END":
            head += model.stop_ids[:1]
        else:
            text = part.format(path=hole.file.path, suffix=hole.suffix[: 4 * room])
            head += encode(text)[: room // 4]
    rest = hole.prefix, hole.suffix, room - len(head), hole.file.path, request_of(hole)
    request, overlap = at_its_best(model, *rest)
    return Asked(dataclasses.replace(request, prompt=[*head, *request.prompt]), overlap)


def examples(encode: Callable[[str], list[int]], files: Sequence[File], room: int) -> list[int]:
    """As many of `files` as fit, under their paths, with the first of them last."""
    ids, gap = list[int](), encode("\n\n")
    for file in files:
        if (left := room - len(ids) - len(gap)) <= 0:
            break
        ids = [*encode(f"# {file.path}\n{file.text.rstrip()}")[:left], *gap, *ids]
    return ids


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
    parser.add_argument("--steps", type=int, default=520)
    parser.add_argument("--long-steps", type=int, default=140)
    parser.add_argument("--lines", type=int, default=500)
    parser.add_argument("--validation-lines", type=int, default=100)
    return parser.parse_known_args()


def main() -> None:
    flags, others = read_flags()
    files = dealt(flags.library)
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
            pairs = zip(holes[split], similar_files(holes[split], files["train"]), strict=True)
            prompts = [asked(loaded(name), hole, room, parts, similar) for hole, similar in pairs]
            return answered(loaded(name), holes[split], prompts)

        key = name, parts, room, len(holes[split])
        return stages.kept(stages.place(f"{split}-lines", *key), fill)

    def at_best(
        name: str, prompts: dict[str, Sequence[str]], rooms: Sequence[int]
    ) -> list[dict[str, Any]]:
        @functools.cache
        def merit(prompt: str, room: int) -> tuple[float, float]:
            scores = scores_of(filled(name, "validation", prompts[prompt], room))
            print(f"{name}, validation, {room} tokens of {prompt}: {scores['exact_match']:.3f}")
            return scores["exact_match"], scores["edit_similarity"]

        # Similar files need room to show, so the best layout with them gets every length too.
        kinds = itertools.groupby(prompts, lambda prompt: "SIMILAR" in prompts[prompt])
        best = [max(kind, key=lambda prompt: merit(prompt, rooms[0])) for _, kind in kinds]
        prompt, room = max(itertools.product(best, rooms), key=lambda pair: merit(*pair))
        print(f"{name} gets {room} tokens of {prompt}.", flush=True)
        return filled(name, flags.split, prompts[prompt], room)

    def command(name: str, *words: str) -> Path:
        def run() -> None:
            loaded.cache_clear()
            if status := kcode_main(["causal_lm", *words, f"--output-dir={folder}"]):
                raise SystemExit(status)

        stages.kept(folder := stages.place(name, words), run)
        return folder

    def tuned(start: object, blocks: Sequence[str], steps: int) -> Path:
        words = ["--preset=quick", f"--model={start}", f"--data={stages.place('train')}"]
        words += ["--validation-fraction=0", "--lines=0", "--fim-rate=0.9"]
        return command("run", *words, *blocks, f"--max-steps={steps}", *others)

    first = tuned(flags.model, SHORT, flags.steps)
    run = tuned(first, LONG, flags.long_steps)
    models = {"untuned": flags.model, "tuned": str(run)}
    rows = {"untuned": at_best(flags.model, PROMPTS, ROOMS)}
    rows["with retrieval"] = at_best(flags.model, RETRIEVAL_PROMPTS, ROOMS)
    rows["tuned"] = at_best(str(run), TUNED_PROMPTS, TUNED_ROOMS)
    columns = {title: scores_of(own) for title, own in rows.items()}
    if flags.tasks and flags.split == "test":
        kept = held_out_tasks(Path(flags.tasks), Path(flags.library), files)
        tasks = stages.place("held-out", kept).with_suffix(".jsonl")
        tasks.write_text("".join(json.dumps(row) + "\n" for row in kept))
        words = [f"--data={stages.place('validation')}", f"--tasks={tasks}", "--lines=0"]
        for title, name in models.items():
            folder = command("tasks", "evaluate", f"--model={name}", "--block-size=256", *words)
            file = max(folder.rglob("results.json"))
            scores, samples = json.loads(file.read_text()), file.with_name("samples.jsonl")
            columns[title] |= {k: v for k, v in scores.items() if k.startswith("pass@1")}
            rows[title] += map(json.loads, samples.read_text().splitlines())

    sources = len({hole.file.path for hole in holes[flags.split]})
    heading = f"{flags.library}: {len(holes[flags.split])} {flags.split} lines of {sources} files"
    labels = LABELS | {"pass@1": "tasks: pass@1"}
    print(table([heading], columns, labels))
    for title in "untuned", "with retrieval":
        for comparison in comparisons(rows[title], rows["tuned"]).values():
            print(f"Tuned less {title}, {comparison['metric']}: {measured(comparison)}.")
    tuning = (stages.seconds.pop(first) + stages.seconds.pop(run)) / 60
    print(f"Tuning took {tuning:.1f} minutes, and scoring {sum(stages.seconds.values()) / 60:.1f}.")


if __name__ == "__main__":
    main()
