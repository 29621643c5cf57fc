"""Where caches live, and files that are either whole or absent."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.errors import UserError
from input_pipeline.paths import writable_path

CACHE_VARIABLE = "COD_JAX_CACHE"


def cache_folder(name: str = "") -> Path:
    """A folder in the cache, or the cache's own. It is not created."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return writable_path(chosen, CACHE_VARIABLE) / name
    import platformdirs  # A bare machine that sets the variable does without it.

    return Path(platformdirs.user_cache_dir("cod-jax"), name)


def cache_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written and, if `durable`, on disk."""
    temporary = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.", path) from None
