"""Which hardware the layers are being traced for.

A layer may pick the form of its equation that is fastest there. Layers and compiler options ask `target()`, and never
the machine, so a step can be compiled for a GPU that is not there.
"""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator
from contextvars import ContextVar

import jax


class Rounding(enum.IntEnum):
    """Which products of a float32 network take operands that are rounded to bfloat16. Their sums are float32."""

    NONE = 0
    DENSE = 1
    ALL = 2
    """Convolutions too. Such a program runs on one device, and is compiled anew in each process."""


@dataclasses.dataclass(frozen=True)
class Target:
    """A kind of device.

    Attributes:
        platform: "cpu", "gpu", "tpu", or "plain": textbook operations only, for exporters and tests.
        compute_capability: An NVIDIA GPU's, such as 9.0 for an H100, and otherwise 0.
        rounding: Which layers use a CPU's bfloat16 products.
        for_onnx: With "plain", whether layers take the forms that become operators which ONNX runtimes optimise.
    """

    platform: str
    compute_capability: float = 0.0
    rounding: Rounding = Rounding.NONE
    for_onnx: bool = False

    @property
    def rounds_products(self) -> bool:
        return self.rounding >= Rounding.DENSE

    @property
    def rounds_convolutions(self) -> bool:
        return self.rounding >= Rounding.ALL

    @property
    def has_flash_attention(self) -> bool:
        return self.compute_capability >= 8

    @property
    def has_bfloat16(self) -> bool:
        """Before Ampere, XLA converts bfloat16 back to float32, which would cost precision and gain nothing."""
        return self.platform == "tpu" or self.compute_capability >= 8


_override: ContextVar[Target | None] = ContextVar("target", default=None)


def target() -> Target:
    """The device that JAX computes on, unless `tracing_for` has named another."""
    if chosen := _override.get():
        return chosen
    device = jax.local_devices()[0]
    is_nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version
    return Target(device.platform, float(device.compute_capability) if is_nvidia else 0.0)


def kernel_order(rank: int) -> tuple[int, ...]:
    """The order in which to store an array's axes. In cuDNN's, a convolution's kernel needs no transposing."""
    return (3, 0, 1, 2) if rank == 4 and target().platform == "gpu" else tuple(range(rank))


@contextlib.contextmanager
def tracing_for(chosen: Target | str) -> Iterator[None]:
    """Overrides `target()`. `jax.jit` does not key its cache on this, so trace a fresh function inside."""
    token = _override.set(Target(chosen) if isinstance(chosen, str) else chosen)
    try:
        yield
    finally:
        _override.reset(token)
