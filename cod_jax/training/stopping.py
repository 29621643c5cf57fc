"""Stopping in good order on SIGTERM or Ctrl-C, with one process or many."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils

from input_pipeline.errors import UserError


class Interrupted(UserError):
    """Training saved a checkpoint and stopped, because of SIGTERM or Ctrl-C."""


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """A function to call after every step. After SIGTERM or Ctrl-C it is true, at the same step in all processes."""
    received = []
    together = jax.distributed.is_initialized()

    def on_signal(number: int, frame: Any) -> None:
        if signal.SIGINT in received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        if together:
            signal.raise_signal(signal.SIGTERM)

    # Under jax.distributed, SIGTERM belongs to JAX's pre-emption service, which agrees on a step.
    numbers = [signal.SIGINT] if together else [signal.SIGINT, signal.SIGTERM]
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, on_signal) for number in numbers if in_main_thread}
    try:
        yield multihost_utils.reached_preemption_sync_point if together else lambda step: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
