"""Which hardware the layers are being traced for.

A layer may pick the form of its equation that is fastest there. Every form is correct on every platform.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import jax

_override: ContextVar[str | None] = ContextVar("target", default=None)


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
