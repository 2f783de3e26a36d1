"""An attempt at a task with its verdict, and the parts that it is made of."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from kcode.execution.program import Outcome, Verdict
from kcode.judging.extraction import Completion


@dataclasses.dataclass(frozen=True)
class Task:
    """What is asked, and the reference solution if there is one. An environment adds its tests."""

    id: str
    text: str
    code: str | None = None

    @property
    def place(self) -> str:
        """Where a message says that it is."""
        return f"Task {self.id}"

    def summary(self) -> dict[str, str]:
        """Its id, its text, and a digest of what it asks and how it is tested, to pair runs by."""
        asked = sorted(
            (field.name, value)
            for field in dataclasses.fields(self)
            if field.compare
            and field.name not in ("id", "code", "where")
            and (value := ascii(getattr(self, field.name))) != ascii(field.default)
        )
        digest = hashlib.sha256(repr(asked).encode()).hexdigest()[:16]
        return {"id": self.id, "text": self.text, "digest": digest}


T = TypeVar("T", bound=Task)


@dataclasses.dataclass(frozen=True)
class Prompt:
    """What a policy is asked, as text.

    Attributes:
        text: what the model reads.
        chat: whether that is a message, and the output a reply.
        opening: the text that the output continues. It ends `text`, or in a chat begins the reply.
        start: the output is made to begin with this.
        stops: the output is cut at the first of these.
        stop_rule: where else to cut it, if anywhere.
        shorten: gives a shorter `text` that passes a test of length, for one over the budget.
        keeps: which end of such a prompt stays, if it cannot be shortened that way.
        is_elastic: `text` is as much as there is room for, so to `shorten` it is no loss.
        suffix, path: for an elastic one, the code after the output and the name of its file. A
            model that can fill in the middle reads those too.
    """

    text: str
    chat: bool = False
    opening: str = ""
    start: str = ""
    stops: tuple[str, ...] = ()
    stop_rule: Callable[[str], int | None] | None = None
    shorten: Callable[[Callable[[str], bool]], str] | None = None
    keeps: Literal["start", "end"] = "start"
    is_elastic: bool = False
    suffix: str | None = None
    path: str = ""


class Turn(NamedTuple):
    """One prompt and one output. `output_ids` run through what ended it, and `text` does not."""

    prompt: Prompt
    prompt_ids: Sequence[int]
    output_ids: Sequence[int]
    text: str
    ended_by: Literal["stop_id", "stop_string", "length"]
    is_shortened: bool = False

    @property
    def ended(self) -> bool:
        return self.ended_by != "length"


class Behaviour(NamedTuple):
    """What can be seen of a program without its hidden tests.

    Attributes:
        standing: 1 if it passes every visible test, and else lower the further it is from that.
        answers: digests of what it answers to further inputs, with None where it crashes.
    """

    standing: float
    answers: tuple[str | None, ...] = ()


class Failure(NamedTuple):
    """A program, and how it fails a visible test."""

    code: str
    error: str


@dataclasses.dataclass(frozen=True)
class Episode(Generic[T]):
    """An attempt at a task.

    Attributes:
        code: the program that the attempt came to.
        turns: how it was written. There are none if it was written elsewhere.
        outcome: what judging it gave, once it is judged.
        rewards: each reward before its weight, once it is rewarded.
        reward: their weighted sum.
        repairs: what its last turn was shown, if that was a repair.
    """

    task: T
    code: Completion
    turns: tuple[Turn, ...] = ()
    outcome: Outcome | None = None
    rewards: Mapping[str, float] = dataclasses.field(default_factory=dict)
    reward: float = 0.0
    repairs: Failure | None = None

    @property
    def judged(self) -> Outcome:
        if self.outcome is None:
            raise ValueError(f"An episode of task {self.task.id} has not been judged.")
        return self.outcome

    @property
    def passed(self) -> bool:
        """Whether it has tests, and passes them all."""
        return self.judged.verdict == Verdict.PASSED and bool(self.judged.tests)
