"""Refusing to use JAX in a forked process, where it would wait for ever for threads that were not copied."""

import functools
import os

from input_pipeline.errors import UserError


@functools.cache
def _first_process() -> int:
    return os.getpid()


def refuse_forked_process() -> None:
    """Raises if an earlier call was made by a process that this one was forked from."""
    if _first_process() != os.getpid():
        raise UserError(
            "A model cannot run in a process that was forked after a model was loaded. Start workers with "
            'multiprocessing.get_context("spawn") and load it in each, or use predict_many, which uses all cores.'
        )
