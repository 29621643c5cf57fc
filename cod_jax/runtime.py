"""How networks are compiled and where they run: precision, compiler options, and the cache of compiled programs."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cod_jax import tuning
from cod_jax.layers import onednn
from cod_jax.layers.target import Rounding, target, tracing_for
from input_pipeline.errors import UserError, log

GPU_OPTIONS: dict[str, Any] = {
    # Tuning each element-wise kernel takes minutes for ME2FNet, and mostly picks the default.
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_gpu_enable_triton_gemm": False,
    # Time cuDNN's algorithms without comparing their outputs, as PyTorch does.
    "xla_gpu_autotune_level": 3,
}
# The default order favours concurrency, and keeps far more buffers alive.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}

# A smaller network gains less from oneDNN than from a cached program. These count the weights of kernels above 1x1.
_LEAST_WEIGHTS_TO_INFER = 2e6
_LEAST_WEIGHTS_TIMES_PIXELS_TO_TRAIN = 1e10


def compiler_options() -> dict[str, Any]:
    """For `jax.jit` of a whole network. An option that `XLA_FLAGS` names is left as the user set it."""
    options = {"gpu": GPU_OPTIONS, "cpu": _CPU_OPTIONS}.get(target().platform, {})
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def compute_dtype(name: str = "auto") -> Any:
    """The dtype of activations: "auto" is bfloat16 on the accelerators that compute in it, and otherwise float32."""
    if name not in ("auto", "float32", "bfloat16"):
        raise UserError(f"dtype is {name!r}; choose auto, float32 or bfloat16, or for inference int8.")
    if name == "auto":
        name = "bfloat16" if target().has_bfloat16 else "float32"
    return jnp.dtype(name)


def rounds_products(name: str) -> bool:
    """Whether dense layers take bfloat16 products, under the dtype of this name."""
    return name == "auto" and target().platform == "cpu" and tuning.has_bfloat16_products()


def rounding(name: str, variables: Any, training_shape: tuple[int, ...] | None = None) -> Rounding:
    """Which bfloat16 products a network takes under the dtype of this name, in inference or in training on such images.

    `variables` may be only their shapes.
    """
    if not rounds_products(name):
        return Rounding.NONE
    weights = sum(x.size for x in jax.tree.leaves(variables) if x.ndim == 4 and x.shape[:2] != (1, 1))
    if training_shape:
        is_large = weights * training_shape[0] * training_shape[1] >= _LEAST_WEIGHTS_TIMES_PIXELS_TO_TRAIN
    else:
        is_large = weights >= _LEAST_WEIGHTS_TO_INFER
    return Rounding.ALL if is_large and jax.device_count() == 1 and tuning.uses("onednn") else Rounding.DENSE


def jit(
    function: Callable[..., Any], dtype: Any, rounded: int = Rounding.NONE, only_weights: bool = False, **options: Any
) -> Any:
    """`jax.jit` of a network that computes in `dtype`, with our compiler options, and `rounded` products or not.

    `only_weights` says that the results need no layer to be run, so the program can be cached whatever its rounding.
    Left alone, a GPU rounds the operands of float32 products to TF32, and a TPU to bfloat16.
    """
    is_exact = jnp.dtype(dtype) == jnp.float32 and target().platform in ("gpu", "tpu")

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        with (
            jax.default_matmul_precision("highest") if is_exact else contextlib.nullcontext(),
            tracing_for(dataclasses.replace(target(), rounding=Rounding(rounded))),
        ):
            if target().rounds_convolutions and not only_weights:
                onednn.stop_saving_programs()
            return function(*args, **kwargs)

    return jax.jit(traced, compiler_options=compiler_options(), **options)


def host_device() -> Any:
    """The CPU, for small work that should not queue on an accelerator, unless `JAX_PLATFORMS` leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def warn_of_unused_gpu() -> None:
    """Says so if the machine has an NVIDIA GPU that JAX cannot use, and the user has not asked for the CPU."""
    if target().platform == "cpu" and tuning.has_nvidia_gpu():
        log.warning(
            "This machine has an NVIDIA GPU, but JAX cannot use it, so this runs on the CPU.\n"
            'Install with pip install ".[cuda]", or ".[cuda12]" for a V100 or a driver below 580.'
        )


def tune_allocator() -> None:
    """Has the process keep the memory that steps free, and return what long compilations free."""

    def after(event: str, duration_secs: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 2:
            tuning.return_freed_memory()

    tuning.keep_freed_memory()
    jax.monitoring.register_event_duration_secs_listener(after)


@functools.cache
def prepare_process() -> None:
    """Keeps compiled programs between runs, unless the user has chosen a place for them, and tunes the allocator."""
    from cod_jax.compiled_programs import keep_compiled_programs  # The step benchmark does without its packages.

    tune_allocator()
    # GPU hosts share the tuning of kernels, and only process 0 writes the cache. Finding a program there, it would
    # leave the others waiting for its share.
    if target().platform == "gpu" and jax.process_count() > 1:
        jax.config.update("jax_enable_compilation_cache", False)
    else:
        keep_compiled_programs()
