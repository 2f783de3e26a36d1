import pytest

from kcode.environments.episode import Episode
from kcode.environments.translation.problem import Problem
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.judging.extraction import Completion
from tests.environments.translation.jdk import LANGUAGES


class Watched(Toolchains):
    """Notes each source that is compiled, and each input that is run."""

    def __init__(self, languages, **settings):
        super().__init__(SandboxSettings(workers=1, allow_unconfined=True, **settings), languages)
        self.compiled, self.ran = [], []

    def compile(self, language, sources):
        self.compiled += sources
        return super().compile(language, sources)

    def run(self, language, scripts, *rest, **options):
        self.ran += [stdin for script in scripts for stdin in script.stdins]
        return super().run(language, scripts, *rest, **options)


@pytest.fixture(scope="session")
def opened():
    with Watched(LANGUAGES) as toolchains:
        yield toolchains


@pytest.fixture
def toolchains(opened):
    opened.compiled, opened.ran = [], []
    return opened


def episodes(outputs, problems=None):
    """An output that is plain text has ended."""
    codes = [text if isinstance(text, Completion) else Completion(text) for text in outputs]
    problems = problems or [Problem("", "", "")] * len(codes)
    return [Episode(problem, code) for problem, code in zip(problems, codes, strict=True)]
