"""The verbs of `kcode causal_lm`."""

import functools

from kcode.config.command import Verb
from kcode.environments.programs.humaneval_protocols import PROTOCOLS
from kcode.judging.protocols import with_protocol
from kcode.tasks.causal_lm import settings
from kcode.tasks.causal_lm.presets import OLD_FLAGS

VERBS = {
    "train": Verb(
        "Tune a model on a corpus, and score it before and after. This is the default.",
        settings.TrainSettings,
        "kcode.tasks.causal_lm.recipe:train",
        OLD_FLAGS,
        check="kcode.tasks.causal_lm.checks:train",
        examples=("--data=path/to/repository", "--data=corpus.jsonl --lora-rank=0 --dry-run"),
    ),
    "generate": Verb(
        "Complete a prompt, a file or standard input, or fill in the middle before a suffix.",
        settings.GenerateSettings,
        "kcode.tasks.causal_lm.generate:generate",
        check="kcode.tasks.causal_lm.checks:generate",
        examples=('"def mean(numbers):"',),
    ),
    "evaluate": Verb(
        "Report pass@k on HumanEval, or perplexity and the lines that it fills in on a corpus.",
        settings.EvaluateSettings,
        "kcode.tasks.causal_lm.evaluate:evaluate",
        implied=functools.partial(with_protocol, PROTOCOLS, "humaneval"),
        check="kcode.tasks.causal_lm.checks:evaluate",
        examples=("--data=humaneval --protocol=evalplus",),
    ),
    "score": Verb(
        "Run HumanEval samples that were written elsewhere, and report pass@k.",
        settings.ScoreSettings,
        "kcode.tasks.causal_lm.score:score",
        check="kcode.training.checks:check_flags",
        examples=("--data=humaneval --samples=samples.jsonl",),
    ),
}
