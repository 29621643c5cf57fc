"""Several processes, one run."""

import contextlib
import ipaddress
import os
import pickle
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from input_pipeline.errors import UserError

T = TypeVar("T")


def is_asked_for(settings: ConfigDict) -> bool:
    return bool(settings.detect or settings.coordinator or settings.processes > 1)


def initialize(settings: ConfigDict) -> None:
    """Joins the other processes, if the config names any. JAX looks for a cluster only when `detect` is set."""
    if jax.distributed.is_initialized() or not is_asked_for(settings):
        return
    if settings.detect:
        try:
            jax.distributed.initialize(local_device_ids=_slurm_gpus())
        except ValueError as error:
            raise UserError("JAX found no cluster. Set distributed.coordinator in place of detect.") from error
    else:
        _join(settings)
    gather(None)  # Connecting allows the processes only 30 s, and reading data may set them further apart than that.


def _slurm_gpus() -> list[int] | None:
    """All the GPUs that a Slurm task sees, if they are its alone. None leaves it to JAX, which gives task i GPU i.

    That would leave a node's other GPUs idle beside its only task, and finds no GPU i where each task is shown one.
    """
    if "SLURM_NTASKS" not in os.environ or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    has_node = os.environ["SLURM_NTASKS"] == os.environ.get("SLURM_STEP_NUM_NODES")
    return list(range(len(gpus))) if gpus and (has_node or len(gpus) == 1) else None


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
