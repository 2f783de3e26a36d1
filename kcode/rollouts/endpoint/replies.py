"""The replies of one served model, kept as they come so that none is asked for twice."""

import contextlib
import hashlib
import json
import threading
from typing import Any

from kcode.rollouts.endpoint.server import Reply
from kcode.runs import storage
from kcode.runs.outputs import Outputs

FOLDER = "replies"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class Replies:
    """A file in `output_dir/replies`, with a line for each reply and its request's digest."""

    def __init__(self, output_dir: str, endpoint: str, model: str) -> None:
        name = f"{FOLDER}/{digest(endpoint, model)[:12]}.jsonl"
        Outputs(folder := storage.as_path(output_dir)).refuse_links(name)
        self.path, self._lock = folder / name, threading.Lock()
        self.kept: dict[str, Reply] = {}
        with storage.reporting(f"read {self.path}"):
            lines = (storage.read(self.path) or b"").splitlines()
        for line in lines:
            with contextlib.suppress(ValueError):  # A kill may tear one. That is asked for again.
                match json.loads(line):
                    case {"request": str(request), "text": str(text), "finish_reason": str(reason)}:
                        self.kept[request] = Reply(text, reason)

    def keep(self, request: str, reply: Reply) -> None:
        line = json.dumps({"request": request, **reply._asdict()})
        with self._lock, storage.reporting(f"write {self.path}"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            storage.append(self.path, f"\n{line}".encode())  # So a torn line ends before it.
            self.kept[request] = reply
