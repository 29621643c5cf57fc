"""Several processes, one run; and stopping in good order, with one process or many."""

import contextlib
import ipaddress
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from input_pipeline.errors import UserError

T = TypeVar("T")


def initialize(settings: ConfigDict) -> None:
    """Joins the other processes, if the config names any. JAX looks for a cluster only when `detect` is set."""
    if jax.distributed.is_initialized() or not (settings.detect or settings.coordinator or settings.processes > 1):
        return
    if settings.detect:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError("JAX found no cluster. Set distributed.coordinator in place of detect.") from error
    else:
        _join(settings)
    gather(None)  # Connecting allows the processes only 30 s, and reading data may set them further apart than that.


def _join(settings: ConfigDict) -> None:
    host, _, port = settings.coordinator.rpartition(":")
    if not host or not port.isdecimal() or settings.process_id >= settings.processes:
        raise UserError(
            "Set distributed.coordinator=HOST:PORT, and a distributed.process_id below distributed.processes."
        )
    jax.distributed.initialize(
        settings.coordinator,
        settings.processes,
        settings.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=settings.coordinator if _is_loopback(host) else None,
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_primary() -> bool:
    """Whether this process is the one that writes logs."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every process's `value`, in process order. All must call it, so it is also a barrier."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.array(data.size)).max())
    return [
        pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(np.pad(data, (0, longest - data.size)))
    ]


def check_agreement(values: dict[str, Any]) -> None:
    """Processes that differ would hang, or train on a mixture."""
    for index, other in enumerate(everyone := gather(values)):
        if names := [name for name, value in everyone[0].items() if other.get(name) != value]:
            raise UserError(
                f"Processes 0 and {index} differ in {', '.join(names)}.\n"
                "Give them the same command and data, and a --workdir on shared storage."
            )


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """A user's mistake that one process meets stops them all, so that none waits for it."""
    message = ""
    try:
        yield
    except (UserError, OSError) as error:
        if jax.process_count() == 1:
            raise
        message = str(error)
    if messages := list(filter(None, gather(message))):
        raise UserError(messages[0])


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
