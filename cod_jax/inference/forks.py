"""Refusing to use JAX in a forked process, where it would wait for ever for threads that were not copied."""

import functools
import os

from input_pipeline.errors import UserError

HOW_TO_USE_PROCESSES = (
    'Start workers with multiprocessing.get_context("spawn") and load the model in each, '
    "or call predict_many, which uses all the cores."
)


@functools.cache
def _first_process() -> int:
    return os.getpid()


def refuse_forked_process() -> None:
    """Raises if an earlier call was made by a process that this one was forked from."""
    if _first_process() != os.getpid():
        raise UserError(f"JAX cannot run in a process that was forked after a model was loaded. {HOW_TO_USE_PROCESSES}")
