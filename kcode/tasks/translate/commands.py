"""The verbs of `kcode translate`."""

from kcode.config.command import Verb
from kcode.tasks.translate import settings
from kcode.tasks.translate.presets import OLD_FLAGS
from kcode.tasks.translate.score_settings import ScoreSettings

VERBS = {
    "train": Verb(
        "Train a baseline, improve it in rounds of RL, and score both. This is the default.",
        settings.TrainSettings,
        "kcode.tasks.translate.recipe:train",
        OLD_FLAGS,
        check="kcode.tasks.translate.checks:train",
        examples=(
            "--preset=tiny --output-dir=runs/tiny",
            "--data=pairs/ --src-lang=java --reward=compiler,tests=2",
        ),
    ),
    "run": Verb(
        "Translate one source file.",
        settings.RunSettings,
        "kcode.tasks.translate.run:run",
        check="kcode.tasks.translate.checks:run",
        examples=("sum.py --samples=8",),
    ),
    "evaluate": Verb(
        "Translate a split, compile and run the results, and score them.",
        settings.EvaluateSettings,
        "kcode.tasks.translate.evaluate:evaluate",
        check="kcode.tasks.translate.checks:evaluate",
        examples=("--model=runs/translate --limit=100",),
    ),
    "score": Verb(
        "Score translations that were written elsewhere.",
        ScoreSettings,
        "kcode.tasks.translate.score:score",
        check="kcode.training.checks:check_flags",
        examples=("--data=pairs.jsonl --dest-lang=java --predictions=out.txt",),
    ),
}
