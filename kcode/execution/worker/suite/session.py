"""One confined pytest session, which pauses at a stage and forks there for each run.

A run goes on from the last stage before its function was first called. So most only run their
tests, and one whose function is called on import does that import again.
"""

from __future__ import annotations

import errno
import gc
import linecache
import os
import random
import re
import resource
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from time import perf_counter, process_time
from typing import Any, NoReturn

from ..limits import DETAIL_BYTES, ERROR_CHARACTERS
from ..text import clipped, printable
from .calls import Calls, Key

START, CONFTESTS, COLLECTION, TESTS = STAGES = range(4)
"""A pause before pytest is imported, before `conftest.py` is, before collection and after it."""

# Flags that spread, measure, repeat or stop a run. Their plugins need not be installed.
_WITH_VALUE = re.compile(
    r"(-n|--(numprocesses|maxprocesses|max-worker-restart|dist|tx|reruns(-delay)?"
    r"|cov(-(report|config|fail-under|context|precision))?))(=.*|(?<=-n).+)?"
)
_WITHOUT_VALUE = re.compile(r"--(no-)?cov(-[\w-]+)?|--(no-)?loadscope-reorder|--forked|--pdb")
_OPTIONS = ("-p", "no:randomly", "-p", "no:sugar", "--maxfail=0")
_OWN_FRAMES = ("/_pytest/", "/pluggy/", "/unittest/case.py", "<frozen importlib", __file__)

Job = dict[str, Any]
Tell = Callable[[Any], None]


class Session:
    """`pause(found)` returns only in a fork, with its job and a way to report.

    What it is told it has `found` is the tests, and the stage after which each function first ran.
    """

    def __init__(
        self,
        root: str,
        test_paths: list[str],
        stage: int,
        pause: Callable[[dict[str, Any]], tuple[Job, Tell]],
    ) -> None:
        self._root, self._test_paths, self._stage, self._pause = root, test_paths, stage, pause
        self._calls, self._job = Calls(root), Job()
        self._ran: dict[Key, int] = {}
        self._errors: dict[str, str] = {}
        self._last_stage, self._failure = START, ["passed", "", ""]
        self.tell: Tell | None = None

    def run(self) -> None:
        """Returns only if pytest ended before it came to the tests."""
        if hasattr(sys, "set_int_max_str_digits"):
            sys.set_int_max_str_digits(getattr(sys.int_info, "default_max_str_digits", 0))
        # An editable install's finder leads to the repository itself.
        sys.meta_path[:] = [one for one in sys.meta_path if "editable" not in repr(one).lower()]
        sys.argv[:], sys.dont_write_bytecode = ["pytest"], False
        random.seed(0)
        self._reach(START)
        pytest = import_module("pytest")
        rewrite = vars(import_module("_pytest.assertion.rewrite"))
        rewrite["rewrite_asserts"] = self._calls.untraced(rewrite["rewrite_asserts"])
        # It could not store what it made of installed plugins, and would rewrite them each time.
        import_module("_pytest.config").Config._mark_plugins_for_rewrite = lambda *_, **__: None
        pytest.hookimpl(hookwrapper=True)(Session.pytest_load_initial_conftests)
        pytest.hookimpl(hookwrapper=True)(Session.pytest_runtest_makereport)
        for hook in Session.pytest_collection, Session.pytest_runtestloop:
            pytest.hookimpl(tryfirst=True)(hook)
        pytest.main([f"--rootdir={self._root}", *_OPTIONS, *self._test_paths], plugins=[self])

    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Iterator[None]:
        args[:] = _serial(args)
        args += ["--hypothesis-seed=0"] * early_config.pluginmanager.hasplugin("hypothesispytest")
        early = early_config.known_args_namespace
        early.cov_source, early.file_or_dir = [], [one for one in early.file_or_dir if one in args]
        self._reach(CONFTESTS)
        yield

    def pytest_collection(self, session: Any) -> None:
        self._reach(COLLECTION)
        if self._job:
            files = map(_file_of, self._job["tests"])
            session.config.args[:], session.config.option.pyargs = dict.fromkeys(files), False

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._errors[report.nodeid or "."] = self.relative(report.longreprtext)

    def pytest_runtestloop(self, session: Any) -> NoReturn:
        items = {item.nodeid.replace(self._root, "."): item for item in session.items}
        for kind in {type(item) for item in session.items}:  # Slow, and they quote source.
            kind.repr_failure = kind._repr_failure_py = lambda *_, **__: ""
        if self._stage != TESTS and self._errors:
            self.fail(next(iter(self._errors.values())))
        plugins = session.config.pluginmanager
        if terminal := plugins.get_plugin("terminalreporter"):
            plugins.unregister(terminal)
            plugins.register(_Deaf(terminal), "terminalreporter")
        self._reach(TESTS, {"tests": list(items), "errors": self._errors})
        job, tell = self._job, self.tell
        assert tell is not None
        chosen = [items.get(test) for test in job["tests"]]
        if job["traces"]:
            self._calls.stop()
        random.seed(job["seed"])
        for test, item, following in zip(job["tests"], chosen, [*chosen[1:], None]):  # noqa: B905
            stop, self._failure = _stopwatch(), ["passed", "", ""]
            if job["traces"]:
                self._calls.start()
            if item:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            else:
                self._failure = ["error", "pytest does not find it", ""]
            reached, is_chancy = self._calls.stop(_file_of(test)) if job["traces"] else ((), False)
            tell([*self._failure, stop(), list(reached), is_chancy])
            if self._failure[0] != "passed" and not job["keep_going"]:
                break
        os._exit(0)

    def pytest_runtest_makereport(self, call: Any) -> Any:
        report = (yield).get_result()
        if call.excinfo and self._failure[0] == "passed" and report.failed:
            self._failure = self._described(call.excinfo.value)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._failure[0] != "passed":
            return
        if report.skipped or hasattr(report, "wasxfail"):
            self._failure = ["skipped", "it was skipped, or is expected to fail", ""]
        elif not report.passed:
            self._failure = ["wrong_answer", _line(report.longreprtext), ""]

    def fail(self, error: str, verdict: str = "error") -> NoReturn:
        """Ends a run that did not come to its tests."""
        assert self.tell is not None
        self.tell({"verdict": verdict, "detail": last_error(error), "error": error})
        os._exit(0)

    def relative(self, text: str) -> str:
        """Fit to show, and with no folder of this machine's."""
        for folder in [self._root, *filter(os.path.isabs, sys.path[::-1])]:
            text = text.replace(os.path.join(folder, ""), "")
        text = text.strip().encode(errors="backslashreplace").decode()
        return printable(clipped(text, ERROR_CHARACTERS))

    def _reach(self, stage: int, found: dict[str, Any] | None = None) -> None:
        """Only the session that goes furthest traces. A fork would lose any other thread."""
        if self._stage == TESTS:
            self._ran = dict.fromkeys(self._calls.stop()[0], stage - 1) | self._ran
            self._last_stage = stage if threading.active_count() == 1 else self._last_stage
            if stage < TESTS:
                self._calls.start()
        if stage != self._stage:
            return
        self._ran = dict.fromkeys(self._calls.find_functions(), START) | self._ran
        linecache.clearcache()
        gc.freeze()  # A collection in a fork would otherwise copy all of these pages.
        ran = [[*key, own] for key, own in self._ran.items() if key[0]]
        self._job, self.tell = self._pause(
            {**(found or {}), "ran": ran, "latest": self._last_stage}
        )
        sys.dont_write_bytecode = True
        random.seed(0)
        if self._job["traces"]:
            self._calls.start()  # For the threads that imports start, and that tests then use.
        if edit := self._job["edit"]:
            try:
                is_replaced = self._calls.replace(edit)
            except (SyntaxError, ValueError, RecursionError) as error:
                lines = traceback.format_exception_only(type(error), error)
                self.fail(self.relative("".join(lines)), "syntax_error")
            if not is_replaced and self._job["is_imported"]:
                self.tell({"imports_again": True})
                os._exit(0)

    def _described(self, error: Any) -> list[str]:
        """The verdict, one line and the traceback."""
        error = getattr(error, "failures", [error])[0] if _is_doctests(error) else error
        if _is_doctests(error) and hasattr(error, "got"):
            example = error.example
            said = f"{example.source.strip()} gave {error.got.strip()}, not {example.want.strip()}"
            return ["wrong_answer", _line(said), self.relative(said)]
        error = getattr(error, "exc_info", [0, error])[1] if _is_doctests(error) else error
        frames = traceback.extract_tb(error.__traceback__, -20)
        frames[:] = [one for one in frames if not any(n in one.filename for n in _OWN_FRAMES)]
        said = "".join(traceback.format_exception_only(type(error), error))
        whole = "".join(["Traceback (most recent call last):\n", *frames.format(), said])
        verdict = "error"
        if isinstance(error, (AssertionError, import_module("pytest").fail.Exception)):
            verdict = "wrong_answer"
        elif isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM:
            verdict = "out_of_memory"
        return [verdict, _line(self.relative(said)), self.relative(whole)]


class _Deaf:
    """A plugin that others can still use, and whose hooks are not called."""

    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plugin, name)


def last_error(text: str) -> str:
    r"""The line of pytest's output that says what went wrong.

    >>> last_error("test.py:1: in <module>\n    import no\nE   ImportError: no\n\n")
    'ImportError: no'
    """
    lines = [line.removeprefix("E ").strip() for line in text.splitlines()]
    errors = [
        line for line in lines if re.match(r"[\w.]*(Error|Warning|Exception)\b|.*error: ", line)
    ]
    return _line((errors or [line for line in lines if line] or ["it said nothing"])[-1])


def _file_of(test: str) -> str:
    return test.partition("::")[0]


def _stopwatch() -> Callable[[], float]:
    """CPU seconds, which load does not change, unless the test has slept."""

    def read() -> tuple[int, float, float]:
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, perf_counter(), process_time()

    def stop() -> float:
        waits, wall, own = (end - start for start, end in zip(began, read()))  # noqa: B905
        return wall if waits else own

    began = read()
    return stop


def _line(text: str) -> str:
    return clipped(printable(text).strip().partition("\n")[0], DETAIL_BYTES // 2)


def _is_doctests(error: BaseException) -> bool:
    return type(error).__module__ in ("doctest", "_pytest.doctest")


def _serial(arguments: list[str]) -> list[str]:
    """Without the flags of xdist, pytest-cov and the like.

    >>> _serial(["-n", "auto", "--cov", "-q", "-n4", "--cov-report=xml", "--cov-branch", "tests"])
    ['-q', 'tests']
    """
    kept, wants_value = [], False
    for word in arguments:
        is_value, flag = wants_value and not word.startswith("-"), _WITH_VALUE.fullmatch(word)
        wants_value = bool(flag) and flag[1] == word  # type: ignore[index]
        kept += [word] * (not (is_value or flag or _WITHOUT_VALUE.fullmatch(word)))
    return kept
