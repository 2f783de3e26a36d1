"""A task whose answer is the body of one of a repository's functions."""

import dataclasses

from kcode.environments.programs.task import ProgramTask
from kcode.environments.repository.source import Definition, SourceFile, end_of_body, margin_of
from kcode.execution.program import Program, Repository, Site


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepositoryTask(ProgramTask):
    """Its `code` is the whole function as its file has it, and its `tests` are pytest's ids.

    Attributes:
        path: its file's, from the repository's root.
        visible: the tests that selection and repair may run.
        held_out: the names of the functions in its file that its prompt does not show.
        hidden_shapes: those of other such functions, wherever they stand in its file.
        digest: of the repository's Python files, when the task was made.
    """

    path: str
    repository: Repository = dataclasses.field(compare=False, repr=False)
    file: SourceFile = dataclasses.field(compare=False, repr=False)
    definition: Definition = dataclasses.field(compare=False, repr=False)
    visible: tuple[str, ...] = ()
    held_out: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    hidden_shapes: frozenset[str] = dataclasses.field(
        default=frozenset(), compare=False, repr=False
    )
    digest: str = dataclasses.field(default="", compare=False)

    @classmethod
    def of(cls, repository: Repository, path: str, file: SourceFile, name: str) -> "RepositoryTask":
        """The task of one of a file's `definitions`, as yet without tests."""
        own = file.definitions[name]
        return cls(
            f"{path}::{name}",
            f"Write `{name}` in {path}.",
            own.code,
            entry_point=own.node.name,
            opening=own.opening,
            path=path,
            repository=repository,
            file=file,
            definition=own,
        )

    @property
    def margin(self) -> str:
        """The indentation of its `def`."""
        return margin_of(self.opening)

    @property
    def indent(self) -> str:
        """The indentation of its body."""
        body, own = self.definition.node.body[0], self.definition
        line = own.code.split("\n")[body.lineno - own.first]
        is_first = body.col_offset == len(margin_of(line))
        return margin_of(line) if is_first else f"{self.margin}    "

    @property
    def blanks(self) -> list[str]:
        """The function with bodies that do nothing, which its tests must fail."""
        bodies = "pass", "raise NotImplementedError"
        return [f"{self.opening}\n{self.indent}{body}\n" for body in bodies]

    def program(self, code: str) -> Program:
        own = self.definition
        is_body = end_of_body(len(self.margin), code, len(self.opening)) is None
        place = self.repository, self.path, own.first, own.last, own.node.name, own.classes
        site = Site(*place, has_same_header=code.startswith(self.opening) and is_body)
        text = code.removesuffix("\n") + "\n"
        return Program(text, tests=self.tests, reference=own.code, site=site)
