"""A trace of a few training steps, for the `profile` field."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from input_pipeline.errors import log

_WARM_UP = 2  # The first step compiles, and the second still allocates.


@contextlib.contextmanager
def profiled(step: Callable[..., Any], count: int, steps: range, folder: Path) -> Iterator[Callable[..., Any]]:
    """`step`, of which `count` calls are traced into `folder`. A trace that the run cuts short is still written."""
    if not count:
        yield step
        return
    first, calls = max(0, min(_WARM_UP, len(steps) - count)), itertools.count()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Following every Python call would slow the steps that are being measured.

    def traced(state: Any, *arguments: Any) -> Any:
        call = next(calls)
        if call == first:
            jax.block_until_ready(state)
            tracing.callback(log.info, "Wrote a trace from step %d on, in %s.", steps[first] + 1, folder)
            tracing.enter_context(jax.profiler.trace(folder, profiler_options=options))
        with jax.profiler.StepTraceAnnotation("train", step_num=steps[call] + 1):
            result = step(state, *arguments)
        if call == first + count - 1:
            jax.block_until_ready(result)
            tracing.close()
        return result

    with contextlib.ExitStack() as tracing:
        yield traced
