"""Long work is never silent in a log."""

import time

import pytest

from cod_jax import console
from input_pipeline.errors import log


@pytest.fixture(autouse=True)
def impatient(monkeypatch, caplog):
    monkeypatch.setattr(console, "SILENT_SECONDS", 0.02)
    monkeypatch.setattr(console, "_phases", [])
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    caplog.set_level("INFO", log.name)


def wait_for(line, caplog):
    deadline = time.monotonic() + 30
    while line not in caplog.text and time.monotonic() < deadline:
        time.sleep(0.01)
    assert line in caplog.text


def test_the_innermost_phase_is_logged_while_one_call_lasts(caplog):
    with console.phase("Exporting"):
        for item in console.track(range(1200), "Computing features", 1200):
            if item == 0:
                time.sleep(0.2)  # Under a bar that is not shown, rich would stop counting by then.
            if item == 1100:
                wait_for("Computing features: 1,100 of 1,200", caplog)
                with console.phase("Compiling"):
                    wait_for("Compiling: ", caplog)
        caplog.clear()
        wait_for("Exporting: ", caplog)
    assert not log.filters


def test_a_terminal_gets_no_lines(caplog, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with console.phase("Compiling"):
        time.sleep(0.1)
    assert not caplog.text
