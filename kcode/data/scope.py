"""Which paths under a named folder may be read, and where links may lead.

Whoever names a folder means what git would publish of it. A hidden or an ignored path is private,
and so is all that lies outside the folder's repository.
"""

import os
import re
from pathlib import Path

from kcode.data.git_ignores import Patterns, clone_rules, folder_rules, is_ignored, user_rules

HIDDEN, IGNORED = "hidden", "ignored by git"
OUTSIDE, TO_PRIVATE = "links that lead outside", "links to what is hidden or ignored"

_SNAPSHOT = re.compile(r"(.*)/((?:models|datasets|spaces)--[^/]+)/snapshots/.+")


class Scope:
    """A folder that the user named. Each method takes a path that begins with that name.

    The folder is read even if git ignores it, and is then taken as if it were in no repository.
    """

    def __init__(self, folder: Path) -> None:
        self._named, self._folder = folder, _real(folder)
        self._top, self._rules = self._folder, dict[Path, list[Patterns]]()
        above = next(filter(_is_repository, self._folder.parents), None)
        if above and not _is_repository(self._folder):
            for rules in user_rules(above) + clone_rules(above), clone_rules(above):
                self._top, self._rules = above, {above: rules + folder_rules(above)}
                if not any(map(self._is_ignored, _steps(above, self._folder))):
                    return
            self._top, self._rules = self._folder, {}

    def refusal(self, path: Path) -> str | None:
        """Why a path is left out, if it is. The folders that lead to it have passed."""
        reason = self._private(self._placed(path))
        return reason or (self.link_refusal(path) if os.path.islink(path) else None)

    def full_refusal(self, path: Path) -> str | None:
        """Why a path, or a folder that leads to it, is left out."""
        return next(filter(None, map(self.refusal, _steps(self._named, path))), None)

    def link_refusal(self, path: Path) -> str | None:
        """Why the links on the way to a path are not followed, if they are not."""
        place, target = self._placed(path), _real(path)
        if target == place or self._is_stored(place, target):
            return None
        if not target.is_relative_to(self._top):
            return OUTSIDE
        base = Path(os.path.commonpath([self._folder, target]))
        return TO_PRIVATE if any(map(self._private, _steps(base, target))) else None

    def data_refusal(self, path: Path) -> str | None:
        """`link_refusal` for a data set's file. Users gather those with links of their own.

        So a link that no repository would carry may lead to any file whose name is not hidden.
        """
        place = self._placed(path)
        reason = self.link_refusal(path)
        if not reason or _real(path).name.startswith("."):
            return reason
        link = next(filter(os.path.islink, steps := _steps(self._folder, place)), place)
        is_carried = any(_is_repository(p) for p in link.parents if p.is_relative_to(self._top))
        is_carried &= not any(map(self._is_ignored, steps[: steps.index(link) + 1]))
        return reason if is_carried else None

    def _placed(self, path: Path) -> Path:
        return self._folder / path.relative_to(self._named)

    def _private(self, place: Path) -> str | None:
        if place.name.startswith("."):
            return HIDDEN
        return IGNORED if self._is_ignored(place) else None

    def _is_ignored(self, place: Path) -> bool:
        return is_ignored(place, os.path.isdir(place), self._rules_in(place.parent))

    def _rules_in(self, folder: Path) -> list[Patterns]:
        if folder not in self._rules:
            rules = [] if folder == self._top else self._rules_in(folder.parent)
            if _is_repository(folder):
                rules = rules + user_rules(folder) + clone_rules(folder)
            self._rules[folder] = rules + folder_rules(folder)
        return self._rules[folder]

    def _is_stored(self, place: Path, target: Path) -> bool:
        """Whether the link is how Hugging Face's cache or git-annex holds a file."""
        stores = [self._top / ".git/annex/objects"]
        if snapshot := _SNAPSHOT.fullmatch(str(place)):
            stores += [Path(snapshot[1], snapshot[2], "blobs"), Path(snapshot[1], "blobs")]
        return any(map(target.is_relative_to, stores))


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.


def _steps(folder: Path, path: Path) -> list[Path]:
    """The paths on the way down from `folder`, ending with `path`."""
    parts = path.relative_to(folder).parts
    return [folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
