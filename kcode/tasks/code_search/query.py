"""`query`: find functions in an index by what they do. An encoder's query imports no JAX."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.syntax import Syntax
from rich.text import Text

from kcode.config.command import Call, Result
from kcode.console import console, printable
from kcode.errors import InputError
from kcode.tasks.code_search import loading
from kcode.tasks.code_search.changes import changes_since
from kcode.tasks.code_search.index_files import Index
from kcode.tasks.code_search.ranker import Ranker
from kcode.tasks.code_search.search import Hit, Search
from kcode.tasks.code_search.settings import QuerySettings
from kcode.training.settings import DeviceSettings

logger = logging.getLogger(__name__)

_LONGEST_LINE = 200


def query(call: Call) -> Result:
    settings = QuerySettings.from_flat(call.given)
    wanted, folder = settings.search, Path(settings.choice.index).expanduser()
    is_dialogue = wanted.text is None and sys.stdin.isatty()
    with contextlib.closing(Index.open(folder)) as index, _model(index, settings) as model:
        ranker = Ranker.chosen(settings.ranking, index.header.ranker, index.header.measure)
        answers, shown = [], Text()
        for text in [wanted.text] if wanted.text else _asked():
            text = text.encode(errors="replace").decode()
            (encoded,) = model.queries([text])
            if encoded == model.queries([""])[0]:
                message = f"The model reads nothing in the query {text!r}; say what to find."
                if wanted.text:
                    raise InputError(message)
                console.print(printable(message))
                continue
            if hasattr(model, "knows_a_word_of") and not model.knows_a_word_of(text):
                logger.warning("The model knows no word of %r, so its scores mean nothing.", text)
            changes = changes_since(index, model)
            search = Search(index, changes, ranker, wanted.path, wanted.language)
            hits = search.hits(text, model.vectors([encoded], is_code=False)[0], wanted.top)
            answers.append({"query": text, "hits": [hit._asdict() for hit in hits]})
            listing = _listing(hits, index.home, wanted.lines)
            if is_dialogue:
                console.print(listing, soft_wrap=True)
            else:
                shown += listing if wanted.text else Text(f"> {printable(text)}\n") + listing
    if not answers and not is_dialogue:
        raise InputError("There is no query, as an argument or on standard input.")
    shown.rstrip()
    last = answers[-1] if answers else {"hits": []}
    return Result({**last, **({} if wanted.text else {"queries": answers})}, shown)


@contextlib.contextmanager
def _model(index: Index, settings: QuerySettings) -> Iterator[loading.Searcher]:
    """An encoder runs in NumPy, unless a flag asks for more than the CPU."""
    cache, devices = settings.common.cache_path, settings.devices
    source, chosen = loading.model_of(index, settings.search.model, cache)
    if devices in (DeviceSettings(), DeviceSettings(device="cpu")) and not loading.is_joint(source):
        yield loading.load_numpy_encoder(source, chosen)
        return
    from kcode.training.devices.mesh import using_devices

    with using_devices(devices, cache):
        yield loading.load_embedder(source, chosen)


def _asked() -> Iterator[str]:
    """A line at a time. At a terminal, an empty one ends the dialogue."""
    while True:
        if sys.stdin.isatty():
            console.print("search> ", end="", style="bold")
        try:
            line = sys.stdin.readline()
        except UnicodeDecodeError as error:
            raise InputError(f"Standard input is not {error.encoding} text; convert it.") from None
        if text := line.strip("\ufeff").strip():
            yield text
        elif not line or sys.stdin.isatty():
            return


def _listing(hits: Sequence[Hit], root: Path, most_lines: int) -> Text:
    """Paths are as the working directory sees them, so that an editor opens them."""
    listing = Text()
    for hit in hits:
        path = root / hit.path
        path = Path(os.path.relpath(path)) if path.is_relative_to(os.getcwd()) else path
        listing.append(printable(f"{path}:{hit.line}"), "bold blue")
        listing.append(f"  {printable(hit.name)}" * bool(hit.name), "bold")
        listing.append(f"  {hit.score:.3f}\n", "dim")
        if most_lines:
            lines = printable(hit.code).removesuffix("\n").split("\n")
            # Colouring all of it takes as long as the search. A comment that is cut is closed.
            code = "\n".join([*lines[:most_lines], "*/"])
            coloured = Syntax(code, hit.language, theme="ansi_dark").highlight(code).split()
            for line in coloured[: min(most_lines, len(lines))]:
                listing.append("    ").append(line[:_LONGEST_LINE]).append("\n")
            listing.append("    ...\n" * (len(lines) > most_lines) + "\n", "dim")
    return listing
