"""Outputs and gradients on the device, in either precision, against the plain equations in float32 on the CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.campaign.plan import Setting
from benchmarks.seeded import seeded_variables
from benchmarks.timing.cases import Case
from benchmarks.timing.jax_side import make_objective
from cod_jax import runtime
from cod_jax.compiled_programs import keep_compiled_programs
from cod_jax.layers.attention import multi_head_attention
from cod_jax.layers.target import target, tracing_for
from cod_jax.training.initialization import describe

FLOAT32_LIMITS = (1e-3, 3e-2)
"""On outputs and on gradients. A ReLU or a maximum that tips the other way changes a gradient by more than rounding."""
BFLOAT16_FACTOR = 5
"""How many times the error of rounding the weights alone bfloat16 may have. It rounds every activation too."""
HEADS, HEAD_WIDTH = 12, 64  # DINOv2-base's.

Function = Callable[[Any, Any], tuple[jax.Array, jax.Array]]
"""From weights and a compute dtype to a loss and the outputs."""


def network(setting: Setting, case: str, dtype: str) -> dict[str, Any]:
    """A network and its loss in training mode, from seeded weights."""
    keep_compiled_programs()  # The other precision has the same reference, and a task that was cut loses less.
    parsed = Case.parse(case)
    variables = seeded_variables(describe(make_objective(parsed.model, jnp.float32).network, parsed.image_shape)[0])
    batch = parsed.varied_batch()

    def loss(params: Any, dtype: Any) -> tuple[jax.Array, jax.Array]:
        objective = make_objective(parsed.model, dtype)
        found, _ = objective.network.apply(variables | {"params": params}, batch["image"], True, mutable=True)
        terms = objective.loss(found, {name: batch[name] / np.float32(255) for name in ("mask", "edge")})
        return jnp.stack([term.mean() for term in jax.tree.leaves(terms)]).sum(), found.mask

    return compare(loss, variables["params"], dtype, needs_flash=parsed.model == "me2f_dinov2")


def attention(setting: Setting, tokens: int, dtype: str) -> dict[str, Any]:
    """Alone, and in both its forms: a frozen backbone's, and the one with a gradient, which pads an odd length."""
    *inputs, weights = np.random.default_rng(0).standard_normal((4, 2, tokens, HEADS * HEAD_WIDTH), np.float32)

    def attend(inputs: list[jax.Array], dtype: Any) -> jax.Array:
        query, key, value = (x.astype(dtype) for x in inputs)
        return multi_head_attention(query, key, value, HEADS).astype(jnp.float32)

    def loss(inputs: list[jax.Array], dtype: Any) -> tuple[jax.Array, jax.Array]:
        outputs = attend(inputs, dtype)
        return (outputs * weights).sum(), jnp.stack([outputs, attend(jax.lax.stop_gradient(inputs), dtype)])

    return compare(loss, inputs, dtype, needs_flash=True)


def compare(function: Function, weights: Any, dtype: str, needs_flash: bool = False) -> dict[str, Any]:
    """An error is the norm of the difference over the reference's norm: one for the outputs, one for all gradients."""

    def results(dtype: Any) -> Callable[[Any], Any]:
        return lambda weights: jax.grad(function, has_aux=True)(weights, dtype)[::-1]

    with jax.default_device(jax.devices("cpu")[0]), tracing_for("plain"):
        plain = jax.jit(results(jnp.float32), compiler_options={"xla_backend_optimization_level": 0})
        reference, limits = jax.device_get(plain(weights)), list(FLOAT32_LIMITS)
        if dtype == "bfloat16":
            rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16).astype(np.float32), weights)
            limits = [BFLOAT16_FACTOR * error for error in _errors(plain(rounded), reference)]

    compiled = runtime.jit(results(jnp.dtype(dtype)), dtype).lower(weights).compile()
    errors, has_flash = _errors(compiled(weights), reference), "__cudnn$fmha" in compiled.as_text()
    lacks_flash = needs_flash and dtype == "bfloat16" and target().has_flash_attention and not has_flash
    agrees = all(error <= limit for error, limit in zip(errors, limits, strict=True)) and not lacks_flash
    return {"errors": errors, "limits": limits, "flash_attention": has_flash, "agrees": agrees}


def _errors(found: Any, reference: Any) -> list[float]:
    def joined(tree: Any) -> np.ndarray:
        return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(tree)])

    pairs = zip(map(joined, found), map(joined, reference), strict=True)
    return [float(np.linalg.norm(ours - plain) / np.linalg.norm(plain)) for ours, plain in pairs]
