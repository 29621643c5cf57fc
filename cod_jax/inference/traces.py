"""Traced programs, kept between commands. JAX finds a compiled program by its trace, which takes a second to make.

A trace is known by all that could change it: our source files, the libraries' versions, the environment's settings and
the shapes of its arguments. Weights are arguments, and so are no part of it. That covers everything only where no
other code runs, so Python programs, plug-ins and models with `--code` are traced each time.
"""

import hashlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

PACKAGES = ("cod_jax", "input_pipeline", "me2f_jax", "camo_unet_jax", "sinet_v2_jax")

_sources_at_start: str | None = None


def keep_traces() -> None:
    """For a command, before it imports any network."""
    global _sources_at_start
    _sources_at_start = _sources()


def stop_keeping_traces() -> None:
    global _sources_at_start
    _sources_at_start = None


def _sources() -> str:
    specs = filter(None, map(importlib.util.find_spec, PACKAGES))
    folders = [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]
    files = sorted(file for folder in folders for file in folder.rglob("*.py") if file.is_file())
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def kept(function: Callable[..., Any], settings: Any) -> Callable[..., Any]:
    """`function` of trees of arrays, for `jax.jit`. `settings` is all else that it depends on, as JSON, or None."""
    import flax
    import jax
    import numpy as np

    from cod_jax.compiled_programs import own_store
    from cod_jax.layers.target import target
    from input_pipeline.storage import cache_key

    store = own_store()
    if not (_sources_at_start and settings and store and target().platform == "cpu" and jax.device_count() == 1):
        return function

    def call(*arguments: Any) -> Any:
        if target().rounds_convolutions:  # Such a program cannot be saved.
            return function(*arguments)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        versions = [library.__version__ for library in (jax, jax.lib, flax, np)]
        environment = {name: x for name, x in os.environ.items() if name.startswith(("JAX_", "FLAX_", "COD_JAX_"))}
        key = cache_key(_sources_at_start, versions, environment, repr(target()), settings, repr(shapes))
        if (content := store.get(key)) is None:
            content = bytes(jax.export.export(jax.jit(function))(*shapes).serialize())
            if _sources() == _sources_at_start:  # Or else there is no telling which of the two was imported.
                store.put(key, content)
        return jax.export.deserialize(bytearray(content)).call(*arguments)

    return call
