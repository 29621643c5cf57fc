"""One side of one case, in a process of its own.

It reports that it is warm, then answers each line that it reads with one more window's timing, or at last a profile.
"""

import json
import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.memory import peak_bytes
from benchmarks.timing.cases import Case, Workload

# PyTorch records its CUDA graphs in the second step, and first replays them in the third.
WARM_STEPS = {"gpu": 4, "cpu": 1}


def seconds_for(workload: Workload, steps: int) -> float:
    start = time.perf_counter()
    workload.run(steps)
    return time.perf_counter() - start


def step_times(workload: Workload, window: float) -> Iterator[float]:
    """Seconds per step, in one window after another."""
    steps = 1
    while (taken := seconds_for(workload, steps)) < window / 3:
        steps *= 2
    steps = math.ceil(steps * window / taken)
    while True:
        workload.run(math.ceil(steps / 3))  # While another side ran, clocks fell and this one's memory went cold.
        yield seconds_for(workload, steps) / steps


def main(job: dict[str, Any]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the libraries print goes to the log.
    case, gpu = Case.parse(job["case"]), job["platform"] == "gpu"
    if job["kind"] == "ours":
        from benchmarks.timing import jax_side

        build = jax_side.prepare(case, job["devices"])
    else:
        from benchmarks.timing import torch_side

        build = torch_side.prepare(case, job["kind"] == "tuned", gpu)

    start = time.perf_counter()
    workload = build()
    workload.run(WARM_STEPS[job["platform"]])
    warm_up = time.perf_counter() - start
    details: dict[str, Any] = workload.details | (torch_side.compiler_counts() if job["kind"] == "tuned" else {})
    peak = workload.device_bytes() if gpu else 0
    print(json.dumps(details), file=replies, flush=True)

    windows, times, images = step_times(workload, job["seconds"] / job["windows"]), [], case.batch * job["devices"]
    while len(times) < job["windows"] and sys.stdin.readline():
        times.append(next(windows))
        step = statistics.median(times)
        result = {
            "images_per_second": images / step,
            "windows": [images / seconds for seconds in times],
            "step_ms": 1e3 * step,
            "compile_seconds": max(0, warm_up - WARM_STEPS[job["platform"]] * step),
            "peak_gb": (peak or peak_bytes()) / 1e9,
        }
        print(json.dumps(result), file=replies, flush=True)
    if sys.stdin.readline():
        from benchmarks.timing.kernels import write_profile

        write_profile(workload, Path(job["profile"]), steps=5 if gpu else 1)
        print("{}", file=replies, flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
