"""Process-wide settings that make JAX fast, applied when a model is first trained or loaded."""

import ctypes
import functools
import platform
from typing import Any

import jax
import jax.numpy as jnp

from input_pipeline.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. By default it maps and zeroes each step's buffers anew, page by page.

    Blocks of 2 GiB or more still go back to the system: kept, they fragment the heap to a multiple of their size.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        for threshold in (2**25, 2**31 - 1):  # Older versions refuse the second.
            libc.mallopt(_M_MMAP_THRESHOLD, threshold)


@functools.cache
def prepare_process() -> None:
    """Keeps compiled programs between runs, unless the user has chosen a place for them, and tunes the allocator."""
    from input_pipeline.storage import cache_folder  # It needs platformdirs, which the step benchmark does without.

    keep_freed_memory()
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compute_dtype(name: str = "auto") -> Any:
    """The dtype of activations: "auto" is bfloat16 on GPU and TPU, and float32 on CPU."""
    if name not in ("auto", "float32", "bfloat16"):
        raise UserError(f"dtype is {name!r}; choose auto, float32 or bfloat16.")
    if name == "auto":
        name = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(name)
