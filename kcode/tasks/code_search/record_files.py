"""Pairs in record files, such as CodeSearchNet's, and CoSQA's code base and queries."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from kcode.data.functions import extractor
from kcode.data.functions.function import Function
from kcode.data.functions.languages import language_named
from kcode.data.functions.words import first_sentence
from kcode.data.keys import masked
from kcode.data.records import EXTENSIONS, extension, read_records
from kcode.data.source_folders import Skipped, data_files, without_keys
from kcode.data.splits import split_named, split_of_file
from kcode.data.starter import STARTER
from kcode.errors import InputError
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.settings import DataSettings

logger = logging.getLogger(__name__)

COSQA_CODE = "code_idx_map.txt"

_DESCRIPTIONS = ("docstring", "description", "text", "func_documentation_string")


def read_pairs(
    path: Path, settings: DataSettings, skipped: Skipped, reader: ModuleType = extractor
) -> Iterator[tuple[Function, str | None]]:
    """Each function, with its repository as its `path`, and the split that it is marked for."""
    wanted = settings.description_field
    codes = (settings.code_field, *("func_code_string",) * (settings.code_field == "code"))
    faults: list[str] = []
    for record in read_records(path):
        if record.has("retrieval_idx"):
            raise record.error(f"these are CoSQA's queries; give their folder, with {COSQA_CODE}.")
        code = record.text(*codes, flag="--code-field").replace("\r\n", "\n")
        code = code if path == STARTER else without_keys(code, record.where, skipped)
        language = language_named(str(record.get("language") or "python"))
        name = str(record.get("func_name", "name") or "")
        function = reader.from_snippet(
            code, language, name, functools.partial(faults.append, record.where)
        )
        if wanted or record.has(*_DESCRIPTIONS):
            text = record.text(*[wanted] if wanted else _DESCRIPTIONS, flag="--description-field")
            text = text if path == STARTER else masked(text)[0]  # As a rule, the code has it too.
            function = function._replace(description=first_sentence(text))
        marked = record.get("split", "partition")
        if marked and not split_named(str(marked)):
            raise record.error(f"the split {marked!r} is not train, validation or test.")
        split = split_named(str(marked)) if marked else split_of_file(path)
        yield function._replace(path=str(record.get("repo", "repository_name") or "")), split
    if faults:
        logger.warning(
            "%s records do not parse as a function of their `language`, which is Python unless "
            "they have one. They may lack features and keep their doc comments. The first: %s.",
            *(f"{len(faults):,}", faults[0]),
        )


def read_cosqa(path: Path, reader: ModuleType) -> tuple[list[Function], dict[str, Benchmark]]:
    """The code base at `path`, and the queries in the `*retrieval*` record files beside it."""
    numbers = {code: n for record in read_records(path) for code, n in record.fields.items()}
    known = set(map(str, range(len(numbers))))
    if set(map(str, numbers.values())) != known:
        raise InputError(f"{path} must number its functions from 0, each once. Copy it again.")
    python, texts = language_named("python"), sorted(numbers, key=lambda code: int(numbers[code]))
    codes = [reader.from_snippet(text.encode(errors="replace").decode(), python) for text in texts]
    queries: dict[str, list[tuple[str, int]]] = {}
    for file in data_files(path.parent, sorted(path.parent.glob("[!.]*"))):
        has_queries = "retrieval" in file.name.lower() and extension(file) in EXTENSIONS
        for record in read_records(file) if (split := split_of_file(file)) and has_queries else ():
            answer = record.key("retrieval_idx")
            if answer not in known:
                raise record.error(f"the answer {answer} is not a number in {COSQA_CODE}.")
            if not (query := record.text("doc")).strip():
                raise record.error("the query `doc` is empty; fill it in or remove the record.")
            if str(record.get("label")).strip().lower() not in ("0", "0.0", "false"):
                queries.setdefault(str(split), []).append((query, int(answer)))
    return codes, {split: Benchmark(codes, found, len(codes)) for split, found in queries.items()}
