"""Compiled programs, kept between processes as entries of our cache.

JAX's own store writes in place and never replaces a file, so one that a full disk or a kill has cut stays broken, with
a warning at every start. It also has no checksum under every compression, and no limit that it can share with ours.
"""

import os
from pathlib import Path

import jax
from jax._src import compilation_cache

from input_pipeline.cache import mark_used, size_limit, trim_daily, writing_to
from input_pipeline.entries import entry_path, read_entry, write_entry
from input_pipeline.errors import UserError, log
from input_pipeline.storage import cache_folder, cache_key


class ProgramStore:
    """What JAX asks of a store. A cache that cannot be written costs one note, as programs can be compiled anew."""

    def __init__(self, root: Path) -> None:
        self._path = root
        self._is_writable = True

    def _entry(self, key: str) -> str:
        return entry_path(self._path, "compiled", cache_key(key))

    def get(self, key: str) -> bytes | None:
        content = read_entry(self._entry(key))
        mark_used([self._entry(key)])
        return None if content is None else bytes(content)

    def put(self, key: str, value: bytes) -> None:
        if self._is_writable:
            try:
                with writing_to(self._path):
                    write_entry(self._entry(key), value)
                trim_daily()
            except UserError as error:
                self._is_writable = False
                log.warning("Compiled programs are not kept. %s", error)


def keep_compiled_programs() -> None:
    """Has JAX use our cache, unless the user has chosen a place for its programs."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        size_limit()  # A faulty one is refused now, and not in the midst of compiling.
        # XLA keeps its GPU autotuning in this folder. JAX has no public way to name a store for the programs.
        folder = cache_folder("compiled")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        if not os.access(next(filter(Path.exists, (folder, *folder.parents))), os.W_OK):
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        compilation_cache._cache = ProgramStore(cache_folder())  # type: ignore[assignment]


def own_store() -> ProgramStore | None:
    """Ours, if that is where JAX keeps its programs."""
    store: object = compilation_cache._cache
    return store if isinstance(store, ProgramStore) else None
