"""The verbs of `kcode code_search`."""

from kcode.config.command import Verb
from kcode.tasks.code_search import settings
from kcode.tasks.code_search.presets import OLD_FLAGS

VERBS = {
    "train": Verb(
        "Train a model to match descriptions with their functions. This is the default.",
        settings.TrainSettings,
        "kcode.tasks.code_search.recipe:train",
        OLD_FLAGS,
        check="kcode.tasks.code_search.checks:train",
        examples=("--data=path/to/repository",),
    ),
    "index": Verb(
        "Embed the functions in a folder, or those that have changed.",
        settings.IndexSettings,
        "kcode.tasks.code_search.indexing:index",
        check="kcode.tasks.code_search.checks:refuse_untrained",
        examples=("path/to/repository",),
    ),
    "query": Verb(
        "Find functions in an index by what they do.",
        settings.QuerySettings,
        "kcode.tasks.code_search.query:query",
        check="kcode.tasks.code_search.checks:query",
        examples=('"read a file line by line" --language=python',),
    ),
    "evaluate": Verb(
        "Report how well a model ranks functions for their queries, beside BM25.",
        settings.EvaluateSettings,
        "kcode.tasks.code_search.evaluate:evaluate",
        check="kcode.tasks.code_search.checks:evaluate",
        examples=("--model=runs/code_search --pool=100",),
    ),
}
