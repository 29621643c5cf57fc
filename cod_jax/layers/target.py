"""Which hardware the layers are being traced for.

A layer may pick the form of its equation that is fastest there. Every form is correct on every platform.
"""

import contextlib
import os
import sysconfig
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import jax

_override: ContextVar[str | None] = ContextVar("target", default=None)

_GPU_OPTIONS: dict[str, Any] = {
    # Tuning each element-wise kernel takes minutes for ME2FNet, and mostly picks the default.
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_gpu_enable_triton_gemm": False,
    # Time cuDNN's algorithms without comparing their outputs, as PyTorch does.
    "xla_gpu_autotune_level": 3,
}
# The default order favours concurrency, and keeps far more buffers alive.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if sysconfig.get_platform() == "linux-x86_64":
    # XLA's default, less convolutions. Here Eigen's run on oneDNN, up to 1.7 times as fast as YNNPACK's in JAX 0.10.
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    )


def target() -> str:
    """One of "cpu", "gpu", "tpu", or "plain": textbook operations only, for exporters and tests."""
    return _override.get() or jax.default_backend()


@contextlib.contextmanager
def tracing_for(name: str) -> Iterator[None]:
    """Overrides `target()`. `jax.jit` does not key its cache on this, so trace a fresh function inside."""
    token = _override.set(name)
    try:
        yield
    finally:
        _override.reset(token)


def compiler_options() -> dict[str, Any]:
    """For `jax.jit` of a whole network. An option that `XLA_FLAGS` names is left as the user set it."""
    options: dict[str, Any] = {"gpu": _GPU_OPTIONS, "cpu": _CPU_OPTIONS}.get(jax.default_backend(), {})
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
