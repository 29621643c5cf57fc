"""A model's size and speed. JAX is imported only when a model is measured."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import platform
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from input_pipeline.folders import counted
from input_pipeline.parallel import worker_count

if TYPE_CHECKING:
    from cod_jax.inference.model import Model

TIMING_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Cost:
    parameters: float
    flops: float
    images_per_second: float
    hardware: str


def measure(model: Model) -> Cost:
    cost = model.cost()
    return Cost(cost["parameters"], cost["flops"], _images_per_second(model), _hardware())


def _images_per_second(model: Model) -> float:
    """Through `predict_many`, with one look at photos of the network's size, until the time is worth reading."""
    height, width, _ = model.preprocessing.shape
    photo = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)

    def seconds(count: int) -> float:
        start = time.perf_counter()
        for _ in model.predict_many(itertools.repeat(photo, count), search="once"):
            pass
        return time.perf_counter() - start

    seconds(1)  # Compiles.
    count = 4
    while (elapsed := seconds(count)) < TIMING_SECONDS:
        count = int(count * max(2, 1.2 * TIMING_SECONDS / elapsed))
    return count / elapsed


def _hardware() -> str:
    import jax

    from cod_jax.runtime import compute_dtype

    if jax.default_backend() == "cpu":
        device = f"{counted(worker_count(), 'core')} of {_processor()}"
    else:
        device = f"{jax.local_device_count()} \N{MULTIPLICATION SIGN} {jax.local_devices()[0].device_kind}"
    return f"{device} in {compute_dtype()}"


def _processor() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return f"{platform.processor() or platform.machine()} CPU"
