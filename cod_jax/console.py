"""Signs of progress: bars in a terminal, and a line now and then in a log.

They go to standard error, so that standard output holds results alone. Importing this does not load rich.
"""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from input_pipeline.errors import log

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

SILENT_SECONDS = 30.0

_phases: list[Callable[[], str]] = []
"""What is under way, from the outermost phase in. Each says how far it has come."""


@contextlib.contextmanager
def phase(description: str) -> Iterator[None]:
    """Names work that may be long and has nothing to count, such as compiling."""
    start = time.monotonic()
    with _under_way(lambda: f"{description}: {duration(time.monotonic() - start)} so far"):
        yield


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar that shows in a terminal or notebook and vanishes when done. A log gets its state as lines."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=10 * SILENT_SECONDS,
        disable=not _is_watched(),
    )
    with bar, _under_way(lambda: _state(bar)):
        yield bar


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yields `items` under a progress bar."""
    with progress_bar() as bar:
        task = bar.add_task(description, total=total)
        for item in items:  # Rich's own `track` does not count under a bar that is not shown.
            yield item
            bar.advance(task)


def _is_watched() -> bool:
    from rich.console import Console

    console = Console(stderr=True)
    return console.is_terminal or (console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None)


def _state(bar: Progress) -> str:
    for task in bar.tasks:
        total = "" if task.total is None else f" of {task.total:,.0f}"
        left, spent = task.time_remaining, task.elapsed or 0
        timing = f"about {duration(left)} left" if left else f"{duration(spent)} so far"
        return f"{task.description}: {task.completed:,.0f}{total}, {timing}"
    return "Starting"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


@contextlib.contextmanager
def _under_way(state: Callable[[], str]) -> Iterator[None]:
    with contextlib.nullcontext() if _phases else _breaking_silence():
        _phases.append(state)
        try:
            yield
        finally:
            _phases.remove(state)


@contextlib.contextmanager
def _breaking_silence() -> Iterator[None]:
    """Logs the innermost phase whenever nothing has been logged for a while. A thread does, as one call may be long."""
    finished, last_line = threading.Event(), time.monotonic()

    def heard(record: logging.LogRecord) -> bool:
        nonlocal last_line
        last_line = time.monotonic()
        return True

    def watch() -> None:
        nonlocal last_line
        while not finished.wait(last_line + SILENT_SECONDS - time.monotonic()) and not _is_watched():
            if time.monotonic() - last_line >= SILENT_SECONDS:
                last_line = time.monotonic()
                for state in _phases[-1:]:
                    log.info("%s.", state())

    watcher = threading.Thread(target=watch, daemon=True)
    log.addFilter(heard)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        log.removeFilter(heard)
