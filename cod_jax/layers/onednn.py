"""oneDNN's convolution and matrix product. They take bfloat16 operands, and sum in float32.

XLA's CPU runtime contains both, but its compiler turns a bfloat16 convolution into a float32 one. So they are called
here by the names and settings that XLA uses within itself, which the bounds on JAX's version hold still.
"""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_NHWC = {"data": {"batch_dim": 0, "feature_dim": 3, "spatial_dims": [1, 2]}}
_HWIO = {"filter": {"input_feature_dim": 2, "output_feature_dim": 3, "spatial_dims": [0, 1]}}


def keep_out_of_cache() -> None:
    """Must be traced into any program that calls oneDNN, as XLA reads stray memory if it tries to save such a call.

    JAX never saves a program that has a callback.
    """
    jax.debug.callback(lambda: None)


def convolve(
    x: Array,
    kernel: Array,
    padding: Sequence[tuple[int, int]],
    stride: int = 1,
    dilation: int = 1,
    bias: Array | None = None,
    relu: bool = False,
) -> Array:
    """(N, H, W, C) with a (kh, kw, C, F) kernel -> bfloat16 (N, H', W', F). `bias` is float32."""
    size = [
        (length + sum(pads) - dilation * (taps - 1) - 1) // stride + 1
        for length, pads, taps in zip(x.shape[1:3], padding, kernel.shape[:2], strict=True)
    ]
    before, after = zip(*padding, strict=True)
    extra = [] if bias is None else [bias]
    settings = {
        "dims": 4,
        "feature_groups": 1,
        "input": _NHWC,
        "kernel": _HWIO,
        "output": _NHWC,
        "window": {"pad_left": before, "pad_right": after, "strides": [stride] * 2, "window_dilations": [dilation] * 2},
        "fusions": {"ops": ["BIAS"] * len(extra) + ["RELU"] * relu},
    }
    result = jax.ShapeDtypeStruct((len(x), *size, kernel.shape[-1]), jnp.bfloat16)
    return _call("convolution", {"onednn_conv_config": settings}, result, x, kernel, *extra)


def transposed_product(a: Array, b: Array) -> Array:
    """(M, A) and (M, B) -> `a.T @ b`, in float32."""
    if a.shape[1] > b.shape[1]:  # oneDNN makes a transposed copy of the first.
        return transposed_product(b, a).T
    result = jax.ShapeDtypeStruct((a.shape[1], b.shape[1]), jnp.float32)
    return _call("matmul", {"onednn_matmul_config": {"transpose_a": True}}, result, a, b)


def _call(name: str, settings: dict[str, Any], result: jax.ShapeDtypeStruct, *operands: Array) -> Array:
    call = jax.ffi.ffi_call(
        f"__onednn${name}", result, custom_call_api_version=1, legacy_backend_config=json.dumps(settings)
    )
    return call(*operands)
