"""Lets a test module run its Python tests on a machine that has no JDK."""

import os
import shutil

import pytest

_FOUND = bool(os.environ.get("JAVA_HOME") or shutil.which("javac"))

LANGUAGES = ["java", "python"] if _FOUND else ["python"]
needs_jdk = pytest.mark.skipif(
    not _FOUND, reason="install a JDK, 11 or later, and put javac on PATH or set JAVA_HOME"
)


def java_row(*values):
    """A row of a parametrized test that has `language` first."""
    return pytest.param("java", *values, marks=needs_jdk)
