"""The signs of life of ``compat-nvtx audit``."""

import sys
import time

import pytest

from compat_nvtx.audit import parent


@pytest.mark.parametrize("is_a_terminal", [True, False])
def test_only_a_terminal_is_told_that_the_audit_is_at_work(is_a_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_a_terminal)
    monkeypatch.setattr(parent, "_SECONDS_BETWEEN_SIGNS", 0.01)
    shown, deadline = "", time.monotonic() + (60 if is_a_terminal else 0.1)
    with parent._showing_progress():
        while "still at work" not in shown and time.monotonic() < deadline:
            time.sleep(0.01)
            shown += capsys.readouterr().err
    if is_a_terminal:
        assert "compiling and running the model" in shown and "still at work, after" in shown
    else:
        assert shown == ""
