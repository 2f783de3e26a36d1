import io
from unittest import mock

from rich.console import Console

from kcode.console import progress_bar


def test_bars_inside_one_another_share_one_live_display(monkeypatch):
    """Rich 13 refuses a second one, which ended training at its first validation on Colab."""
    terminal = Console(file=io.StringIO(), force_terminal=True, _environ={"TERM": "xterm"})
    monkeypatch.setattr("kcode.console.console", terminal)
    monkeypatch.setattr(terminal, "set_live", mock.Mock(wraps=terminal.set_live))
    with progress_bar("training", 2) as advance:
        with progress_bar("validating", 3) as inner:
            inner()
        advance()
        assert terminal.set_live.call_count == 1
        shown = len(terminal.file.getvalue())
        with progress_bar("sampling", 3):
            last = terminal.file.getvalue()[shown:]
    assert ["training" in last, "sampling" in last, "validating" in last] == [True, True, False]
    with progress_bar("scoring", 1):
        assert terminal.set_live.call_count == 2
