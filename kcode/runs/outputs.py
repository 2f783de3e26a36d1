"""Writes results beside a user's own files, and replaces only what it can show that kcode wrote.

The evidence is the folder's manifest: a line with the SHA-256 and the name of each file, added
before the file moves into place. A file that was edited since is the user's, and so is any link.
"""

import collections
import hashlib
import logging
import pathlib
import re
from collections.abc import Iterator
from contextlib import contextmanager

from etils import epath

from kcode.errors import InputError
from kcode.runs import storage

logger = logging.getLogger(__name__)

MANIFEST = ".written"
_REPORT_MARK = b'<meta name="generator" content="kcode">'

# A folder from before there were manifests has a run or a store, and kcode wrote the names below.
_STORES = {"corpus.sqlite", "samples.sqlite", "search.sqlite", "explore.sqlite"}
_RUN_CONFIG = re.compile(rb'"format_version".*"recipe"', re.DOTALL)
_FOLDERS = {"model", "adapter", "evaluations", "plots", "search", "samples"}
_UNLISTED = re.compile(
    r"""(baseline|trained_on|trainer_state|(all_|eval_|train_)?results)\.json
    | (samples|corpus)\.jsonl
    | adapter/adapter_(config\.json|model\.safetensors)
    | model/(model\.safetensors|(1_Pooling/|generation_|tokenizer_|sentence_bert_)?config\.json)
    | model/(kcode|synthesis|tokenizer|modules|config_sentence_transformers|vocab\.\w+)\.json
    | report\.html | evaluations/\d+/(results\.json|\w+\.jsonl)
    | (plots|search)/(lengths|features|map|training|distance)\.png
    | search/[\w-]*-[0-9a-f]{6}/\d+\.cl | samples/[0-9a-f]{12}\.cl""",
    re.VERBOSE,
)
_UNEDITED_CARD = re.compile(
    r"---\ntags: .*\n(\w+: .*\n)*---\n\n# A .* from kcode's `\w+` recipe\n\n## Command\n\n"
    r"```\n.*\n```\n\n(It was run from Python, .*\n\n)?## Data and origin\n\n```\n(.+\n)+\n"
    r"## Scores\n\n(\|.*\n)+\nRates are fractions of 1, and the brackets hold 95% intervals\.\n"
)


def is_report(path: epath.Path) -> bool:
    """`kcode report` writes pages anywhere, so a page carries its own evidence."""
    return not storage.is_link(path) and path.is_file() and _REPORT_MARK in path.read_bytes()


class Outputs:
    """The files that kcode has written under one folder, each named by its path from there."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self._digests = collections.defaultdict[str, list[str]](list)  # Oldest first.
        with storage.reporting(f"read {folder / MANIFEST}"):
            content = storage.read(folder / MANIFEST)
            for line in (content or b"").decode(errors="replace").splitlines():
                digest, _, name = line.partition("  ")
                self._digests[name].append(digest)
            if content is None:
                self._digests |= {name: [self._digest(name)] for name in self._unlisted()}

    def claim(self) -> None:
        """Starts the manifest, after which no file is taken for kcode's by its name alone."""
        self.refuse_links(MANIFEST)
        with storage.reporting(f"write {(path := self.folder / MANIFEST)}"):
            storage.recover(path)
            if not path.exists():
                lines = (f"{digests[-1]}  {name}\n" for name, digests in self._digests.items())
                storage.write(path, "".join(lines).encode())

    def names(self, under: str = "") -> list[str]:
        """All that kcode has ever written there."""
        return [name for name in self._digests if name and name.startswith(under)]

    def has_all(self, folder: str) -> bool:
        """Whether a folder has weights, and every file that kcode wrote there."""
        names = self.names(f"{folder}/")
        has_weights = any(name.endswith(".safetensors") for name in names)
        return has_weights and all(storage.is_taken(self.folder / name) for name in names)

    def is_own(self, name: str) -> bool:
        """Whether the file is there, just as kcode wrote it."""
        if self._link_to(name) or not (self.folder / name).is_file():
            return False
        if name.endswith(".html"):
            return is_report(self.folder / name)
        return name in self._digests and self._digest(name) in self._digests[name]

    def write(self, name: str, content: bytes, *, optional: bool = False) -> None:
        """Writes a file, whole or not at all.

        A user's file in its place is an error, unless this one is `optional` and so can give way.
        """
        digest = hashlib.sha256(content).hexdigest()
        with storage.reporting(f"write {self.folder / name}"):
            storage.recover(self.folder / name)
            if self._is_needed(name, digest, optional):
                self._record({name: digest})
                storage.write(self.folder / name, content)

    @contextmanager
    def replacing(self, name: str, *, only_missing: bool = False) -> Iterator[pathlib.Path]:
        """Yields an empty local folder, whose files take the place of kcode's own in `name/`."""
        self.refuse_links(name)

        def settle(staged: epath.Path) -> list[str]:
            new = {f"{name}/{file}": _digest(staged / file) for file in storage.files(staged)}
            fresh = {
                file: digest
                for file, digest in new.items()
                if not (only_missing and storage.is_taken(self.folder / file))
                and self._is_needed(file, digest, optional=False)
            }
            stale = []
            if fresh and not only_missing:
                stale = [old for old in self.names(f"{name}/") if old not in new]
                # It leaves and comes back though it is the same, so that no mixture ever loads.
                if (config := f"{name}/config.json") in new and self.is_own(config):
                    fresh[config] = new[config]
            for file in new.keys() - fresh.keys():
                (staged / file.removeprefix(f"{name}/")).unlink()
            self._record(fresh)
            return [old.removeprefix(f"{name}/") for old in stale if self.is_own(old)]

        with storage.replacing(self.folder / name, settle) as folder:
            yield folder

    def delete(self, name: str) -> None:
        """Deletes a file if it is kcode's, and the folders that this leaves empty."""
        if self.is_own(name):
            storage.delete_file(self.folder / name, up_to=self.folder)

    def refuse_links(self, *names: str) -> None:
        for link in filter(None, map(self._link_to, names)):
            raise InputError(
                f"{link} is a link, and kcode does not write or delete through one. Move it, and "
                "run the same command again. To keep a run on another disk, give --output-dir "
                "a folder there."
            )

    def _is_needed(self, name: str, digest: str, optional: bool) -> bool:
        """Whether a file with this digest is to be written. It raises if it must be, and cannot."""
        path = self.folder / name
        places = (self.folder / parent for parent in pathlib.PurePosixPath(name).parents[:-1])
        obstacle = self._link_to(name) or next(filter(epath.Path.is_file, places), None)
        if not obstacle and not path.exists():
            return True
        if self.is_own(name):
            return self._digest(name) != digest
        if self._digests.get(name, [""])[-1] == digest:
            return False  # Nothing is new, so the user's edit stands.
        if not obstacle and path.is_file() and self._digest(name) == digest:
            return False
        cause = f"{obstacle or path} is not as kcode wrote it"
        if not optional:
            raise InputError(
                f"{cause}, and a new {name} would take its place. Move it, and run the same "
                "command again."
            )
        logger.warning("%s, so it stays, and no new %s is written.", cause, name)
        return False

    def _record(self, digests: dict[str, str]) -> None:
        self.claim()
        # A line that a kill tore must not swallow the next.
        if lines := "".join(f"\n{digest}  {name}" for name, digest in digests.items()):
            storage.append(self.folder / MANIFEST, lines.encode())
        for name, digest in digests.items():
            self._digests[name].append(digest)

    def _link_to(self, name: str) -> epath.Path | None:
        """The first link on the way from the folder to `name`, which may be that itself."""
        path = pathlib.PurePosixPath(name)
        steps = (self.folder / step for step in (*reversed(path.parents[:-1]), path))
        return next(filter(storage.is_link, steps), None)

    def _digest(self, name: str) -> str:
        return _digest(self.folder / name)

    def _unlisted(self) -> Iterator[str]:
        found = storage.names(self.folder)
        config = storage.read(self.folder / "config.json") or b""
        if _STORES.isdisjoint(found) and not _RUN_CONFIG.search(config):
            return
        for top in _FOLDERS.intersection(found):
            found += [f"{top}/{name}" for name in storage.files(self.folder / top)]
        for name in found:
            if self._link_to(name) or not (self.folder / name).is_file():
                continue
            if name in ("model/README.md", "adapter/README.md"):
                card = (self.folder / name).read_bytes().decode(errors="replace")
                yield from [name] * bool(_UNEDITED_CARD.fullmatch(card))
            elif _UNLISTED.fullmatch(name):
                yield name


def _digest(path: epath.Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
