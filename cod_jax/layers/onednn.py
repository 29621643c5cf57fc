"""oneDNN's convolution and matrix product. They take bfloat16 operands, and sum in float32.

XLA's CPU runtime contains both, but its compiler turns a bfloat16 convolution into a float32 one. So they are called
here by the names and settings that XLA uses within itself, which the bounds on JAX's version hold still.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def stop_saving_programs() -> None:
    """Must precede compiling a program that calls oneDNN: XLA reads stray memory if it tries to save such a call.

    JAX has no switch for one program, so this holds for the rest of the process. Programs already saved are still used.
    """
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)


def convolve(
    x: Array,
    kernel: Array,
    padding: Sequence[tuple[int, int]],
    strides: Sequence[int],
    dilations: Sequence[int],
    dtype: Any = jnp.bfloat16,
    kernel_axes: Sequence[int] | None = None,
    bias: Array | None = None,
    relu: bool = False,
) -> Array:
    """(N, *size, C) with a (*taps, C, F) kernel -> (N, *new size, F), plus `bias`.

    `kernel_axes` transposes the kernel at no cost, as oneDNN copies it anyway.
    """
    *taps, inputs, outputs = kernel_axes or range(kernel.ndim)
    size = [
        (length + sum(pads) - dilation * (kernel.shape[axis] - 1) - 1) // stride + 1
        for length, pads, axis, stride, dilation in zip(x.shape[1:-1], padding, taps, strides, dilations, strict=True)
    ]
    before, after = zip(*padding, strict=True)
    layout = {"data": {"batch_dim": 0, "spatial_dims": list(range(1, x.ndim - 1)), "feature_dim": x.ndim - 1}}
    extra = [] if bias is None else [bias.astype(jnp.float32)]
    settings = {
        "dims": x.ndim,
        "feature_groups": 1,
        "input": layout,
        "kernel": {"filter": {"spatial_dims": taps, "input_feature_dim": inputs, "output_feature_dim": outputs}},
        "output": layout,
        "window": {"pad_left": before, "pad_right": after, "strides": strides, "window_dilations": dilations},
        "fusions": {"ops": ["BIAS"] * len(extra) + ["RELU"] * relu},
    }
    result = jax.ShapeDtypeStruct((len(x), *size, kernel.shape[outputs]), dtype)
    return _call("convolution", {"onednn_conv_config": settings}, result, x, kernel, *extra)


def transposed_product(a: Array, b: Array) -> Array:
    """(M, A) and (M, B) -> `a.T @ b`, in float32."""
    if a.shape[1] > b.shape[1]:  # oneDNN makes a transposed copy of the first.
        return transposed_product(b, a).T
    result = jax.ShapeDtypeStruct((a.shape[1], b.shape[1]), jnp.float32)
    return _call("matmul", {"onednn_matmul_config": {"transpose_a": True}}, result, a, b)


def _call(name: str, settings: dict[str, Any], result: jax.ShapeDtypeStruct, *operands: Array) -> Array:
    convention: dict[str, Any] = {"custom_call_api_version": 1, "legacy_backend_config": json.dumps(settings)}
    return jax.ffi.ffi_call(f"__onednn${name}", result, vmap_method="sequential", **convention)(*operands)
